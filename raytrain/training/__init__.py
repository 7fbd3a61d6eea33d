"""The trainer, its checkpoints, and `train`, in this process or on Ray Train."""
