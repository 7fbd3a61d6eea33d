"""What the two rating encoders read."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from raytrain.models.common import profiles
from raytrain.models.aae_rs.config import AutoencoderConfig
from raytrain.models.base import Tensors, Weights, moments
from raytrain.models.common.batches import Batch
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.leaveout import fit_biases
from raytrain.data.shard import Shard
from raytrain.ops import Sparse, sent

_DAMPING = 5.0  # A rating vector is divided by the root of its length plus this.


@dataclass(frozen=True)
class Reading:
    """An encoder's input beside the rating vector: a row for each user, each item or each review."""

    scale: Tensor | None = None
    profile: Tensor | None = None
    own: Tensor | None = None  # The review's own entry of the vector, to be taken out.

    def pick(self, rows: Tensor) -> "Reading":
        return self._map(lambda tensor: tensor.index_select(0, rows))

    def to(self, device: torch.device) -> "Reading":
        return self._map(lambda tensor: sent(tensor, device))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Reading":
        return Reading(
            *(None if t is None else change(t) for t in (self.scale, self.profile, self.own))
        )


@dataclass(frozen=True)
class Step:
    batch: Batch
    user: Reading
    item: Reading
    target: Tensor  # What the head predicts.


def level(reviews: Shard) -> Tensor:
    """Ratings in (0, 1], where a sigmoid can reach them: stars / 5, and likewise for any other scale."""
    return 0.2 + 0.8 * (reviews.rating - reviews.catalogue.scale[0]) / reviews.catalogue.span


def _scale(config: AutoencoderConfig, count: Tensor) -> Tensor | None:
    return (count + _DAMPING).rsqrt()[:, None] if config.residuals else None


def _profile(config: AutoencoderConfig, described: Tensor, standard: Tensor) -> Tensor | None:
    used = slice(None if config.text else profiles.TEXT.start)
    return profiles.standardise(described, standard)[:, used] if config.profile_units else None


class Inputs:
    """The rating vectors as sparse matrices, and everything else that doesn't change in training."""

    def __init__(
        self, config: AutoencoderConfig, shard: Shard, group: ProcessGroup, batches: list[Batch]
    ) -> None:
        domain = shard.catalogue.item_domain
        counts = {"user": shard.by_user.counts, "item": group.sum(shard.by_item.counts.clone())}
        self.n_users, self.n_items = (
            int(group.total(counts["user"] > 0)),
            int((counts["item"] > 0).sum()),
        )
        self.shared: Tensors = {}
        summary = (
            profiles.Profiles.of(shard, group) if config.residuals or config.profile_units else None
        )
        if summary:
            self.shared |= summary.fitted

        if config.residuals:
            biases = fit_biases(shard, group)
            rating = biases.standardised(shard)
            # Taking a user's own bias out of their vector would leave entries that sum to nothing, from which the
            # one left out could be read back. So each vector is rid of the other side's biases only.
            entries = {
                "user": rating - biases.item_without.mean,
                "item": rating - biases.user_without.mean,
            }
            target = entries["user"] - biases.user_without.mean
            self.shared |= {
                "unit": biases.spread,
                "item_offset": biases.mean[domain] + biases.spread * biases.items.mean,
            }
        else:
            unit, mean = (
                torch.tensor(shard.catalogue.span / 4, device=shard.device),
                moments(shard, group)[0],
            )
            entries = dict.fromkeys(counts, level(shard))
            target = (shard.rating - shard.by_domain(mean)) / unit
            self.shared |= {"unit": unit, "item_offset": mean[domain]}
        self.user_offset = _user_offset(
            config, summary.users if summary else None, shard, self.shared
        )
        if config.leave_out:  # A review's copies would give its rating away.
            entries["user"] = entries["user"] * (shard.copy_of == 0)
        self.vectors: dict[str, Sparse] = {
            "user": shard.matrix.holding(entries["user"]),
            "item": shard.matrix.holding(entries["item"]).T,
        }

        self.whole: dict[str, Reading] = {}
        readings = {}
        for name, owner in (("user", shard.by_user), ("item", shard.by_item)):
            whole_profile = row_profile = None
            if summary and config.profile_units:
                side = summary.users if name == "user" else summary.items
                rows = side.describe(owner(side.sums).sub_(side.terms, alpha=int(config.leave_out)))
                self.shared[f"{name}_standard"] = standard = profiles.standardiser(rows, group)
                whole_profile, row_profile = (
                    _profile(config, p, standard) for p in (side.describe(side.sums), rows)
                )
            self.whole[name] = Reading(_scale(config, counts[name]), whole_profile)
            own = entries[name][:, None] if config.leave_out else None
            reading = Reading(
                _scale(config, owner(counts[name]) - int(config.leave_out)), row_profile, own
            )
            readings[name] = [reading.pick(batch.rows) for batch in batches]
        self.steps = [
            Step(batch, user, item, target[batch.rows])
            for batch, user, item in zip(batches, readings["user"], readings["item"], strict=True)
        ]


def _user_offset(
    config: AutoencoderConfig, side: profiles.Side | None, reviews: Shard, shared: Tensors
) -> Tensor:
    if side and config.residuals:
        return side.describe(side.sums)[:, profiles.BIAS] * shared["unit"]
    return torch.zeros(reviews.n_users, device=reviews.device)


def of_new_users(
    config: AutoencoderConfig, weights: Weights, reviews: Shard
) -> tuple[Sparse, Reading, Tensor]:
    """Their rating vectors, their reading and their offsets."""
    side = (
        profiles.of_new_users(reviews, weights)
        if config.residuals or config.profile_units
        else None
    )
    if config.residuals:
        entries = (reviews.rating - reviews.by_item(weights["item_offset"])) / weights["unit"]
    else:
        entries = level(reviews)
    profile = (
        _profile(config, side.describe(side.sums), weights["user_standard"])
        if side and config.profile_units
        else None
    )
    reading = Reading(_scale(config, reviews.by_user.counts), profile)
    return (
        reviews.matrix.holding(entries),
        reading,
        _user_offset(config, side, reviews, weights.shared),
    )
