"""The head's inputs that depend on both the user and the item. In training they are computed out of fold."""

import numpy as np
import torch
from torch import Tensor

from raytrain.data.keys import draw, mix, uniform
from raytrain.models.base import Setup, Tensors, Weights
from raytrain.distributed.group import ProcessGroup
from raytrain.models.common.leaveout import fit_biases
from raytrain.models.registry import configure, model_class
from raytrain.data.shard import TARGET, Shard
from raytrain.models.stack import neighbours
from raytrain.models.stack.config import StackConfig


def pair_features(config: StackConfig, weights: Weights, users: Tensor, items: Tensor) -> Tensor:
    features = neighbours.neighbour_features(weights.part("neighbours"), users, items)
    for name in config.members:
        model, settings, own = model_class(name), _SETTINGS[name], weights.part(name)
        nobody, nothing = torch.full_like(users, -1), torch.full_like(items, -1)
        both, user, item, neither = (
            model.score(settings, own, u, i) for i in (items, nothing) for u in (users, nobody)
        )
        features.append(
            (both - user - item + neither) / own["spread"]
        )  # What biases alone can't say.
    shape = torch.broadcast_shapes(users.shape, items.shape)
    return torch.stack(features, -1) if features else torch.zeros(*shape, 0, device=users.device)


def fold_in(
    config: StackConfig, weights: Weights, reviews: Shard, errors: Tensor, text_sum: Tensor | None
) -> Weights:
    """`weights` with the users described by `reviews` alone."""
    users = Weights()
    if config.neighbours:
        tables = neighbours.user_tables(
            reviews, errors, text_sum, weights.part("neighbours").part("item").shared
        )
        users |= Weights(tables).under("neighbours/user")
    for name in config.members:
        users |= Weights(
            model_class(name).fold_in(_SETTINGS[name], weights.part(name), reviews)
        ).under(name)
    return weights | users


_SETTINGS = {name: configure(name) for name in ("cmf", "rb-jtf")}


def luck_of(shard: Shard, folds: int, seed: int) -> Tensor:
    """A number in [0, 1) for each review, and its fold is the whole part of `folds` times that.

    So a sample of the lowest lies in few folds, and the others need no fit. Copies of a review share a number.
    """
    author = shard.user_keys[shard.user.cpu().numpy()]
    copy_of = shard.copy_of.cpu().numpy().astype(np.uint64)
    keys = np.where(copy_of > 0, mix(author, copy_of), shard.keys)
    fold = draw(keys, seed, "fold") % np.uint64(folds)
    return torch.from_numpy((fold + uniform(keys, seed, "head") * (1 - 1e-9)) / folds).to(
        shard.device
    )


class Folds:
    def __init__(self, config: StackConfig, shard: Shard, group: ProcessGroup, seed: int) -> None:
        self.config, self.shard, self.group, self.seed = config, shard, group, seed
        biases = fit_biases(shard, group)
        self.errors = [
            biases.standardised(shard) - side.mean
            for side in (biases.item_without, biases.user_without)
        ]
        worded = config.text and config.neighbours and shard.catalogue.n_words
        self.text: Tensors = (
            neighbours.fit_text(shard, config.neighbours, group, seed) if worded else {}
        )
        self.text_sums = self._text_sums(shard)

    def _text_sums(self, reviews: Shard) -> list[Tensor] | None:
        return neighbours.text_sums(reviews, self.text) if self.text else None

    def fit(self, held: Tensor | None = None) -> Weights:
        """On the reviews that are not `held` out."""
        config, reviews, errors, sums = self.config, self.shard, self.errors, self.text_sums
        if held is not None:
            reviews, errors = reviews.select(~held), [side[~held] for side in errors]
            if sums and (less := self._text_sums(self.shard.select(held))):
                sums = [whole - part for whole, part in zip(sums, less, strict=True)]
        weights = Weights(shared=self.text).under("text")
        if config.neighbours:
            weights |= neighbours.fit_neighbours(
                reviews, errors, sums, config.neighbours, self.group, self.seed
            ).under("neighbours")
        for name in config.members:
            model = model_class(name)(
                _SETTINGS[name], Setup(reviews, reviews, self.group, self.seed)
            )
            for number in range(config.member_epochs):
                model.epoch(number + 1)
            weights |= model.export().under(name)
        return weights

    def features(self, fold: Tensor, rows: Tensor, as_cold: Tensor) -> Tensor:
        """For these reviews, each from a fit without it. Where `as_cold`, the user's other target reviews go too."""
        config, shard, auxiliary = self.config, self.shard, self.shard.domain != TARGET
        elsewhere = shard.select(auxiliary)
        text_sum = sums[0] if as_cold.any() and (sums := self._text_sums(elsewhere)) else None
        found = []
        for number in range(config.folds):
            in_fold = fold[rows] == number
            if number and not self.group.total(in_fold):
                continue
            weights = self.fit(fold == number)
            views = [(weights, in_fold & ~as_cold)]
            if (in_fold & as_cold).any():
                views.append(
                    (
                        fold_in(config, weights, elsewhere, self.errors[0][auxiliary], text_sum),
                        in_fold & as_cold,
                    )
                )
            for view, chosen in views:
                for places in chosen.nonzero()[:, 0].split(1 << 14):
                    found.append(
                        (
                            places,
                            pair_features(
                                config, view, shard.user[rows[places]], shard.item[rows[places]]
                            ),
                        )
                    )
        places, features = (torch.cat(column) for column in zip(*found, strict=True))
        return torch.empty_like(features).index_copy_(0, places, features)
