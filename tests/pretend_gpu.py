"""A pretend GPU: it keeps CUDA's rules in the CPU's memory, and counts its bytes and the host's waits for it."""

import weakref
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from raytrain.models.common.factors import _layout
from raytrain.ops.linalg import triangle

aten = torch.ops.aten
CUDA = torch.device("cuda")
# The host needs these results, or their sizes.
WAITING = (
    aten._local_scalar_dense,
    aten.nonzero,
    aten._unique2,
    aten.unique_consecutive,
    aten.bincount,
)


@contextmanager
def pretend_gpu():
    card = Card()
    try:
        with Calls(card), Operators(card):
            yield card
    finally:
        triangle.cache_clear(), _layout.cache_clear()


def storage(tensor):
    return (tensor.values() if tensor.is_sparse_csr else tensor).untyped_storage()


def on_gpu(tensor):
    return getattr(storage(tensor), "on_gpu", False)


def tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


@dataclass
class Card:
    used: int = 0
    peak: int = 0
    waits: list = field(default_factory=list)

    def take(self, tensor):
        if not on_gpu(tensor):
            own = storage(tensor)
            own.on_gpu = True
            self._count(own.nbytes())
            weakref.finalize(own, self._count, -own.nbytes())
        return tensor

    def _count(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)


class Operators(TorchDispatchMode):
    """Results stay where their inputs are, and inputs from both sides are refused. Sees backward passes too."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        given = tensors(args, kwargs)
        if func.overloadpacket in (aten.index, aten.index_put, aten.index_put_) and on_gpu(args[0]):
            given = tensors(args[0], args[2:])  # Indices may come from the host.
        elif func.overloadpacket is aten.copy_:
            given = [args[0]]
        gpu = any(map(on_gpu, given))
        assert not gpu or all(
            on_gpu(tensor) or not tensor.ndim or not tensor.numel() for tensor in given
        ), func
        if gpu and func.overloadpacket in WAITING:
            self.card.waits.append(func)
        result = func(*args, **kwargs or {})
        for tensor in tensors(result) * gpu:
            self.card.take(tensor)
        return result


class Calls(TorchFunctionMode):
    """What Python code sees of devices."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(getattr(func, "__self__", func), "__name__", "")
        if func is torch.autograd.grad:  # Our backward passes are Python too.
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        if name in ("device", "is_cuda") and args and isinstance(args[0], torch.Tensor):
            return (
                on_gpu(args[0]) if name == "is_cuda" else CUDA if on_gpu(args[0]) else func(*args)
            )
        assert name not in ("numpy", "__array__") or not on_gpu(args[0]), (
            "NumPy can't read a GPU's memory"
        )
        if name == "tolist" and on_gpu(args[0]):
            self.card.waits.append(name)
        if name in ("to", "cpu") and not isinstance(
            where := "cpu" if name == "cpu" else args[1], torch.dtype
        ):
            return self._move(args[0], where, **kwargs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            self.card.waits += [name] * (name == "tensor")
            return self.card.take(func(*args, **kwargs | {"device": "cpu"}))
        result = func(*args, **kwargs)
        return self.card.take(result) if name == "new_tensor" and on_gpu(args[0]) else result

    def _move(self, tensor, where, *, copy=False, non_blocking=False):
        like = isinstance(where, torch.Tensor)
        dtype, gpu = (
            (where.dtype, on_gpu(where))
            if like
            else (tensor.dtype, torch.device(where).type == "cuda")
        )
        if gpu == on_gpu(tensor):
            return tensor.to(dtype, copy=copy)
        self.card.waits += ["copy"] * (not non_blocking)
        moved = torch.empty(tensor.shape, dtype=dtype).copy_(tensor)
        return self.card.take(moved) if gpu else moved
