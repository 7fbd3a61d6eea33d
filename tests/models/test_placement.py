"""Without a GPU: would each tensor be on the right device? A pretend GPU keeps CUDA's rules, in the CPU's memory."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from raytrain.models import MODELS
from raytrain.models.factors import _layout
from raytrain.models.group import Group
from raytrain.models.registry import model_class
from raytrain.sparse.systems import triangle
from tests.support import fitted_scores

aten = torch.ops.aten
CUDA = torch.device("cuda")


def storage(tensor):
    return (tensor.values() if tensor.is_sparse_csr else tensor).untyped_storage()


def on_gpu(tensor):
    return getattr(storage(tensor), "on_gpu", False)


def placed(tensor, gpu):
    storage(tensor).on_gpu = gpu
    return tensor


def tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class Operators(TorchDispatchMode):
    """Results stay where their inputs are, and inputs from both sides are refused. Sees backward passes too."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        given = tensors(args, kwargs)
        if func.overloadpacket in (aten.index, aten.index_put, aten.index_put_) and on_gpu(args[0]):
            given = tensors(args[0], args[2:])  # Indices may come from the host.
        elif func.overloadpacket is aten.copy_:
            given = [args[0]]
        gpu = any(map(on_gpu, given))
        assert not gpu or all(on_gpu(tensor) or not tensor.ndim or not tensor.numel() for tensor in given), func
        result = func(*args, **kwargs or {})
        for tensor in tensors(result) * gpu:
            placed(tensor, True)
        return result


class Calls(TorchFunctionMode):
    """What Python code sees of devices."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(getattr(func, "__self__", func), "__name__", "")
        if func is torch.autograd.grad:  # Our backward passes are Python too.
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        if name in ("device", "is_cuda") and args and isinstance(args[0], torch.Tensor):
            return on_gpu(args[0]) if name == "is_cuda" else CUDA if on_gpu(args[0]) else func(*args)
        assert name not in ("numpy", "__array__") or not on_gpu(args[0]), "NumPy can't read a GPU's memory"
        if name in ("to", "cpu"):
            where = torch.device("cpu") if name == "cpu" else args[1]
            if isinstance(where, torch.Tensor):
                return placed(args[0].to(where.dtype, copy=True), on_gpu(where))
            if not isinstance(where, torch.dtype):
                return placed(args[0].clone(), torch.device(where).type == "cuda")
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            return placed(func(*args, **kwargs | {"device": "cpu"}), True)
        result = func(*args, **kwargs)
        return placed(result, on_gpu(args[0])) if name == "new_tensor" else result


@pytest.mark.parametrize(("name", "preset"), [(n, p) for n in MODELS for p in (None, *model_class(n).presets)])
def test_no_operation_mixes_devices(name, preset, both):
    settings = {"epochs": 2, "final_epochs": 1} | {
        "aae-rs": {"side_rows": 900},
        "stack": {"folds": 2, "member_epochs": 1},
    }.get(name, {})
    try:
        with Calls(), Operators():
            pretended = fitted_scores(name, both, Group(), preset, "cuda", **settings)
    finally:
        triangle.cache_clear(), _layout.cache_clear()
    assert (pretended - fitted_scores(name, both, Group(), preset, **settings)).abs().to_numpy().max() < 1e-3


def test_the_pretend_gpu_notices_a_mistake():
    with Calls(), Operators(), pytest.raises(AssertionError):
        torch.ones(2, device="cuda") + torch.ones(2)
