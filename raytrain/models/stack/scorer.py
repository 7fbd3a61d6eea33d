"""Scoring with the head, blended with aae-RS."""

import torch
from torch import Tensor

from raytrain.data.shard import Shard
from raytrain.io.weights import Tensors, Weights
from raytrain.models.aae_rs.scorer import AutoencoderScorer
from raytrain.models.common import profiles
from raytrain.models.scorer import Scorer
from raytrain.models.stack.config import StackConfig
from raytrain.models.stack.features import user_tables
from raytrain.models.stack.head import apply_head
from raytrain.models.stack.pairs import PairFeatures
from raytrain.models.stack.text_vectors import text_sums


class StackScorer(Scorer[StackConfig]):
    """Adds the head's output to the two biases, and blends in aae-RS if the weights include one."""

    def __init__(self, config: StackConfig, weights: Weights) -> None:
        super().__init__(config, weights)
        self.head = weights.subset("head")
        self.pair_features = PairFeatures(config, weights.subset("pairs"))
        network = weights.subset("network")
        self.network = AutoencoderScorer(config.network_config, network) if network else None

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        """Return ratings."""
        weights = self.weights
        user = weights["user"][users]
        item = weights["item"][items]
        residual = apply_head(self.head, (user, item, self.pair_features(users, items)))
        standardised = user[..., 0] + item[..., 0] + residual
        rating = weights["offset"][items] + weights["spread"] * standardised
        if self.network is None:
            return rating
        share = weights["blend"] * weights["warm"][users]
        return torch.lerp(rating, self.network.score(users, items), share)

    def fold_in(self, reviews: Shard) -> Tensors:
        """Compute the new users' profiles, neighbours, members' rows and codes."""
        weights = self.weights
        rating = (reviews.rating - reviews.by_item.gather(weights["offset"])) / weights["spread"]
        errors = rating - reviews.by_item.gather(weights["bias"])
        lsa = weights.subset("pairs/text").shared
        text_sum = text_sums(reviews, lsa)[0] if lsa else None
        rows = self.pair_features.fold_in(reviews, errors, text_sum).weights.with_prefix("pairs")
        if self.network is not None:
            rows |= Weights(self.network.fold_in(reviews)).with_prefix("network")
        sums = profiles.new_user_sums(reviews, weights)
        return rows.by_user | user_tables(self.config, sums, reviews)
