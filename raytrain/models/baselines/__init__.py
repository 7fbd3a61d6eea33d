"""The baselines of the two papers, one model to a file."""
