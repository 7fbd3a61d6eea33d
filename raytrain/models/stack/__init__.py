"""`stack`: a small head over out-of-sample predictions and leave-out profiles. The model with the lowest error."""

from raytrain.models.stack.model import Stack

__all__ = ["Stack"]
