"""`stack`: a ridge head over leave-out profiles and out-of-fold predictions."""

from raytrain.models.stack.model import Stack

__all__ = ["Stack"]
