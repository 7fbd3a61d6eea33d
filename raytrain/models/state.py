"""A module's and an optimiser's state as Weights, sorted by the tables that the model declares."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from raytrain.errors import RaytrainError
from raytrain.io.weights import Tensors, Weights
from raytrain.models.tables import Side, named_tables

_NUMBER = ":number"  # Ends the name of an optimiser's state that is a Python number.


def module_weights(module: nn.Module) -> Weights:
    """Return the state dict of `module`. The tensors are its own, not copies."""
    sides = {name: table.side for name, table in named_tables(module)}
    weights = Weights()
    for name, tensor in module.state_dict().items():
        owner = name.rpartition(".")[0]
        _group(weights, sides.get(owner))[name] = tensor
    return weights


def assign_weights(module: nn.Module, weights: Weights) -> None:
    """Make `weights` the tensors of a newly built `module`, whose tables take on their rows."""
    own = module.state_dict(keep_vars=True)
    for name, table in (weights.by_user | weights.by_item).items():
        if name in own and own[name].shape[1:] == table.shape[1:]:
            own[name].data = table
    module.load_state_dict(dict(weights), assign=True)


def optimizer_weights(optimizer: Optimizer, module: nn.Module) -> Weights:
    """Return the state of an optimiser of `module`, under names such as `PARAMETER/exp_avg`."""
    sides = {name: table.side for name, table in named_tables(module)}
    weights = Weights()
    for name, parameter in module.named_parameters():
        for key, value in optimizer.state.get(parameter, {}).items():
            if isinstance(value, Tensor):
                has_rows = value.ndim > 0 and len(value) == len(parameter)
                side = sides.get(name.rpartition(".")[0]) if has_rows else None
                _group(weights, side)[f"{name}/{key}"] = value
            elif isinstance(value, int | float):
                dtype = torch.int64 if isinstance(value, int) else torch.float64
                weights.shared[f"{name}/{key}{_NUMBER}"] = torch.tensor(value, dtype=dtype)
            elif value is not None:
                raise RaytrainError(
                    f"the state of {type(optimizer).__name__} can't be saved: "
                    f"its {key!r} is neither a tensor nor a number"
                )
    return weights


def load_optimizer_weights(optimizer: Optimizer, module: nn.Module, weights: Weights) -> None:
    """Give an optimiser a copy of what `optimizer_weights` returned. Its settings stay its own."""
    names = {id(parameter): name for name, parameter in module.named_parameters()}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, Any]] = {}
    for index, parameter in enumerate(parameters):
        for key, value in weights.subset(names[id(parameter)]).items():
            copy = value.item() if key.endswith(_NUMBER) else value.clone()
            state.setdefault(index, {})[key.removesuffix(_NUMBER)] = copy
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _group(weights: Weights, side: Side | None) -> Tensors:
    return {"user": weights.by_user, "item": weights.by_item, None: weights.shared}[side]
