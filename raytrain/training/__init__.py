"""One loop, and the three things that drive it: this process, Ray Train and Ray Tune."""
