"""The head's features that depend on both the user and the item. In training, out of fold."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from raytrain.data.shard import TARGET, Shard
from raytrain.io.weights import Weights
from raytrain.models.base import Model
from raytrain.models.baselines.mf import Cmf
from raytrain.models.building import build_model
from raytrain.models.common.leaveout import fit_biases
from raytrain.models.rb_jtf import RbJtf
from raytrain.models.stack import neighbours
from raytrain.models.stack.config import StackConfig
from raytrain.models.stack.text_vectors import fit_lsa, text_sums
from raytrain.models.training_data import TrainingData
from raytrain.ops.keys import draw, mix, uniform

_MEMBERS: dict[str, type[Model[Any]]] = {"cmf": Cmf, "rb-jtf": RbJtf}
_BLOCK = 1 << 14


class PairFeatures:
    """The neighbours' features and the members' predictions, from one fit's weights."""

    def __init__(self, config: StackConfig, weights: Weights) -> None:
        self.config = config
        self.weights = weights
        self.neighbours = weights.subset("neighbours")
        self.members = []
        for name in config.members:
            member = _MEMBERS[name]
            assert member.scorer_class is not None
            self.members.append((name, member.scorer_class(member.Config(), weights.subset(name))))

    def __call__(self, users: Tensor, items: Tensor) -> Tensor:
        """Return (..., features) for pairs or for a grid."""
        features = neighbours.neighbour_features(self.neighbours, users, items)
        nobody = torch.full_like(users, -1)
        nothing = torch.full_like(items, -1)
        for _, member in self.members:
            # What is left of a prediction without the parts that biases could give.
            interaction = member.score(users, items) - member.score(nobody, items)
            interaction = interaction - member.score(users, nothing) + member.score(nobody, nothing)
            features.append(interaction / member.weights["spread"])
        if not features:
            shape = torch.broadcast_shapes(users.shape, items.shape)
            return torch.zeros(*shape, 0, device=users.device)
        return torch.stack(features, -1)

    def fold_in(self, reviews: Shard, errors: Tensor, text_sum: Tensor | None) -> "PairFeatures":
        """Return the same features for users who are described by `reviews` alone."""
        users = Weights()
        if self.config.neighbours:
            items = self.neighbours.subset("item")
            tables = neighbours.user_tables(reviews, errors, text_sum, items)
            users |= Weights(tables).with_prefix("neighbours/user")
        for name, member in self.members:
            users |= Weights(member.fold_in(reviews) or {}).with_prefix(name)
        return PairFeatures(self.config, self.weights | users)


def fold_hash(reviews: Shard, folds: int, seed: int) -> Tensor:
    """Return a number in [0, 1) for each review. Its fold is the whole part of `folds` times that.

    So a sample of the lowest numbers lies in few folds, and the others need no fit. The copies of
    a review share a number.
    """
    user_keys = reviews.user_keys[reviews.user.cpu().numpy()]
    copy_of = reviews.copy_of.cpu().numpy().astype(np.uint64)
    keys = np.where(copy_of > 0, mix(user_keys, copy_of), reviews.keys)
    fold = draw(keys, seed, "fold") % np.uint64(folds)
    within_fold = uniform(keys, seed, "head") * (1 - 1e-9)
    return torch.from_numpy((fold + within_fold) / folds).to(reviews.device)


class CrossFitter:
    """Fits PairFeatures to the training reviews, with or without a fold."""

    def __init__(self, config: StackConfig, data: TrainingData) -> None:
        self.config = config
        self.data = data
        train = data.train
        biases = fit_biases(train, data.group)
        rating = biases.standardised(train)
        self.errors = (rating - biases.item_without.mean, rating - biases.user_without.mean)
        reads_text = config.text and config.neighbours and train.info.n_words
        self.lsa = fit_lsa(train, config.neighbours, data.group, data.seed) if reads_text else {}
        self.text = text_sums(train, self.lsa) if self.lsa else None

    def fit(self, held_out: Tensor | None = None) -> PairFeatures:
        """Fit to all reviews but those that the mask `held_out` marks."""
        config = self.config
        data = self.data
        reviews = data.train
        errors = self.errors
        text = self.text
        if held_out is not None:
            reviews = reviews.select(~held_out)
            errors = (errors[0][~held_out], errors[1][~held_out])
            if text is not None:
                by_user, by_item = text_sums(data.train.select(held_out), self.lsa)
                text = (text[0] - by_user, text[1] - by_item)

        weights = Weights(shared=self.lsa).with_prefix("text")
        if config.neighbours:
            fitted = neighbours.fit_neighbours(
                reviews, errors, text, config.neighbours, data.group, data.seed
            )
            weights |= fitted.with_prefix("neighbours")
        member_data = TrainingData(reviews, reviews.select(np.arange(0)), data.group, data.seed)
        for name in config.members:
            member = build_model(_MEMBERS[name], _MEMBERS[name].Config(), member_data)
            for epoch in range(1, config.member_epochs + 1):
                member.train_epoch(epoch)
            weights |= member.export().with_prefix(name)
        return PairFeatures(config, weights)

    def out_of_fold_features(self, fold: Tensor, rows: Tensor, as_cold: Tensor) -> Tensor:
        """Return (len(rows), features), each review's from a fit without its fold.

        Args:
            fold: The fold of every training review.
            rows: The reviews that are wanted.
            as_cold: For each of those, whether the user's other target reviews are left out too.
        """
        train = self.data.train
        is_auxiliary = train.domain != TARGET
        auxiliary = train.select(is_auxiliary)
        auxiliary_text = text_sums(auxiliary, self.lsa)[0] if self.lsa and as_cold.any() else None
        indices = []
        features = []

        def compute(pair_features: PairFeatures, wanted: Tensor) -> None:
            for block in wanted.nonzero()[:, 0].split(_BLOCK):
                indices.append(block)
                features.append(pair_features(train.user[rows[block]], train.item[rows[block]]))

        for number in range(self.config.folds):
            in_fold = fold[rows] == number
            if number > 0 and not self.data.group.sum_rows(in_fold):
                continue
            fitted = self.fit(held_out=fold == number)
            compute(fitted, in_fold & ~as_cold)
            if (in_fold & as_cold).any():
                errors = self.errors[0][is_auxiliary]
                compute(fitted.fold_in(auxiliary, errors, auxiliary_text), in_fold & as_cold)
            del fitted
        by_fold = torch.cat(features)
        return torch.empty_like(by_fold).index_copy_(0, torch.cat(indices), by_fold)
