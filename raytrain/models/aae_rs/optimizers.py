"""The torch optimisers of aae-RS and ReDa."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from raytrain.models.aae_rs.config import AutoencoderConfig

_BETAS = (0.9, 0.99)


def parameter_group(parameters: Iterable[Tensor], rate: float, penalty: float) -> dict[str, Any]:
    """Describe some parameters. The penalty adds `penalty / 2 * |parameter|^2` to the loss."""
    return {"params": list(parameters), "lr": rate, "initial_lr": rate, "weight_decay": penalty}


def dense_optimizer(config: AutoencoderConfig, *groups: dict[str, Any]) -> Optimizer:
    """Return the configured optimiser for these groups of parameters."""
    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, fused=True)
    return torch.optim.Adam(groups, betas=_BETAS, fused=True)


def sparse_optimizer(config: AutoencoderConfig, group: dict[str, Any]) -> Optimizer:
    """Return an optimiser for tables with sparse gradients. Rows without one stay as they are."""
    penalty = group["weight_decay"]
    groups = [group | {"weight_decay": 0}]  # torch's own would reach every row.
    optimizer: Optimizer
    if config.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups)
    else:
        optimizer = torch.optim.SparseAdam(groups, betas=_BETAS)

    @torch.no_grad()
    def decay_reached_rows(*_: object) -> None:
        for table in group["params"]:
            rows = table.grad.indices()[0]
            table.grad.values().add_(table.index_select(0, rows), alpha=penalty)

    optimizer.register_step_pre_hook(decay_reached_rows)
    return optimizer


def set_learning_rates(config: AutoencoderConfig, optimizers: list[Optimizer], step: int) -> None:
    """Let every rate fall as 1 / (1 + step / halving_steps)."""
    if config.halving_steps:
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["initial_lr"] / (1 + step / config.halving_steps)
