"""Numerical building blocks: sparse products, small solvers, top-k and keyed random numbers."""
