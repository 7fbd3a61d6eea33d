"""`fetch`: the public dumps and their download."""
