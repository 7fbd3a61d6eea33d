"""Putting the inputs together, and blending the head with aae-RS."""

import torch
from torch import Tensor

from raytrain.models.common import profiles
from raytrain.models.aae_rs import AaeRs
from raytrain.models.aae_rs.config import AaeRsConfig
from raytrain.models.base import Footprint, Model, Setup, Tensors, Weights, predict
from raytrain.models.common.leaveout import Belief, regress
from raytrain.data.shard import ASPECTS, TARGET, WORDS, Shard
from raytrain.models.stack import neighbours, pairs
from raytrain.models.stack.config import StackConfig
from raytrain.models.stack.head import apply_head, fit_head

_BLEND_PENALTY = 20.0


def _network_config(config: StackConfig) -> AaeRsConfig:
    return AaeRsConfig(text=config.text)


def _without_text(config: StackConfig, described: Tensor) -> Tensor:
    return described if config.text else described[:, : profiles.TEXT.start]


def _user_inputs(
    config: StackConfig, side: profiles.Side, sums: Tensor, elsewhere: Tensor
) -> Tensor:
    """The profile, then what the other domain adds to the bias, whether it adds anything, and its share."""
    variance = Belief.of(sums, side.prior).variance
    across = torch.stack(
        [elsewhere[:, 1] * variance, (elsewhere[:, 2] > 0.5).float(), elsewhere[:, 0] * variance], 1
    )
    return torch.cat([_without_text(config, side.describe(sums)), across], 1)


def _gates(user: Tensor, item: Tensor) -> Tensor:
    gates = torch.broadcast_tensors(
        torch.ones_like(user[..., 0]), user[..., 0] * 1.5, item[..., 0] * 1.5, user[..., -1]
    )
    return torch.stack(gates, -1)


def _user_rows(config: StackConfig, side: profiles.Side, reviews: Shard) -> Tensors:
    warm = (reviews.user_counts()["target_reviews"] > 0).float()
    return {
        "user": _user_inputs(config, side, side.sums, side.auxiliary_sums(reviews)),
        "warm": warm,
    }


class Stack(Model[StackConfig]):
    Config = StackConfig
    lists = WORDS + ASPECTS

    def __init__(self, config: StackConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        key = (
            self.seed,
            config.model_dump_json(exclude={"epochs", "patience", "final_epochs", "blend"}),
        )
        self.fixed = self.shard.remember("stack", key, self._fit_head)
        self.network = AaeRs(_network_config(config), setup) if config.blend else None
        self.blend = torch.tensor(config.blend, device=self.shard.device)
        self.head_scores: Tensor | None = None

    @classmethod
    def footprint(cls, config: StackConfig) -> Footprint:
        row = 40 * config.neighbours + 1000
        return AaeRs.footprint(_network_config(config)) + Footprint(
            review=60, mention=10, user=row, item=row
        )

    def _fit_head(self) -> Weights:
        config, shard, group = self.config, self.shard, self.group
        summary = profiles.Profiles.of(shard, group)
        users, items, fitted, domain = (
            summary.users,
            summary.items,
            summary.fitted,
            shard.catalogue.item_domain,
        )
        in_auxiliary = users.auxiliary_sums(shard)

        # A target review by a user of both domains is shown twice: as it is, and as if the user were new here.
        crossed = (shard.domain == TARGET) & shard.by_user(in_auxiliary[:, 2] > 0)
        luck = pairs.luck_of(shard, config.folds, self.seed)
        warm = (luck * group.count(len(shard), shard.device) < config.head_rows).nonzero()[:, 0]
        cold = (crossed & (luck * group.total(crossed) < config.head_rows / 4)).nonzero()[:, 0]
        rows, as_cold = (
            torch.cat([warm, cold]),
            torch.arange(len(warm) + len(cold), device=shard.device) >= len(warm),
        )
        user, item, in_target = (
            shard.user[rows],
            shard.item[rows],
            (shard.domain[rows] == TARGET)[:, None],
        )
        elsewhere = torch.where(
            in_target, in_auxiliary[user], users.sums[user] - in_auxiliary[user]
        )
        sums = torch.where(as_cold[:, None], elsewhere, users.sums[user] - users.terms[rows])
        parts = [
            _user_inputs(config, users, sums, elsewhere),
            self._item_inputs(items, items.sums[item] - items.terms[rows], domain[item]),
        ]
        tables = Weights(
            _user_rows(config, users, shard),
            fitted
            | {
                "item": self._item_inputs(items, items.sums, domain),
                "offset": fitted["mean"][domain],
            },
        )
        del summary, users, items, sums, elsewhere

        target = (
            (shard.rating[rows] - fitted["mean"][domain[item]]) / fitted["spread"]
            - parts[0][:, 0]
            - parts[1][:, 0]
        )
        folds = pairs.Folds(config, shard, group, self.seed)
        of_pairs = folds.features((luck * config.folds).to(torch.uint8), rows, as_cold)
        head = fit_head(config, [*parts, of_pairs], _gates(*parts), target, group, self.seed)
        return tables | Weights(shared=head).under("head") | folds.fit().under("pairs")

    def _item_inputs(self, side: profiles.Side, sums: Tensor, domain: Tensor) -> Tensor:
        return torch.cat([_without_text(self.config, side.describe(sums)), domain[:, None]], 1)

    def epoch(self, number: int) -> dict[str, float]:
        if not self.network:
            return {}
        losses, valid = self.network.epoch(number), self.valid
        if self.group.count(len(valid), valid.device):
            pairs = valid.user, valid.item, valid.catalogue.scale
            if self.head_scores is None:
                self.head_scores = predict(
                    Stack, self.config.model_copy(update={"blend": 0}), self.fixed, *pairs
                )
            gap = (
                predict(AaeRs, self.network.config, self.network.export(), *pairs)
                - self.head_scores
            )
            inputs, spread = (gap * self.fixed["warm"][valid.user])[:, None], self.fixed["spread"]
            outputs = (valid.rating - self.head_scores) / spread
            self.blend = regress(
                inputs / spread, outputs, [self.config.blend], _BLEND_PENALTY, self.group
            )[0].clamp(0, 1)
        return losses

    def state(self) -> Weights:
        return (self.network.state().under("network") if self.network else Weights()) | Weights(
            shared={"blend": self.blend}
        )

    def restore(self, state: Weights) -> None:
        self.blend = state["blend"]
        if self.network:
            self.network.restore(state.part("network"))

    def export(self) -> Weights:
        network = self.network.export().under("network") if self.network else Weights()
        return self.fixed | network | Weights(shared={"blend": self.blend})

    @classmethod
    def score(cls, config: StackConfig, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
        user, item = weights["user"][users], weights["item"][items]
        parts = [user, item, pairs.pair_features(config, weights.part("pairs"), users, items)]
        standardised = (
            user[..., 0]
            + item[..., 0]
            + apply_head(weights.part("head").shared, parts, _gates(user, item))
        )
        score = weights["offset"][items] + weights["spread"] * standardised
        if not config.blend:
            return score
        network = AaeRs.score(_network_config(config), weights.part("network"), users, items)
        return torch.lerp(score, network, weights["blend"] * weights["warm"][users])

    @classmethod
    def fold_in(cls, config: StackConfig, weights: Weights, reviews: Shard) -> Tensors:
        of_pairs = weights.part("pairs")
        text = of_pairs.part("text").shared
        errors = (reviews.rating - reviews.by_item(weights["offset"])) / weights[
            "spread"
        ] - reviews.by_item(weights["bias"])
        rows = pairs.fold_in(
            config,
            of_pairs,
            reviews,
            errors,
            neighbours.text_sums(reviews, text)[0] if text else None,
        ).under("pairs")
        if config.blend:
            rows |= Weights(
                AaeRs.fold_in(_network_config(config), weights.part("network"), reviews)
            ).under("network")
        return rows.users | _user_rows(config, profiles.of_new_users(reviews, weights), reviews)
