"""mDA-CF (Li, Kawale and Fu, 2015): factors tied to marginalised denoising auto-encoders of words.

On each side, with documents X and factors U, it adds `E|X - corrupt(X) W|^2 + tie * |U P - X W|^2`
to the loss. The mapping W and the projection P have closed forms.
"""

from collections.abc import Mapping

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from raytrain.data.shard import WORDS, Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Tensors, Weights
from raytrain.models.base import Footprint
from raytrain.models.baselines.documents import documents
from raytrain.models.baselines.mf import (
    FACTORS,
    MfConfig,
    MfScorer,
    QuadraticTerm,
    TextFactorisation,
)
from raytrain.models.training_data import TrainingData

_ALTERNATIONS = 2


class MdaCfConfig(MfConfig):
    """The settings of `mda-cf`."""

    words: PositiveInt = Field(300, le=5000)
    corruption: float = Field(0.5, gt=0, lt=1)
    tie: PositiveFloat = 1.0


class _Denoiser:
    """The auto-encoder of one side's documents, (rows, words), which lie on `group`."""

    def __init__(self, config: MdaCfConfig, documents: Tensor, group: ProcessGroup) -> None:
        self.tie = config.tie
        self.kept = 1 - config.corruption
        self.documents = documents
        self.group = group
        self.scatter = group.all_reduce((documents.T @ documents).double())
        diagonal = self.scatter.diagonal().diag()
        corrupted = self.kept**2 * self.scatter + (self.kept - self.kept**2) * diagonal
        ridge = 1e-3 * torch.eye(len(corrupted)).to(corrupted)
        self.cholesky = torch.linalg.cholesky(corrupted + self.tie * self.scatter + ridge)

    def fit(self, factors: Tensor) -> Tensors:
        """Solve W and P for these factors, (rows, rank). Return what `_tie` takes."""
        products = [(factors.T @ self.documents).double(), (factors.T @ factors).double()]
        cross, gram = self.group.all_reduce_many(products)
        gram = gram + torch.eye(len(gram)).to(gram)
        projection = torch.linalg.solve(gram, cross)
        for _ in range(_ALTERNATIONS):
            rhs = self.kept * self.scatter + self.tie * cross.T @ projection
            mapping = torch.cholesky_solve(rhs, self.cholesky)
            projection = torch.linalg.solve(gram, cross @ mapping)
        return {
            "reader": (self.tie * mapping @ projection.T).float(),
            "stiffness": (self.tie * projection @ projection.T).float(),
        }


def _tie(documents: Tensor, fitted: Mapping[str, Tensor]) -> QuadraticTerm:
    return QuadraticTerm(fitted["stiffness"], documents @ fitted["reader"])


class MdaCfScorer(MfScorer[MdaCfConfig]):
    """Scores as `mf` does, and reads a new user's words too."""

    def user_term(self, reviews: Shard) -> QuadraticTerm:
        """Return the tie to the new users' documents."""
        rows = documents(reviews, reviews.by_user, self.config.words, ProcessGroup())
        return _tie(rows, self.weights)


class MdaCf(TextFactorisation[MdaCfConfig]):
    """Alternates the two auto-encoders' closed forms with a sweep of the factors."""

    Config = MdaCfConfig
    columns = WORDS
    scorer_class = MdaCfScorer

    def setup(self, data: TrainingData) -> None:
        """Build each user's and each item's document."""
        super().setup(data)
        train = data.train
        n_words = self.config.words

        def both_sides() -> tuple[Tensor, Tensor]:
            of_users = documents(train, train.by_user, n_words, ProcessGroup())
            return of_users, documents(train, train.by_item, n_words, data.group)

        of_users, of_items = train.cached("documents", ("both", n_words), both_sides)
        self.user_denoiser = _Denoiser(self.config, of_users, data.group)
        self.item_denoiser = _Denoiser(self.config, of_items, ProcessGroup())

    def _fit_user_side(self) -> Tensors:
        return self.user_denoiser.fit(self.users.mean[:, FACTORS] * self.rated_users[:, None])

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Fit both auto-encoders to the factors, and then the factors to them and the ratings."""
        item_side = self.item_denoiser.fit(self.items.mean[:, FACTORS] * self.rated_items[:, None])
        item_tie = _tie(self.item_denoiser.documents, item_side)
        user_tie = _tie(self.user_denoiser.documents, self._fit_user_side())
        return self.sweep(user_tie, item_tie)

    def export(self) -> Weights:
        """Add the users' auto-encoder, for new users."""
        return super().export() | Weights(shared=self._fit_user_side())

    @classmethod
    def footprint(cls, config: MdaCfConfig) -> Footprint:
        """Add the documents."""
        document = 4 * config.words
        return super().footprint(config) + Footprint(word=4, user=document, item=document)
