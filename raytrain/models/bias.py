"""A mean for each domain plus user and item biases, by alternating least squares. Hard to beat."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from raytrain.models.base import Footprint, Model, ModelConfig, Setup, Tensors, Weights, moments
from raytrain.models.shard import TARGET, Shard

PENALTIES = (1.0, 2.0, 3.5, 6.0, 10.0, 20.0, 50.0)
_USUAL_PENALTY = 6.0
_TRIAL_EPOCHS, _FINALISTS, _NEGLIGIBLE = 3, 8, 1e-7


class BiasConfig(ModelConfig):
    epochs: PositiveInt = 10
    user_penalty: PositiveFloat | None = None  # None: weighed on the validation rows.
    item_penalty: PositiveFloat | None = None
    user_biases: bool = True


class Bias(Model[BiasConfig]):
    """Every candidate, such as a pair of penalties, is a column of the same two sparse products."""

    Config = BiasConfig

    def __init__(self, config: BiasConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        shard = self.shard
        for_users = (
            [config.user_penalty]
            if config.user_penalty
            else PENALTIES
            if config.user_biases
            else [1.0]
        )
        for_items = [config.item_penalty] if config.item_penalty else PENALTIES
        pooling = range(
            shard.catalogue.n_domains
        )  # Two domains may keep their own means, or share one.
        self.candidates = torch.tensor(
            [(u, i, p) for p in pooling for u in for_users for i in for_items], device=shard.device
        )
        self.own_means = moments(shard, self.group)[0]
        counts = self.group.sum(shard.by_domain.counts.clone())
        self.pooled_mean = self.own_means.dot(counts) / counts.sum()
        self.user_totals = shard.by_user.sum(
            torch.cat(
                [shard.rating[:, None], torch.eye(len(counts), device=shard.device)[shard.domain]],
                1,
            )
        )
        self.item_total, self.item_count = self.group.sum(
            torch.stack([shard.by_item.sum(shard.rating), shard.by_item.counts])
        )
        self._consider(self.candidates)
        self.choice = (-self.doubt).softmax(0).float()
        self.user_bias = self.choice.new_zeros(1).expand(shard.n_users, len(self.choice))
        self.item_bias = self.choice.new_zeros(shard.catalogue.n_items, len(self.choice))

    def _consider(self, candidates: Tensor) -> None:
        self.candidates, self.penalties = candidates, candidates[:, :2]
        self.doubt = ((self.penalties / _USUAL_PENALTY).log().square().sum(1) / 2).double()
        # Domains x candidates.
        self.means = torch.where(candidates[:, 2] > 0, self.pooled_mean, self.own_means[:, None])

    @classmethod
    def footprint(cls, config: BiasConfig) -> Footprint:
        row = 3 * 4 * len(PENALTIES) ** 2  # Now, next and best.
        return Footprint(review=30, user=row, item=row * 2)

    def epoch(self, number: int) -> dict[str, float]:
        shard, (user_penalty, item_penalty) = self.shard, self.penalties.T
        explained = self.group.sum(shard.matrix.T @ self.user_bias)
        explained.addcmul_(self.item_count[:, None], self.means[shard.catalogue.item_domain])
        self.item_bias = (self.item_total[:, None] - explained).div_(
            self.item_count[:, None] + item_penalty
        )
        if self.config.user_biases:
            unexplained = (shard.matrix @ -self.item_bias).addmm_(
                self.user_totals, pad(-self.means, (0, 0, 1, 0), value=1)
            )
            self.user_bias = unexplained.div_(shard.by_user.counts[:, None] + user_penalty)
        errors = self._validation_errors()
        if errors.any():
            # A few hundred rows can favour a silly candidate, so each counts by its posterior probability.
            likelihood = (
                self.group.count(len(self.valid), shard.device) / 2 * errors.clamp(min=1e-12).log()
            )
            odds = -likelihood - self.doubt
            self.choice = odds.softmax(0).float()
            if number == _TRIAL_EPOCHS:
                self._drop_hopeless(odds)
        return {}

    def _drop_hopeless(self, odds: Tensor) -> None:
        """On much data, validation soon rules out all but a few candidates."""
        count = max(int((self.choice > _NEGLIGIBLE).sum()), min(_FINALISTS, len(self.choice)))
        kept = odds.topk(count).indices.sort().values
        self._consider(self.candidates[kept])
        self.user_bias, self.item_bias, self.choice = (
            self.user_bias[:, kept],
            self.item_bias[:, kept],
            self.choice[kept],
        )

    def _validation_errors(self) -> Tensor:
        valid, errors = (
            self.valid,
            torch.zeros(len(self.penalties), dtype=torch.float64, device=self.shard.device),
        )
        item_part = self.means[TARGET] + self.item_bias
        for user, item, rating in zip(
            *(c.split(1 << 14) for c in (valid.user, valid.item, valid.rating)), strict=True
        ):
            scores = self.user_bias.index_select(0, user).add_(item_part.index_select(0, item))
            errors += scores.clamp_(*valid.catalogue.scale).sub_(rating[:, None]).square_().sum(0)
        return self.group.sum(errors)

    def state(self) -> Weights:
        shared = {"item_bias": self.item_bias, "choice": self.choice, "candidates": self.candidates}
        return Weights({"user_bias": self.user_bias}, shared)

    def restore(self, state: Weights) -> None:
        self._consider(
            state.shared.get("candidates", self.candidates)
        )  # A checkpoint of 0.1.0 has them all.
        self.user_bias, self.item_bias, self.choice = (
            state["user_bias"],
            state["item_bias"],
            state["choice"],
        )

    def export(self) -> Weights:
        shared = {
            "mean": (self.means @ self.choice)[self.shard.catalogue.item_domain],
            "domain_mean": self.own_means[TARGET],
            "item_bias": self.item_bias @ self.choice,
            "penalties": (self.choice @ self.penalties.log()).exp(),
        }
        return Weights({"user_bias": self.user_bias @ self.choice}, shared)

    @classmethod
    def score(cls, config: BiasConfig, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
        return weights["mean"][items] + weights["item_bias"][items] + weights["user_bias"][users]

    @classmethod
    def fold_in(cls, config: BiasConfig, weights: Weights, reviews: Shard) -> Tensors:
        errors = (
            reviews.rating
            - reviews.by_item(weights["mean"])
            - reviews.by_item(weights["item_bias"])
        )
        bias = reviews.by_user.sum(errors) / (reviews.by_user.counts + weights["penalties"][0])
        return {"user_bias": bias * config.user_biases}
