"""A pretend GPU: it keeps CUDA's rules in the CPU's memory.

It also counts its bytes, and the times that the host would have to wait for it.
"""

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
    aten._coalesce,
)
INDEXING = (aten.index, aten.index_put, aten.index_put_)
# Like pointwise operators, these take a scalar tensor from the host as a plain number.
FILLING = (aten.fill_, aten.masked_fill, aten.masked_fill_, aten.index_fill, aten.index_fill_)


@contextmanager
def pretend_gpu():
    card = Card()
    try:
        with Calls(card), Operators(card):
            yield card
    finally:
        triangle.cache_clear()
        _layout.cache_clear()


def storage(tensor):
    """A sparse tensor is where its values are."""
    if tensor.is_sparse:
        return tensor._values().untyped_storage()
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
        if tensor.is_sparse:
            self.take(tensor._indices())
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
    """Results stay where their inputs are, and inputs from both sides are refused.

    It sees the backward passes and the optimisers' steps too.
    """

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operator = func.overloadpacket
        if operator is aten.copy_:
            self._check_copy(*args, **kwargs)
            return func(*args, **kwargs)
        given = tensors(args, kwargs)
        if not any(map(on_gpu, given)):
            return func(*args, **kwargs)

        waits = operator in WAITING
        if operator in INDEXING and on_gpu(args[0]):
            given = tensors(args[0], args[2:])  # Indices may come from the host.
            waits = any(
                index.dtype == torch.bool or not on_gpu(index) for index in tensors(args[1])
            )
        self._check_devices(func, args, given)
        if waits:
            self.card.waits.append(func)
        result = func(*args, **kwargs)
        for tensor in tensors(result):
            self.card.take(tensor)
        return result

    def _check_copy(self, target, source, non_blocking=False):
        if on_gpu(target) == on_gpu(source):
            return
        assert on_gpu(target) or not non_blocking, "the host may read this copy before it arrives"
        if not non_blocking:
            self.card.waits.append("copy")

    def _check_devices(self, func, args, given):
        takes_scalars = (
            torch.Tag.pointwise in func.tags or func.overloadpacket in FILLING + INDEXING
        )
        written = args[0] if func._schema.arguments[0].is_write else None
        for tensor in given:
            is_number = takes_scalars and not tensor.ndim and tensor is not written
            assert on_gpu(tensor) or is_number or not tensor.numel(), f"{func} mixes devices"


class Calls(TorchFunctionMode):
    """What Python code sees of devices."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(getattr(func, "__self__", func), "__name__", "")
        if func in (torch.autograd.grad, torch.Tensor.__deepcopy__):
            with self:  # They call Python in turn, such as our backward passes.
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        if name in ("to", "cpu", "cuda"):
            return self._to(*args, **kwargs) if name == "to" else self._to(args[0], name)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            if name in ("tensor", "as_tensor"):
                self.card.waits.append(name)
            return self.card.take(func(*args, **kwargs | {"device": "cpu"}))
        if not (args and isinstance(args[0], torch.Tensor) and on_gpu(args[0])):
            return func(*args, **kwargs)

        assert name not in ("numpy", "__array__"), "NumPy can't read a GPU's memory"
        answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
        if name in answers:
            return answers[name]
        if name in ("tolist", "new_tensor"):
            self.card.waits.append(name)
        result = func(*args, **kwargs)
        return self.card.take(result) if name == "new_tensor" else result

    def _to(self, tensor, device=None, dtype=None, non_blocking=False, copy=False):
        """`Tensor.to`, whose first argument may also be a dtype, or a tensor to take both from."""
        if isinstance(device, torch.Tensor):
            to_gpu = on_gpu(device)
            dtype = device.dtype
        elif isinstance(device, torch.dtype | None):
            to_gpu = on_gpu(tensor)
            dtype = device or dtype
        else:
            to_gpu = torch.device(device).type == "cuda"
        dtype = dtype or tensor.dtype
        if to_gpu == on_gpu(tensor):
            return tensor.to(dtype, copy=copy)
        moved = torch.empty(tensor.shape, dtype=dtype)
        if to_gpu:
            self.card.take(moved)
        return moved.copy_(tensor, non_blocking)
