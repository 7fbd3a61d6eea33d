"""The few sparse products that every model is built from. They run on CPU and on CUDA."""

from raytrain.sparse.matrix import Lookup, Sparse, sent

__all__ = ["Lookup", "Sparse", "sent"]
