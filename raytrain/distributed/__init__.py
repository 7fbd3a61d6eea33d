"""Several workers: process groups, which need no Ray, and the Ray cluster that they run on."""
