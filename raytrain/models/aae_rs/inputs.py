"""What the two rating encoders read. None of it changes in training."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from raytrain.data.shard import Shard
from raytrain.io.weights import Weights
from raytrain.models.aae_rs.config import AutoencoderConfig
from raytrain.models.batches import Batch
from raytrain.models.common import profiles
from raytrain.models.common.leaveout import fit_biases
from raytrain.models.common.statistics import fit_scaler, item_counts, rating_moments, standardise
from raytrain.models.tables import Side
from raytrain.models.training_data import TrainingData
from raytrain.ops.sparse import Lookup, SparseMatrix, to_device

_DAMPING = 5.0  # With `residuals`, a rating vector is divided by the root of its length plus this.


@dataclass(frozen=True)
class SideInputs:
    """An encoder's inputs beside the rating vectors, for n users, items or reviews."""

    scale: Tensor | None = None  # (n, 1): the factor on the rating vector.
    profile: Tensor | None = None  # (n, features)
    own_entry: Tensor | None = None  # (n, 1): the review's own entry, to take out of the vector.

    def select(self, rows: Tensor) -> "SideInputs":
        """Return these rows."""
        return self._map(lambda tensor: tensor.index_select(0, rows))

    def to(self, device: torch.device) -> "SideInputs":
        """Return the inputs on `device`."""
        return self._map(lambda tensor: to_device(tensor, device))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "SideInputs":
        tensors = (self.scale, self.profile, self.own_entry)
        return SideInputs(*(None if tensor is None else change(tensor) for tensor in tensors))


@dataclass(frozen=True)
class EncoderInputs:
    """All that one encoder reads."""

    vectors: SparseMatrix  # The rating vectors: users x items, or items x users.
    n_rated: int  # The vectors that have an entry, on all workers.
    for_scoring: SideInputs  # A row for each vector.
    for_batches: list[SideInputs]  # For each batch, a row for each review.


def unit_ratings(reviews: Shard) -> Tensor:
    """Map ratings onto [0.2, 1], where a sigmoid can reach them. For 1-5 stars: stars / 5."""
    return 0.2 + 0.8 * (reviews.rating - reviews.info.scale[0]) / reviews.info.span


def profile_width(config: AutoencoderConfig) -> int:
    """Return the number of profile features that an encoder reads."""
    return _used_features(config, torch.empty(0, len(profiles.FEATURES))).shape[1]


class RatingInputs:
    """The inputs and the targets of both rating auto-encoders.

    Attributes:
        user: What the user encoder reads.
        item: What the item encoder reads.
        targets: For each batch, what the network should predict, in units of `constants["unit"]`.
        constants: What turns the network's output into a rating, and describes a new user.
    """

    def __init__(self, config: AutoencoderConfig, data: TrainingData, batches: list[Batch]) -> None:
        train = data.train
        self.constants = Weights()
        user_sums = item_sums = None
        if config.residuals or config.profile_units:
            both_sides = profiles.fit_profiles(train, data.group)
            self.constants = both_sides.fitted
            user_sums = both_sides.users
            item_sums = both_sides.items

        ratings = _residual_ratings(data) if config.residuals else _plain_ratings(data)
        user_offset = _user_offset(config, user_sums, train, ratings.unit)
        self.constants |= Weights(
            by_user={"user_offset": user_offset},
            by_item={"item_offset": ratings.item_offset},
            shared={"unit": ratings.unit},
        )
        self.targets = [ratings.target[batch.rows] for batch in batches]

        def encoder_inputs(
            side: Side, owner: Lookup, entries: Tensor, sums: profiles.ProfileSums | None
        ) -> EncoderInputs:
            vectors = train.matrix.with_values(entries)
            if side == "user":
                counts = owner.counts
                n_rated = int(data.group.sum_rows(counts > 0))
            else:
                vectors = vectors.T
                counts = item_counts(train, data.group)
                n_rated = int((counts > 0).sum())

            left_out = int(config.leave_out)
            vector_profile = review_profile = None
            if sums and config.profile_units:
                features = sums.features(owner.gather(sums.sums).sub_(sums.terms, alpha=left_out))
                scaler = fit_scaler(features, data.group)
                self.constants |= Weights(shared={f"{side}_standard": scaler})
                vector_profile = _used_features(config, standardise(sums.features(), scaler))
                review_profile = _used_features(config, standardise(features, scaler))

            for_scoring = SideInputs(_vector_scale(config, counts), vector_profile)
            for_reviews = SideInputs(
                _vector_scale(config, owner.gather(counts) - left_out),
                review_profile,
                entries[:, None] if config.leave_out else None,
            )
            for_batches = [for_reviews.select(batch.rows) for batch in batches]
            return EncoderInputs(vectors, n_rated, for_scoring, for_batches)

        user_entries = ratings.user_entries
        if config.leave_out:  # A review's copies would give its rating away.
            user_entries = user_entries * (train.copy_of == 0)
        self.user = encoder_inputs("user", train.by_user, user_entries, user_sums)
        self.item = encoder_inputs("item", train.by_item, ratings.item_entries, item_sums)


@dataclass(frozen=True)
class _Ratings:
    """The n training ratings as the network sees them."""

    user_entries: Tensor  # (n,): in the users' rating vectors.
    item_entries: Tensor  # (n,): in the items'.
    target: Tensor  # (n,): what the network predicts.
    unit: Tensor  # The rating that an output of 1 adds.
    item_offset: Tensor  # (items,): the rating that an output of 0 means, without the user's bias.


def _plain_ratings(data: TrainingData) -> _Ratings:
    """As in the paper. The network predicts the distance from the mean, in stars."""
    train = data.train
    mean, _ = rating_moments(train, data.group)
    star = torch.tensor(train.info.span / 4, device=train.device)
    entries = unit_ratings(train)
    target = (train.rating - train.by_domain.gather(mean)) / star
    return _Ratings(entries, entries, target, star, mean[train.catalogue.item_domain])


def _residual_ratings(data: TrainingData) -> _Ratings:
    """What leave-out biases miss.

    Taking a user's own bias out of their vector would leave entries that sum to nothing, from which
    the one left out could be read back. So each vector is rid of the other side's biases only.
    """
    train = data.train
    biases = fit_biases(train, data.group)
    rating = biases.standardised(train)
    user_entries = rating - biases.item_without.mean
    item_entries = rating - biases.user_without.mean
    target = user_entries - biases.user_without.mean
    item_offset = biases.mean[train.catalogue.item_domain] + biases.std * biases.items.mean
    return _Ratings(user_entries, item_entries, target, biases.std, item_offset)


def new_user_inputs(
    config: AutoencoderConfig, weights: Weights, reviews: Shard
) -> tuple[SparseMatrix, SideInputs, Tensor]:
    """Return the rating vectors, the side inputs and the offsets of the authors of `reviews`."""
    has_profiles = config.residuals or config.profile_units
    sums = profiles.new_user_sums(reviews, weights) if has_profiles else None
    if config.residuals:
        item_offset = reviews.by_item.gather(weights["item_offset"])
        entries = (reviews.rating - item_offset) / weights["unit"]
    else:
        entries = unit_ratings(reviews)
    profile = None
    if sums and config.profile_units:
        profile = _used_features(config, standardise(sums.features(), weights["user_standard"]))
    side_inputs = SideInputs(_vector_scale(config, reviews.by_user.counts), profile)
    offset = _user_offset(config, sums, reviews, weights["unit"])
    return reviews.matrix.with_values(entries), side_inputs, offset


def _vector_scale(config: AutoencoderConfig, entries: Tensor) -> Tensor | None:
    return (entries + _DAMPING).rsqrt()[:, None] if config.residuals else None


def _used_features(config: AutoencoderConfig, features: Tensor) -> Tensor:
    return features if config.text else profiles.without_text(features)


def _user_offset(
    config: AutoencoderConfig, sums: profiles.ProfileSums | None, reviews: Shard, unit: Tensor
) -> Tensor:
    if sums and config.residuals:
        return sums.features()[:, profiles.BIAS] * unit
    return torch.zeros(reviews.n_users, device=reviews.device)
