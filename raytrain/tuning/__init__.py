"""Sweeps on Ray Tune. Only validation rows choose anything."""
