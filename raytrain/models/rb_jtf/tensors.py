"""The aspect rating tensor X and the concern degree tensor C, from a shard's mentions.

Both domains share one item axis and one aspect axis: an item's entries lie among its own domain's aspects.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from raytrain.models.rb_jtf.config import RbJtfConfig
from raytrain.data.shard import TARGET, Shard
from raytrain.ops import Lookup, Sparse
from raytrain.ops.tensor import Cube

_HALF_RELIABLE = 2.0  # Mentions behind an estimate that has half the full reliability.


@dataclass(frozen=True)
class Term:
    """Values on a cube."""

    cube: Cube
    values: Sparse

    @cached_property
    def blocks(self) -> list[Sparse]:
        return [
            self.values.rows(block.fibres.start, block.fibres.stop) for block in self.cube.blocks
        ]

    @cached_property
    def entries(self) -> tuple[Lookup, Lookup, Tensor]:
        """Each entry's user and item, and its value as a row for each layer, which is 0 outside the entry's own."""
        cube, pattern = self.cube, self.values.pattern
        fibre = torch.repeat_interleave(pattern.offsets.diff())
        in_layer = (
            cube.layer.index[fibre] == torch.arange(cube.shape[2], device=fibre.device)[:, None]
        )
        return (
            Lookup(pattern.columns, cube.shape[0]),
            Lookup(cube.item.index[fibre], cube.shape[1]),
            self.values.stored * in_layer,
        )


@dataclass(frozen=True)
class Observed:
    """A weighted squared error, as `squares - 2 * <linear, model> + <quadratic, model^2>`.

    In C, the unmentioned aspects of a reviewed pair are zeros. They add nothing to `linear`, and `quadratic` has
    one entry a review, whose layer stands for all of a domain's aspects: `members` says which those are.
    """

    linear: Term
    quadratic: Term
    members: Tensor | None  # Layers of `quadratic` x aspects. None: the layers are the aspects.
    squares: Tensor
    weight: Tensor  # Of all entries together.

    @classmethod
    def of(cls, cube: Cube, values: Tensor, weights: Tensor) -> "Observed":
        linear, quadratic = (
            Term(cube, cube.holding(weights * values)),
            Term(cube, cube.holding(weights)),
        )
        return cls(
            linear,
            quadratic,
            None,
            (weights * values**2).sum(dtype=torch.float64),
            weights.sum(dtype=torch.float64),
        )


@dataclass(frozen=True)
class Mentions:
    review: Tensor
    aspect: Tensor
    count: Tensor
    sentiment: Tensor

    @classmethod
    def of(cls, shard: Shard) -> "Mentions":
        offsets, aspect = shard.ragged("aspects")
        review = torch.repeat_interleave(offsets.diff().int())
        return cls(review, aspect, shard.ragged("mentions")[1], shard.ragged("sentiments")[1])


def _domain_weights(config: RbJtfConfig, shard: Shard) -> Tensor:
    return torch.where(shard.domain == TARGET, 1.0, config.domain_weight)


def aspect_ratings(
    config: RbJtfConfig, shard: Shard, mentions: Mentions, stars: Tensor, half_scale: Tensor
) -> Observed:
    """X. `stars` are the ratings less their mean, and `half_scale` is half the scale in the same unit.

    A mention's rating is the review's stars, moved by how its sentiment differs from the review's other mentions.
    After the mined aspects comes one more for each domain, "overall", whose rating is the stars.
    """
    n_aspects, by_review = len(shard.catalogue.aspect_domain), Lookup(mentions.review, len(shard))
    usual = by_review.sum(mentions.sentiment) / by_review.counts.clamp(min=1)
    shift = (mentions.sentiment - by_review(usual)) * (config.sentiment_weight * half_scale)
    parts = []  # review, aspect, shift from the stars, weight
    if config.aspect_weight:
        parts.append(
            (mentions.review, mentions.aspect, shift, torch.full_like(shift, config.aspect_weight))
        )
    if config.aspect_weight and config.mitigation:
        review, aspect, estimate, reliability = _estimates(config, shard, mentions, shift)
        parts.append((review, aspect, estimate, reliability * config.aspect_weight))
    if config.overall_share:
        every = torch.arange(len(shard), dtype=torch.int32, device=shard.device)
        parts.append(
            (every, n_aspects + shard.domain, torch.zeros_like(stars), torch.ones_like(stars))
        )
    review, aspect, shift, weight = (torch.cat(column) for column in zip(*parts, strict=True))
    if (
        config.overall_share
    ):  # Every entry repeats the review's stars, which are one observation all the same.
        weight = weight / torch.zeros_like(stars).index_add_(0, review, weight)[review]
    shape = shard.n_users, shard.catalogue.n_items, n_aspects + shard.catalogue.n_domains
    cube = Cube(shard.user[review], shard.item[review], aspect, shape)
    return Observed.of(cube, stars[review] + shift, weight * _domain_weights(config, shard)[review])


def _estimates(
    config: RbJtfConfig, shard: Shard, mentions: Mentions, shift: Tensor
) -> tuple[Tensor, ...]:
    """Sparsity mitigation. A user's usual shift on a favourite aspect stands in where a review is silent on it."""
    n_aspects, n_domains = len(shard.catalogue.aspect_domain), shard.catalogue.n_domains
    writer = shard.user.long() * n_domains + shard.domain
    habits, habit = (writer[mentions.review] * n_aspects + mentions.aspect).unique(
        return_inverse=True
    )
    by_habit = Lookup(habit.int(), len(habits))
    count, owner = by_habit.counts, habits // max(n_aspects, 1)
    order = (owner * (1 << 24) - count.long().clamp(max=(1 << 24) - 1)).argsort(stable=True)
    place = torch.empty_like(order)  # Among the writer's habits, the most frequent first.
    place[order] = torch.arange(len(order), device=order.device) - torch.searchsorted(owner, owner)
    chosen = (place < config.mitigation).nonzero()[:, 0]
    favourites = torch.full(
        (shard.n_users * n_domains, config.mitigation), -1, dtype=torch.int32, device=shard.device
    )
    favourites[owner[chosen], place[chosen]] = chosen.int()

    wanted = favourites[writer]
    said = place[habit] < config.mitigation
    wanted[mentions.review[said], place[habit[said]]] = -1
    review = (wanted >= 0).nonzero()[:, 0].int()
    habit = wanted[wanted >= 0]
    estimate = by_habit.sum(shift) / (count + _HALF_RELIABLE)
    reliability = config.reliability * count / (count + _HALF_RELIABLE)
    return review, (habits % max(n_aspects, 1)).int()[habit], estimate[habit], reliability[habit]


def concern_degrees(config: RbJtfConfig, shard: Shard, mentions: Mentions) -> Observed:
    """C: log2(1 + mentions), for every aspect of a reviewed pair's domain."""
    catalogue, weights = shard.catalogue, _domain_weights(config, shard)
    users_and_items, degree = (shard.n_users, catalogue.n_items), (1.0 + mentions.count).log2()
    stored = Cube(
        shard.user[mentions.review],
        shard.item[mentions.review],
        mentions.aspect,
        (*users_and_items, len(catalogue.aspect_domain)),
    )
    reviewed = Cube(shard.user, shard.item, shard.domain, (*users_and_items, catalogue.n_domains))
    members = (
        catalogue.aspect_domain == torch.arange(catalogue.n_domains, device=shard.device)[:, None]
    ).float()
    weighted = weights[mentions.review] * degree
    return Observed(
        Term(stored, stored.holding(weighted)),
        Term(reviewed, reviewed.holding(weights)),
        members,
        (weighted * degree).sum(dtype=torch.float64),
        (weights * members.sum(1)[shard.domain]).sum(dtype=torch.float64),
    )
