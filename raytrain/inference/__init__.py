"""A finished RUN in use: predictions, recommendations, new users and explanations."""
