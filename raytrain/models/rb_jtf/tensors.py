"""The aspect rating tensor X and the concern degree tensor C, from a shard's mentions.

Both domains share one item axis and one aspect axis. An item's entries lie among the aspects of
its own domain.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from raytrain.data.shard import TARGET, Shard
from raytrain.models.rb_jtf.config import RbJtfConfig
from raytrain.ops.sparse import Lookup, SparseMatrix
from raytrain.ops.tensor import TensorPattern

_HALF_RELIABLE = 2.0  # The mentions behind an estimate that has half the full reliability.
_MOST_COUNTED = (1 << 24) - 1


@dataclass(frozen=True)
class SparseTensor:
    """A users x items x layers tensor. `values` is laid out as `pattern.matrix`: fibres x users."""

    pattern: TensorPattern
    values: SparseMatrix

    @classmethod
    def from_entries(cls, pattern: TensorPattern, values: Tensor) -> "SparseTensor":
        """Take `values` in the order in which the pattern was given its entries."""
        return cls(pattern, pattern.with_values(values))

    @cached_property
    def blocks(self) -> list[SparseMatrix]:
        """The values of each of `pattern.blocks`."""
        fibres = [block.fibres for block in self.pattern.blocks]
        return [self.values.rows(each.start, each.stop) for each in fibres]

    @cached_property
    def entries(self) -> tuple[Lookup, Lookup, Tensor]:
        """Each entry's user and item, and (layers, entries): its value, in its own layer's row."""
        n_users, n_items, n_layers = self.pattern.shape
        fibre = torch.repeat_interleave(self.values.pattern.row_lengths)
        layers = torch.arange(n_layers, device=fibre.device)
        in_layer = self.pattern.layer.index[fibre] == layers[:, None]
        user = Lookup(self.values.pattern.columns, n_users)
        item = Lookup(self.pattern.item.index[fibre], n_items)
        return user, item, self.values.values_or_ones * in_layer


@dataclass(frozen=True)
class Observations:
    """A tensor's weighted squared error, as `squares - 2 * <linear, model> + <quadratic, model^2>`.

    In C, the unmentioned aspects of a reviewed pair are zeros. They add nothing to `linear`. So
    `quadratic` has one entry for each review, whose layer stands for all of a domain's aspects.

    Attributes:
        linear: Each entry's weight times its value.
        quadratic: Each entry's weight.
        layer_aspects: (layers of `quadratic`, aspects): which aspects each layer stands for. None
            if the layers are the aspects.
        squares: The sum of weight times value squared.
        total_weight: The sum of the weights, those of the zeros included.
    """

    linear: SparseTensor
    quadratic: SparseTensor
    layer_aspects: Tensor | None
    squares: Tensor
    total_weight: Tensor

    @classmethod
    def from_entries(
        cls, pattern: TensorPattern, values: Tensor, weights: Tensor
    ) -> "Observations":
        """Observe the stored entries of a tensor, and nothing else."""
        return cls(
            linear=SparseTensor.from_entries(pattern, weights * values),
            quadratic=SparseTensor.from_entries(pattern, weights),
            layer_aspects=None,
            squares=(weights * values**2).sum(dtype=torch.float64),
            total_weight=weights.sum(dtype=torch.float64),
        )


@dataclass(frozen=True)
class AspectEntries:
    """One entry for each aspect that a review mentions."""

    review: Tensor
    aspect: Tensor
    count: Tensor
    sentiment: Tensor

    @classmethod
    def from_reviews(cls, reviews: Shard) -> "AspectEntries":
        """Flatten a shard's three list columns."""
        offsets, aspect = reviews.list_column("aspects")
        _, count = reviews.list_column("mentions")
        _, sentiment = reviews.list_column("sentiments")
        return cls(torch.repeat_interleave(offsets.diff().int()), aspect, count, sentiment)


def observe(
    config: RbJtfConfig, reviews: Shard, item_offset: Tensor, std: Tensor
) -> dict[str, Observations]:
    """Build X and C, as "rating" and "concern". X is in units of `std` from `item_offset`."""
    mentions = AspectEntries.from_reviews(reviews)
    stars = (reviews.rating - reviews.by_item.gather(item_offset)) / std
    half_scale = reviews.info.span / 2 / std
    return {
        "rating": _aspect_ratings(config, reviews, mentions, stars, half_scale),
        "concern": _concern_degrees(config, reviews, mentions),
    }


def _domain_weights(config: RbJtfConfig, reviews: Shard) -> Tensor:
    return torch.where(reviews.domain == TARGET, 1.0, config.domain_weight)


def _aspect_ratings(
    config: RbJtfConfig, reviews: Shard, mentions: AspectEntries, stars: Tensor, half_scale: Tensor
) -> Observations:
    """Build X.

    A mention's rating is the review's stars, moved by how its sentiment differs from the review's
    mean. After the mined aspects comes one more for each domain, "overall", rated by the stars.
    """
    info = reviews.info
    by_review = Lookup(mentions.review, len(reviews))
    mean_sentiment = by_review.sum(mentions.sentiment) / by_review.counts.clamp(min=1)
    shift = mentions.sentiment - by_review.gather(mean_sentiment)
    shift *= config.sentiment_weight * half_scale

    parts = []  # Each is (review, aspect, shift from the stars, weight).
    if config.aspect_weight:
        weight = torch.full_like(shift, config.aspect_weight)
        parts.append((mentions.review, mentions.aspect, shift, weight))
    if config.aspect_weight and config.mitigation:
        review, aspect, estimate, reliability = _mitigate(config, reviews, mentions, shift)
        parts.append((review, aspect, estimate, reliability * config.aspect_weight))
    if config.overall_share:
        review = torch.arange(len(reviews), dtype=torch.int32, device=reviews.device)
        overall = info.n_aspects + reviews.domain
        parts.append((review, overall, torch.zeros_like(stars), torch.ones_like(stars)))
    review, aspect, shift, weight = (torch.cat(column) for column in zip(*parts, strict=True))
    del parts

    if config.overall_share:  # All of a review's entries repeat its stars: one observation.
        weight = weight / torch.zeros_like(stars).index_add_(0, review, weight)[review]
    weight = weight * _domain_weights(config, reviews)[review]
    shape = (reviews.n_users, reviews.n_items, info.n_aspects + info.n_domains)
    pattern = TensorPattern(reviews.user[review], reviews.item[review], aspect, shape)
    return Observations.from_entries(pattern, stars[review] + shift, weight)


def _mitigate(
    config: RbJtfConfig, reviews: Shard, mentions: AspectEntries, shift: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sparsity mitigation: a user's usual shift on a favourite aspect fills in where it is unsaid.

    A *writer* is a user in one domain, and a *habit* is a writer and an aspect that they mention.
    Returns the new entries' review, aspect, shift and reliability.
    """
    n_aspects = max(reviews.info.n_aspects, 1)
    n_writers = reviews.n_users * reviews.info.n_domains
    writer = reviews.user.long() * reviews.info.n_domains + reviews.domain
    habit_keys = writer[mentions.review] * n_aspects + mentions.aspect
    habit_keys, habit_of_mention = habit_keys.unique(return_inverse=True)
    by_habit = Lookup(habit_of_mention.int(), len(habit_keys))
    count = by_habit.counts
    habit_writer = habit_keys // n_aspects
    habit_aspect = (habit_keys % n_aspects).int()

    # Rank each writer's habits, the most frequent first. The first few are the favourites.
    sort_key = habit_writer * (_MOST_COUNTED + 1) - count.long().clamp(max=_MOST_COUNTED)
    order = sort_key.argsort(stable=True)
    first_of_writer = torch.searchsorted(habit_writer, habit_writer)
    rank = torch.empty_like(order)
    rank[order] = torch.arange(len(order), device=order.device) - first_of_writer
    is_favourite = rank < config.mitigation
    chosen = is_favourite.nonzero()[:, 0]
    shape = (n_writers, config.mitigation)
    favourites = torch.full(shape, -1, dtype=torch.int32, device=reviews.device)
    favourites[habit_writer[chosen], rank[chosen]] = chosen.int()

    # Each review lacks its writer's favourites, except for those that it mentions.
    lacking = favourites[writer]
    is_said = is_favourite[habit_of_mention]
    lacking[mentions.review[is_said], rank[habit_of_mention[is_said]]] = -1
    review = (lacking >= 0).nonzero()[:, 0].int()
    habit = lacking[lacking >= 0]

    estimate = by_habit.sum(shift) / (count + _HALF_RELIABLE)
    reliability = config.reliability * count / (count + _HALF_RELIABLE)
    return review, habit_aspect[habit], estimate[habit], reliability[habit]


def _concern_degrees(config: RbJtfConfig, reviews: Shard, mentions: AspectEntries) -> Observations:
    """Build C: log2(1 + mentions), for every aspect of a reviewed pair's domain."""
    info = reviews.info
    pairs = (reviews.n_users, reviews.n_items)
    user = reviews.user[mentions.review]
    item = reviews.item[mentions.review]
    mentioned = TensorPattern(user, item, mentions.aspect, (*pairs, info.n_aspects))
    reviewed = TensorPattern(reviews.user, reviews.item, reviews.domain, (*pairs, info.n_domains))
    domains = torch.arange(info.n_domains, device=reviews.device)
    domain_aspects = (reviews.catalogue.aspect_domain == domains[:, None]).float()

    weight = _domain_weights(config, reviews)
    degree = (1.0 + mentions.count).log2()
    weighted_degree = weight[mentions.review] * degree
    return Observations(
        linear=SparseTensor.from_entries(mentioned, weighted_degree),
        quadratic=SparseTensor.from_entries(reviewed, weight),
        layer_aspects=domain_aspects,
        squares=(weighted_degree * degree).sum(dtype=torch.float64),
        total_weight=(weight * domain_aspects.sum(1)[reviews.domain]).sum(dtype=torch.float64),
    )
