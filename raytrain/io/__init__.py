"""Storage and terminal output: paths, atomic folders, locks, weights and migrations."""
