"""Fitting the head, and blending it with aae-RS."""

import torch
from torch import Tensor, nn

from raytrain.data.shard import ASPECTS, TARGET, WORDS, DataInfo
from raytrain.io.weights import Weights
from raytrain.models.aae_rs import AaeRs
from raytrain.models.aae_rs.scorer import AutoencoderScorer
from raytrain.models.base import Footprint, Model
from raytrain.models.building import build_model
from raytrain.models.common import profiles
from raytrain.models.common.statistics import ridge
from raytrain.models.stack.config import StackConfig
from raytrain.models.stack.features import item_features, user_features, user_tables
from raytrain.models.stack.head import fit_head
from raytrain.models.stack.pairs import CrossFitter, fold_hash
from raytrain.models.stack.scorer import StackScorer
from raytrain.models.training_data import TrainingData

_BLEND_PENALTY = 20.0
_NOT_OF_THE_HEAD = {"epochs", "patience", "final_epochs", "blend"}


class Stack(Model[StackConfig]):
    """A head that is solved once, in `setup`, and an aae-RS that trains by epochs.

    Attributes:
        head_weights: The head, and all that its features are computed from.
        blend: aae-RS's share of a prediction for a user with target reviews.
    """

    Config = StackConfig
    columns = WORDS + ASPECTS
    scorer_class = StackScorer

    def __init__(self, config: StackConfig, info: DataInfo) -> None:
        super().__init__(config, info)
        self.blend: Tensor = nn.Buffer(torch.tensor(config.blend))
        self._head_on_valid: Tensor | None = None

    def setup(self, data: TrainingData) -> None:
        """Fit the head, and build aae-RS."""
        config = self.config
        key = (data.seed, config.model_dump_json(exclude=_NOT_OF_THE_HEAD))
        self.head_weights = data.train.cached("stack", key, lambda: _fit(config, data))
        self.network = build_model(AaeRs, config.network_config, data) if config.blend else None

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """Train aae-RS for an epoch, and set its share on the validation rows."""
        if self.network is None:
            return {}
        losses = self.network.train_epoch(epoch)
        if self.data.has_valid_rows():
            self.blend = self._fit_blend(self.network)
        return losses

    def _fit_blend(self, network: AaeRs) -> Tensor:
        valid = self.data.valid
        pairs = (valid.user, valid.item, self.info.scale)
        if self._head_on_valid is None:
            self._head_on_valid = StackScorer(self.config, self.head_weights).predict_ratings(
                *pairs
            )
        of_network = AutoencoderScorer(network.config, network.export()).predict_ratings(*pairs)

        std = self.head_weights["spread"]
        gap = (of_network - self._head_on_valid) * self.head_weights["warm"][valid.user]
        missed = (valid.rating - self._head_on_valid) / std
        prior = [self.config.blend]
        (share,) = ridge(gap[:, None] / std, missed, prior, _BLEND_PENALTY, self.data.group)
        return share.clamp(0, 1)

    def export(self) -> Weights:
        """Return the head's weights and aae-RS's."""
        weights = self.head_weights | Weights(shared={"blend": self.blend})
        if self.network is not None:
            weights |= self.network.export().with_prefix("network")
        return weights

    @classmethod
    def footprint(cls, config: StackConfig) -> Footprint:
        """Add the neighbours' vectors and the members to aae-RS."""
        row = 40 * config.neighbours + 1000
        own = Footprint(review=60, mention=10, user=row, item=row)
        return AaeRs.footprint(config.network_config) + own


def _fit(config: StackConfig, data: TrainingData) -> Weights:
    """Fit the head to a sample of the reviews, each with features that leave it out."""
    train = data.train
    group = data.group
    both_sides = profiles.fit_profiles(train, group)
    users = both_sides.users
    items = both_sides.items
    fitted = both_sides.fitted
    item_domain = train.catalogue.item_domain
    auxiliary_sums = users.auxiliary_sums(train)

    # A target review by a user of both domains is shown twice: as it is, and as a cold user's.
    is_shared = train.by_user.gather(auxiliary_sums[:, profiles.COUNT] > 0)
    could_be_cold = (train.domain == TARGET) & is_shared
    hashes = fold_hash(train, config.folds, data.seed)
    is_warm_row = hashes * group.sum_int(len(train), train.device) < config.head_rows
    is_cold_row = could_be_cold & (hashes * group.sum_rows(could_be_cold) < config.head_rows / 4)
    warm_rows = is_warm_row.nonzero()[:, 0]
    rows = torch.cat([warm_rows, is_cold_row.nonzero()[:, 0]])
    as_cold = torch.arange(len(rows), device=train.device) >= len(warm_rows)

    user = train.user[rows]
    item = train.item[rows]
    in_target = (train.domain[rows] == TARGET)[:, None]
    other_domain = torch.where(
        in_target, auxiliary_sums[user], users.sums[user] - auxiliary_sums[user]
    )
    user_sums = torch.where(as_cold[:, None], other_domain, users.sums[user] - users.terms[rows])
    of_users = user_features(config, users, user_sums, other_domain)
    of_items = item_features(config, items, items.sums[item] - items.terms[rows], item_domain[item])
    offset = fitted["mean"][item_domain]
    tables = fitted | Weights(
        by_user=user_tables(config, users, train),
        by_item={"item": item_features(config, items, items.sums, item_domain), "offset": offset},
    )
    del both_sides, users, items, user_sums, other_domain  # Before the folds' fits need the room.

    rating = (train.rating[rows] - offset[item]) / fitted["spread"]
    target = rating - of_users[:, profiles.BIAS] - of_items[:, profiles.BIAS]
    cross_fitter = CrossFitter(config, data)
    fold = (hashes * config.folds).to(torch.uint8)
    of_pairs = cross_fitter.out_of_fold_features(fold, rows, as_cold)
    head = fit_head(config, (of_users, of_items, of_pairs), target, group, data.seed)
    pair_weights = cross_fitter.fit().weights
    return tables | Weights(shared=head).with_prefix("head") | pair_weights.with_prefix("pairs")
