"""The few sparse products and small solvers that every model is built from, for CPU and CUDA."""

from raytrain.ops.sparse import Lookup, SparseMatrix, to_device

__all__ = ["Lookup", "SparseMatrix", "to_device"]
