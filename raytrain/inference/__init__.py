"""Putting a finished RUN to use: predictions, recommendations, new users and explanations."""
