"""The few sparse products that every model is built from. They run on CPU and on CUDA."""

from raytrain.ops.sparse import Lookup, Sparse, sent

__all__ = ["Lookup", "Sparse", "sent"]
