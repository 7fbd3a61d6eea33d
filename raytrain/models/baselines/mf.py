"""Matrix factorisation with biases by alternating least squares: `mf` in one domain, `cmf` across two."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from raytrain.models.base import (
    Footprint,
    Model,
    ModelConfig,
    Penalty,
    Setup,
    Tensors,
    Weights,
    dot,
    moments,
)
from raytrain.models.common.factors import Factors
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.parameters import scatter
from raytrain.data.shard import Shard
from raytrain.ops import Sparse
from raytrain.ops.linalg import pack, unpack

USER_BIAS, ITEM_BIAS = 0, 1  # Columns. Each side holds the other's at 1; the factors follow.
FACTORS = slice(2, None)
_BLOCK = 1 << 14


class MfConfig(ModelConfig):
    epochs: PositiveInt = 40
    rank: PositiveInt = Field(8, le=128)
    bayesian: bool = True  # Learn the penalties, starting from the two below.
    penalty: Penalty = 5.0
    bias_penalty: Penalty = 5.0
    relaxation: float = Field(1.0, gt=0, lt=2)


C = TypeVar("C", bound=MfConfig)


@dataclass(frozen=True)
class Tie:
    """One more term in each row's objective: `x @ precision @ x - 2 * x @ pull`, over its factors."""

    precision: Tensor  # For all rows, or for each.
    pull: Tensor

    def add(self, rows: slice, gram: Tensor, rhs: Tensor) -> None:
        gram += pack(
            pad(self.precision[rows] if self.precision.ndim == 3 else self.precision, (2, 0, 2, 0))
        )
        rhs[:, FACTORS] += self.pull[rows]


class Blocks:
    """The ratings from one side, a block of rows at a time so that the normal equations never all exist."""

    def __init__(self, ratings: Sparse) -> None:
        self.blocks = {
            start: ratings.rows(start, start + _BLOCK)
            for start in range(0, ratings.pattern.height, _BLOCK)
        }

    def solve(
        self, own: Factors, other: Factors, noise: Tensor, group: ProcessGroup, tie: Tie | None
    ) -> Tensor:
        """Returns this worker's squared error, less that of predicting zero."""
        change = torch.zeros((), dtype=torch.float64, device=noise.device)
        for start, ratings in self.blocks.items():
            gram, rhs = ratings.holding(None) @ other.second, ratings @ other.mean
            rows, equations = slice(start, start + len(rhs)), (gram / noise, rhs / noise)
            if tie and group.rank == 0:
                tie.add(rows, *equations)
            own.solve(start, *equations, group)
            quadratic = unpack(gram.mul_(own.second[rows]).sum(0), rhs.shape[1]).sum(
                dtype=torch.float64
            )
            change += quadratic - 2 * rhs.mul_(own.mean[rows]).sum(dtype=torch.float64)
        return change


class Factorisation(Model[C]):
    """Ratings are in standard deviations from their domain's mean."""

    uses_auxiliary = False

    def __init__(self, config: C, setup: Setup) -> None:
        super().__init__(config, setup)
        shard, group = self.shard, self.group
        self.mean, self.spread = moments(shard, group)
        ratings = shard.matrix.holding((shard.rating - shard.by_domain(self.mean)) / self.spread)
        self.by_user, self.by_item = Blocks(ratings), Blocks(ratings.T)
        self.squares, self.count = (
            group.total(ratings.stored**2),
            group.count(len(shard), shard.device),
        )
        self.rated_users = (shard.by_user.counts > 0).float()
        self.rated_items = (group.sum(shard.by_item.counts.clone()) > 0).float()
        self.noise = torch.ones((), device=shard.device)
        penalties = torch.tensor([config.bias_penalty] * 2 + [config.penalty] * config.rank)
        self.users, self.items = (
            Factors.starting(
                pad(scatter(keys, config.rank, 0.3, self.seed, "factors"), (2, 0)).to(shard.device),
                penalties,
                (held,),
                bayesian=config.bayesian,
                relaxation=config.relaxation,
            )
            for keys, held in ((shard.user_keys, ITEM_BIAS), (shard.catalogue.item_keys, USER_BIAS))
        )

    @classmethod
    def footprint(cls, config: C) -> Footprint:
        row = 6 * (config.rank + 4) ** 2  # Three copies of a packed matrix.
        return Footprint(review=50, user=row, item=row)

    def sweep(self, user_tie: Tie | None = None, item_tie: Tie | None = None) -> dict[str, float]:
        self.by_user.solve(self.users, self.items, self.noise, ProcessGroup(), user_tie)
        change = self.by_item.solve(self.items, self.users, self.noise, self.group, item_tie)
        error = ((self.squares + self.group.sum(change)) / max(self.count, 1)).float()
        if self.config.bayesian:
            self.noise = error.clamp(min=1e-3)
            self.users.learn_prior(self.rated_users, self.group)
            self.items.learn_prior(self.rated_items, ProcessGroup())
        return {"prediction": float(error)}

    def epoch(self, number: int) -> dict[str, float]:
        return self.sweep()

    def state(self) -> Weights:
        sides = self.users.weights(per_user=True).under("user") | self.items.weights().under("item")
        return sides | Weights(shared={"noise": self.noise})

    def restore(self, state: Weights) -> None:
        self.users.take(state.part("user"))
        self.items.take(state.part("item"))
        self.noise = state["noise"]

    def export(self) -> Weights:
        constants = {"offset": self.mean[self.shard.catalogue.item_domain], "spread": self.spread}
        return Weights({"user/mean": self.users.mean}, Factorisation.state(self).shared | constants)

    @classmethod
    def score(cls, config: C, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
        return weights["offset"][items] + weights["spread"] * dot(
            weights["user/mean"][users], weights["item/mean"][items]
        )

    @classmethod
    def fold_in(cls, config: C, weights: Weights, reviews: Shard) -> Tensors:
        return cls.solve_users(weights, reviews, None)

    @staticmethod
    def solve_users(weights: Weights, reviews: Shard, tie: Tie | None) -> Tensors:
        items = Factors.of(weights.part("item"), (USER_BIAS,))
        users = Factors.blank(reviews.n_users, weights.part("user"), (ITEM_BIAS,))
        rating = (reviews.rating - reviews.by_item(weights["offset"])) / weights["spread"]
        Blocks(reviews.matrix.holding(rating)).solve(users, items, weights["noise"], ProcessGroup(), tie)
        return {"user/mean": users.mean}


class TextFactorisation(Factorisation[C]):
    """A factorisation whose factors are tied to the reviews' words."""

    @classmethod
    def lacks(cls, manifest: dict[str, Any]) -> str | None:
        if lack := super().lacks(manifest):
            return lack
        return None if manifest["n_words"] else "review text"


class Mf(Factorisation[MfConfig]):
    Config = MfConfig


class Cmf(Mf):
    """Collective matrix factorisation (Singh and Gordon, 2008): both domains' ratings share the user factors."""

    uses_auxiliary = True
