"""Matrix factorisation with biases by alternating least squares: `mf` in one domain, `cmf` across two."""

from typing import TypeVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from raytrain.models.base import Model, ModelConfig, Setup, Tensors, Weights, moments
from raytrain.models.factors import Factors
from raytrain.models.group import Group
from raytrain.models.parameters import scatter
from raytrain.models.shard import Shard
from raytrain.sparse import Sparse
from raytrain.sparse.systems import unpack

USER_BIAS, ITEM_BIAS = 0, 1  # Columns. Each side holds the other's at 1; the factors follow.
FACTORS = slice(2, None)
_BLOCK = 1 << 14


class MfConfig(ModelConfig):
    epochs: PositiveInt = 40
    rank: PositiveInt = 8
    bayesian: bool = True  # Learn the penalties, starting from the two below.
    penalty: PositiveFloat = 5.0
    bias_penalty: PositiveFloat = 5.0


C = TypeVar("C", bound=MfConfig)


class Blocks:
    """The ratings from one side, a block of rows at a time so that the normal equations never all exist."""

    def __init__(self, ratings: Sparse) -> None:
        self.blocks = {start: ratings.rows(start, start + _BLOCK) for start in range(0, ratings.pattern.height, _BLOCK)}

    def solve(self, own: Factors, other: Factors, noise: Tensor, group: Group | None, pull: Tensor | None) -> Tensor:
        """`pull` is added to the right-hand sides. Returns the squared error, less that of predicting zero."""
        change = torch.zeros((), dtype=torch.float64, device=noise.device)
        for start, ratings in self.blocks.items():
            gram, rhs = ratings.holding(None) @ other.second, ratings @ other.mean
            rows, pulled = slice(start, start + len(rhs)), rhs / noise
            if pull is not None and (group is None or group.rank == 0):
                pulled += pull[rows]
            own.solve(start, gram / noise, pulled, group)
            quadratic = unpack(gram.mul_(own.second[rows]).sum(0), rhs.shape[1]).sum(dtype=torch.float64)
            change += quadratic - 2 * rhs.mul_(own.mean[rows]).sum(dtype=torch.float64)
        return change


class Factorisation(Model[C]):
    """What the baselines that tie factors to text also build on. Ratings are in standard deviations."""

    uses_auxiliary = False

    def __init__(self, config: C, setup: Setup) -> None:
        super().__init__(config, setup)
        shard, group = self.shard, self.group
        self.mean, self.spread = moments(shard, group)
        self.rating = (shard.rating - shard.by_domain(self.mean)) / self.spread
        ratings = shard.matrix.holding(self.rating)
        self.by_user, self.by_item = Blocks(ratings), Blocks(ratings.T)
        self.squares, self.count = group.total(self.rating**2), group.count(len(shard), shard.device)
        self.rated_users = (shard.by_user.counts > 0).float()
        self.rated_items = (group.sum(shard.by_item.counts.clone()) > 0).float()
        self.noise = torch.ones((), device=shard.device)
        penalties = torch.tensor([config.bias_penalty] * 2 + [config.penalty] * config.rank)
        self.users, self.items = (
            Factors.starting(
                scatter(keys, 2 + config.rank, 0.3, self.seed, "factors")
                .to(shard.device)
                .index_fill_(1, torch.tensor([0, 1], device=shard.device), 0),
                penalties,
                (held,),
                bayesian=config.bayesian,
            )
            for keys, held in ((shard.user_keys, ITEM_BIAS), (shard.catalogue.item_keys, USER_BIAS))
        )

    def sweep(self, user_pull: Tensor | None = None, item_pull: Tensor | None = None) -> dict[str, float]:
        """Users, then items. A pull is the prior's precision times where the text would have each row's factors."""
        pulls = [None if pull is None else torch.nn.functional.pad(pull, (2, 0)) for pull in (user_pull, item_pull)]
        self.by_user.solve(self.users, self.items, self.noise, None, pulls[0])
        change = self.by_item.solve(self.items, self.users, self.noise, self.group, pulls[1])
        error = ((self.squares + self.group.sum(change)) / self.count).float()
        if self.config.bayesian:
            self.noise = error.clamp(min=1e-3)
            self.users.learn_prior(self.rated_users, self.group)
            self.items.learn_prior(self.rated_items, Group())
        return {"prediction": float(error)}

    def epoch(self, number: int) -> dict[str, float]:
        return self.sweep()

    def state(self) -> Weights:
        return (
            self.users.weights(per_user=True).under("user")
            | self.items.weights().under("item")
            | Weights(shared={"noise": self.noise})
        )

    def restore(self, state: Weights) -> None:
        self.users.take(state.part("user"))
        self.items.take(state.part("item"))
        self.noise = state["noise"]

    def export(self) -> Weights:
        shared = Factorisation.state(self).shared
        offset = self.mean[self.shard.catalogue.item_domain]
        return Weights({"user/mean": self.users.mean}, shared | {"offset": offset, "spread": self.spread})

    @classmethod
    def score(cls, config: C, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
        products = (weights["user/mean"][users] * weights["item/mean"][items]).sum(1)
        return weights["offset"][items] + weights["spread"] * products

    @classmethod
    def fold_in(cls, config: C, weights: Weights, reviews: Shard) -> Tensors:
        return {"user/mean": cls.solve_users(weights, reviews)}

    @staticmethod
    def solve_users(weights: Weights, reviews: Shard, pull: Tensor | None = None) -> Tensor:
        items = Factors.of(weights.part("item"), (USER_BIAS,))
        users = Factors.blank(reviews.n_users, weights.part("user"), (ITEM_BIAS,))
        rating = (reviews.rating - reviews.by_item(weights["offset"])) / weights["spread"]
        pull = None if pull is None else torch.nn.functional.pad(pull, (2, 0))
        Blocks(reviews.matrix.holding(rating)).solve(users, items, weights["noise"], None, pull)
        return users.mean


class Mf(Factorisation[MfConfig]):
    Config = MfConfig


class Cmf(Mf):
    """Collective matrix factorisation (Singh and Gordon, 2008): both domains' ratings share the user factors."""

    uses_auxiliary = True
