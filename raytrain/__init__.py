"""Recommenders that learn from review text, on Ray."""
