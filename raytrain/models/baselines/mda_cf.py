"""mDA-CF (Li, Kawale and Fu, 2015): factors tied to marginalised denoising auto-encoders of the reviews' words.

On each side, with documents X and factors U: `E|X - corrupt(X) W|^2 + tie * |U P - X W|^2`. W and P have closed forms.
"""

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from raytrain.models.base import Footprint, Setup, Tensors, Weights
from raytrain.models.baselines.documents import documents
from raytrain.distributed.group import ProcessGroup
from raytrain.models.baselines.mf import FACTORS, Factorisation, MfConfig, TextFactorisation, Tie
from raytrain.data.shard import WORDS, Shard


class MdaCfConfig(MfConfig):
    words: PositiveInt = Field(300, le=5000)
    corruption: float = Field(0.5, gt=0, lt=1)
    tie: PositiveFloat = 1.0


class _Side:
    def __init__(self, config: MdaCfConfig, rows: Tensor, group: ProcessGroup) -> None:
        self.config, self.rows, self.group = config, rows, group
        self.scatter = group.sum((rows.T @ rows).double())
        kept = 1 - config.corruption
        corrupted = kept**2 * self.scatter + (kept - kept**2) * self.scatter.diagonal().diag()
        self.system = torch.linalg.cholesky(
            corrupted + config.tie * self.scatter + 1e-3 * torch.eye(rows.shape[1]).to(corrupted)
        )

    def fit(self, factors: Tensor) -> Tensors:
        """The pull on a row of factors is `document @ reader`, with the precision `stiffness`."""
        tie, kept = self.config.tie, 1 - self.config.corruption
        across, among = self.group.sum_each(
            [(factors.T @ self.rows).double(), (factors.T @ factors).double()]
        )
        among = among + torch.eye(len(among)).to(among)
        projection = torch.linalg.solve(among, across)
        for _ in range(2):
            mapping = torch.cholesky_solve(
                kept * self.scatter + tie * across.T @ projection, self.system
            )
            projection = torch.linalg.solve(among, across @ mapping)
        return {
            "reader": (tie * mapping @ projection.T).float(),
            "stiffness": (tie * projection @ projection.T).float(),
        }


def _tie(rows: Tensor, fitted: Tensors) -> Tie:
    return Tie(fitted["stiffness"], rows @ fitted["reader"])


class MdaCf(TextFactorisation[MdaCfConfig]):
    Config = MdaCfConfig
    lists = WORDS

    def __init__(self, config: MdaCfConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        shard = self.shard
        users, items = shard.remember(
            "documents",
            ("both", config.words),
            lambda: (
                documents(shard, shard.user, shard.n_users, config.words, ProcessGroup()),
                documents(shard, shard.item, shard.catalogue.n_items, config.words, self.group),
            ),
        )
        self.user_side, self.item_side = (
            _Side(config, users, self.group),
            _Side(config, items, ProcessGroup()),
        )

    @classmethod
    def footprint(cls, config: MdaCfConfig) -> Footprint:
        return super().footprint(config) + Footprint(
            word=4, user=4 * config.words, item=4 * config.words
        )

    def _user_fit(self) -> Tensors:
        return self.user_side.fit(self.users.mean[:, FACTORS] * self.rated_users[:, None])

    def epoch(self, number: int) -> dict[str, float]:
        item_fit = self.item_side.fit(self.items.mean[:, FACTORS] * self.rated_items[:, None])
        return self.sweep(
            _tie(self.user_side.rows, self._user_fit()), _tie(self.item_side.rows, item_fit)
        )

    def export(self) -> Weights:
        return super().export() | Weights(shared=self._user_fit())

    @classmethod
    def fold_in(cls, config: MdaCfConfig, weights: Weights, reviews: Shard) -> Tensors:
        rows = documents(reviews, reviews.user, reviews.n_users, config.words, ProcessGroup())
        return Factorisation.solve_users(weights, reviews, _tie(rows, weights.shared))
