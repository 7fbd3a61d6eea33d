"""Parameters trained by gradient descent over workers. Those indexed by user never cross the network."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from raytrain.data.keys import Keys, mix, uniform
from raytrain.models.base import Tensors, Weights
from raytrain.distributed.group import ProcessGroup
from raytrain.ops import sent

Optimizer = Literal["sgd", "adam"]


def scatter(keys: Keys, width: int, deviation: float, seed: int, purpose: str) -> Tensor:
    """A row of centred uniform numbers for each key, which depends on that key alone."""
    columns = np.arange(width, dtype=np.uint64)
    blocks = np.array_split(keys, len(keys) // 4096 + 1)
    unit = np.concatenate(
        [uniform(mix(b[:, None], columns), seed, purpose).astype(np.float32) for b in blocks]
    )
    return torch.from_numpy(unit).sub_(0.5).mul_(deviation * math.sqrt(12))


def generator(seed: int, purpose: str) -> torch.Generator:
    """For numbers that are the same on every worker."""
    return torch.Generator().manual_seed(zlib.crc32(f"{seed}/{purpose}".encode()))


def layer(weights: Tensors, name: str, inputs: Tensor) -> Tensor:
    return torch.nn.functional.linear(inputs, weights[f"{name}.weight"], weights[f"{name}.bias"])


@dataclass(frozen=True)
class Rule:
    """How some parameters move. The penalty adds `penalty / 2 * |parameter|^2` to the loss."""

    names: tuple[str, ...]
    rate: float
    penalty: float


class Parameters(dict[str, Tensor]):
    def __init__(self, optimizer: Optimizer, group: ProcessGroup, seed: int, device: torch.device) -> None:
        super().__init__()
        self.optimizer, self.group, self.seed, self.device = optimizer, group, seed, device
        self.per_user: set[str] = set()
        self.adam: dict[str, Tensors] = {"first": {}, "second": {}, "steps": {}}
        self.average: Tensors = {}

    def add(self, name: str, value: Tensor, *, per_user: bool = False) -> tuple[str]:
        self[name] = value.to(self.device).requires_grad_()
        if per_user:
            self.per_user.add(name)
        if self.optimizer == "adam":
            self.adam["first"][name], self.adam["second"][name] = (
                torch.zeros_like(self[name]) for _ in range(2)
            )
            self.adam["steps"][name] = torch.zeros((), device=self.device)
        return (name,)

    def add_table(
        self, name: str, keys: Keys, width: int, deviation: float, *, per_user: bool = False
    ) -> tuple[str]:
        rows = (
            scatter(keys, width, deviation, self.seed, name)
            if deviation
            else torch.zeros(len(keys), width)
        )
        return self.add(name, rows, per_user=per_user)

    def add_matrix(self, name: str, height: int, width: int, deviation: float) -> tuple[str]:
        return self.add(
            name, torch.randn(height, width, generator=generator(self.seed, name)) * deviation
        )

    def add_layer(self, name: str, inputs: int, outputs: int, gain: float = 1.0) -> tuple[str, ...]:
        weight = self.add_matrix(
            f"{name}.weight", outputs, inputs, gain / math.sqrt(max(inputs, 1))
        )
        return weight + self.add(f"{name}.bias", torch.zeros(outputs))

    def move(self, device: torch.device) -> None:
        self.device = device
        self.update(
            {name: value.detach().to(device).requires_grad_() for name, value in self.items()}
        )
        for tensors in (self.average, *self.adam.values()):
            tensors.update({name: value.to(device) for name, value in tensors.items()})

    @contextmanager
    def narrowed(self, name: str, rows: Tensor | None) -> Iterator[None]:
        """Inside the block a table is only these distinct rows, so that a step costs nothing for the others."""
        if rows is None:
            yield
            return
        rows = sent(rows, self.device)
        stores = [
            store for store in (self, self.adam["first"], self.adam["second"]) if name in store
        ]
        tables = [store[name] for store in stores]
        for store, table in zip(stores, tables, strict=True):
            store[name] = table.detach().index_select(0, rows).requires_grad_(table.requires_grad)
        yield
        for store, table in zip(stores, tables, strict=True):
            table.detach().index_copy_(0, rows, store[name].detach())
            store[name] = table

    def keep_average(self, names: list[str]) -> None:
        self.average = {name: self[name].detach().clone() for name in names}

    def update_average(self, share: float) -> None:
        for name, average in self.average.items():
            average.lerp_(self[name].detach(), share)

    def gradients(self, loss: Tensor, names: list[str]) -> Tensors:
        """Of the sum of every worker's `loss`."""
        found = torch.autograd.grad(loss, [self[name] for name in names], materialize_grads=True)
        gradients = {
            name: gradient.contiguous() for name, gradient in zip(names, found, strict=True)
        }
        shared = [name for name in names if name not in self.per_user]
        return gradients | dict(
            zip(shared, self.group.sum_each([gradients[name] for name in shared]), strict=True)
        )

    def descend(self, loss: Tensor, *rules: Rule) -> None:
        gradients = self.gradients(loss, [name for rule in rules for name in rule.names])
        with torch.no_grad():
            for rule in rules:
                if rule.names:
                    self._update(rule, [gradients[name] for name in rule.names])

    def _update(self, rule: Rule, gradients: list[Tensor]) -> None:
        # torch.optim's classes import its compiler, which takes longer than a small model takes to train.
        from torch.optim.adam import adam
        from torch.optim.sgd import sgd

        values = [self[name] for name in rule.names]
        common = {
            "lr": rule.rate,
            "weight_decay": rule.penalty,
            "maximize": False,
            "fused": True,
            "foreach": False,
        }
        if self.optimizer == "sgd":
            sgd(
                values,
                gradients,
                [None] * len(values),
                momentum=0,
                dampening=0,
                nesterov=False,
                **common,  # type: ignore[arg-type]
            )
        else:
            first, second, steps = (
                [part[name] for name in rule.names] for part in self.adam.values()
            )
            adam(
                values,
                gradients,
                first,
                second,
                [],
                steps,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                eps=1e-8,
                **common,  # type: ignore[arg-type]
            )

    def state(self) -> Weights:
        state = Weights()
        for kind, tensors in ({"value": self, "average": self.average} | self.adam).items():
            for name, tensor in tensors.items():
                side = state.users if name in self.per_user and tensor.ndim else state.shared
                side[f"{kind}/{name}"] = tensor.detach()
        return state

    def restore(self, state: Weights) -> None:
        own = self.state()
        for name, tensor in (own.users | own.shared).items():
            tensor.copy_(state[name])

    def detached(self, *prefixes: str) -> Tensors:
        return {name: tensor.detach() for name, tensor in self.items() if name.startswith(prefixes)}
