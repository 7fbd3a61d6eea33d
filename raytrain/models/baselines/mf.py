"""Matrix factorisation with biases, by alternating least squares: `mf`, and `cmf` across domains.

Ratings are modelled in standard deviations from their domain's mean.
"""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from raytrain.data.shard import DataInfo, Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Tensors, Weights
from raytrain.models.base import Footprint, Model, ModelConfig, Penalty
from raytrain.models.common.factors import Factors
from raytrain.models.common.statistics import item_counts, rating_moments
from raytrain.models.scorer import Scorer
from raytrain.models.tables import Side
from raytrain.models.training_data import TrainingData
from raytrain.ops.linalg import dot, pack, unpack
from raytrain.ops.sparse import SparseMatrix

# The columns of a row. Each side holds the other side's bias column at 1.
USER_BIAS = 0
ITEM_BIAS = 1
FACTORS = slice(2, None)
_BLOCK = 1 << 14


class MfConfig(ModelConfig):
    """The settings of `mf` and `cmf`, which the other factor models extend."""

    epochs: PositiveInt = 40
    rank: PositiveInt = Field(8, le=128)
    bayesian: bool = True  # Learn the penalties, starting from the two below.
    penalty: Penalty = 5.0
    bias_penalty: Penalty = 5.0
    relaxation: float = Field(1.0, gt=0, lt=2)


C = TypeVar("C", bound=MfConfig)


@dataclass(frozen=True)
class QuadraticTerm:
    """A term in each row's objective, for its factors x: `x @ precision @ x - 2 * x @ pull`."""

    precision: Tensor  # (rank, rank) for all rows, or (rows, rank, rank).
    pull: Tensor  # (rows, rank)

    def add_to(self, rows: slice, gram: Tensor, rhs: Tensor) -> None:
        """Add the term to the normal equations of these rows, in place."""
        precision = self.precision[rows] if self.precision.ndim == 3 else self.precision
        gram += pack(pad(precision, (FACTORS.start, 0, FACTORS.start, 0)))
        rhs[:, FACTORS] += self.pull[rows]


class RatingRows:
    """One side's ratings, in blocks of rows, so that few normal equations exist at once."""

    def __init__(self, ratings: SparseMatrix, group: ProcessGroup) -> None:
        self.group = group  # The workers that have ratings of the same rows.
        starts = range(0, ratings.pattern.height, _BLOCK)
        self.blocks = {start: ratings.rows(start, start + _BLOCK) for start in starts}

    def solve(
        self,
        own: Factors,
        other_mean: Tensor,
        other_second: Tensor,
        noise: Tensor,
        term: QuadraticTerm | None,
    ) -> Tensor:
        """Solve `own`, given the other side's `mean` and `second`.

        Returns this worker's squared error, less that of predicting zero.
        """
        error = torch.zeros((), dtype=torch.float64, device=noise.device)
        for start, ratings in self.blocks.items():
            gram = ratings.with_values(None) @ other_second
            rhs = ratings @ other_mean
            rows = slice(start, start + len(rhs))
            equations = (gram / noise, rhs / noise)
            if term and self.group.rank == 0:  # The equations are summed, so only one adds it.
                term.add_to(rows, *equations)
            own.solve(start, *equations, self.group)
            squares = unpack(gram.mul_(own.second[rows]).sum(0), own.width)
            products = rhs.mul_(own.mean[rows])
            error += squares.sum(dtype=torch.float64) - 2 * products.sum(dtype=torch.float64)
        return error


class MfScorer(Scorer[C]):
    """Multiplies a user's row by an item's."""

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        """Return ratings."""
        weights = self.weights
        products = dot(weights["user/mean"][users], weights["item/mean"][items])
        return weights["offset"][items] + weights["spread"] * products

    def user_term(self, reviews: Shard) -> QuadraticTerm | None:
        """Return what the model adds to the objective of each new user, if anything."""
        return None

    def fold_in(self, reviews: Shard) -> Tensors:
        """Solve the new users' rows."""
        weights = self.weights
        users = Factors.for_new_users(reviews.n_users, weights.subset("user"), (ITEM_BIAS,))
        rating = (reviews.rating - reviews.by_item.gather(weights["offset"])) / weights["spread"]
        rows = RatingRows(reviews.matrix.with_values(rating), ProcessGroup())
        term = self.user_term(reviews)
        rows.solve(users, weights["item/mean"], weights["item/second"], weights["noise"], term)
        return {"user/mean": users.mean}


class Factorisation(Model[C]):
    """The factors and the solver that `mf`, `cmf`, `mda-cf`, `convmf` and `hft` share."""

    uses_auxiliary = False
    scorer_class: ClassVar = MfScorer

    def __init__(self, config: C, info: DataInfo) -> None:
        super().__init__(config, info)
        self.users = self._factors("user", held_at_one=ITEM_BIAS)
        self.items = self._factors("item", held_at_one=USER_BIAS)
        self.noise: Tensor = nn.Buffer(torch.ones(()))

    def _factors(self, side: Side, held_at_one: int) -> Factors:
        config = self.config
        return Factors(
            side,
            torch.tensor([config.bias_penalty] * FACTORS.start + [config.penalty] * config.rank),
            (held_at_one,),
            bayesian=config.bayesian,
            relaxation=config.relaxation,
            start=torch.zeros(config.rank),
        )

    def setup(self, data: TrainingData) -> None:
        """Standardise the ratings, and lay them out by user and by item."""
        train = data.train
        self.mean, self.std = rating_moments(train, data.group)
        standardised = (train.rating - train.by_domain.gather(self.mean)) / self.std
        ratings = train.matrix.with_values(standardised)
        self.user_ratings = RatingRows(ratings, ProcessGroup())
        self.item_ratings = RatingRows(ratings.T, data.group)
        self.squares = data.group.sum_rows(standardised**2)
        self.n_reviews = data.group.sum_int(len(train), train.device)
        self.rated_users = (train.by_user.counts > 0).float()
        self.rated_items = (item_counts(train, data.group) > 0).float()

    def sweep(
        self, user_term: QuadraticTerm | None = None, item_term: QuadraticTerm | None = None
    ) -> dict[str, float]:
        """Solve the users, then the items, then their priors. Return the mean squared error."""
        users = self.users
        items = self.items
        group = self.data.group
        self.user_ratings.solve(users, items.mean, items.second, self.noise, user_term)
        change = self.item_ratings.solve(items, users.mean, users.second, self.noise, item_term)
        error = ((self.squares + group.all_reduce(change)) / max(self.n_reviews, 1)).float()
        if self.config.bayesian:
            self.noise = error.clamp(min=1e-3)
            users.learn_prior(self.rated_users, group)
            items.learn_prior(self.rated_items, ProcessGroup())
        return {"prediction": float(error)}

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Make one sweep."""
        return self.sweep()

    def export(self) -> Weights:
        """Return both sides' factors, and what turns their products into ratings."""
        scale = Weights(
            by_item={"offset": self.mean[self.data.train.catalogue.item_domain]},
            shared={"spread": self.std, "noise": self.noise},
        )
        users = self.users.export().with_prefix("user")
        return users | self.items.export().with_prefix("item") | scale

    @classmethod
    def footprint(cls, config: C) -> Footprint:
        """Count three copies of each row's packed matrix."""
        row = 6 * (config.rank + 4) ** 2
        return Footprint(review=50, user=row, item=row)


class TextFactorisation(Factorisation[C]):
    """A factorisation whose factors are tied to the reviews' words."""

    @classmethod
    def missing(cls, info: DataInfo) -> str | None:
        """Refuse DATA without words."""
        return None if info.n_words else "review text"


class Mf(Factorisation[MfConfig]):
    """Matrix factorisation of the target domain."""

    Config = MfConfig


class Cmf(Mf):
    """Collective matrix factorisation (Singh and Gordon, 2008): the domains share their users."""

    uses_auxiliary = True
