"""What a model is for: predicting ratings, or ranking. The task owns the validation metric."""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal

import torch
from torch import Tensor

from raytrain.data.shard import TARGET, DataInfo, Shard
from raytrain.errors import RaytrainError
from raytrain.models.scorer import Scorer
from raytrain.models.training_data import TrainingData
from raytrain.ops.keys import uniform
from raytrain.ops.ranking import ndcg, top_k_

# A gain within rounding doesn't count, or the number of workers could change the best epoch.
_LEAST_GAIN = 1e-5
ROUNDING = 1e-6  # Of a rating in float32.


class Task(ABC):
    """How a model's scores are read and judged."""

    name: str
    metric: str  # In lower case, for the names of columns.
    label: str  # The metric's name in print.
    mode: Literal["min", "max"]
    predicts_ratings: bool

    @property
    def valid_key(self) -> str:
        """The metric's name in histories, manifests and tables of trials."""
        return f"valid_{self.metric}"

    @property
    def best_key(self) -> str:
        """The name under which a trial reports its best value so far."""
        return f"best_{self.metric}"

    @property
    def worst(self) -> float:
        """The value that any other improves on."""
        return math.inf if self.mode == "min" else -math.inf

    def as_cost(self, value: float) -> float:
        """Return a value of the metric with the sign that makes lower better."""
        return value if self.mode == "min" else -value

    def improves(self, value: float, best: float) -> bool:
        """Return whether `value` is better than `best`, by more than rounding."""
        return self.as_cost(value) + _LEAST_GAIN * abs(value) < self.as_cost(best)

    def missing(self, info: DataInfo) -> str | None:
        """Name what the task needs that this DATA lacks, if anything."""
        return None

    @abstractmethod
    def predict(self, scorer: Scorer[Any], users: Tensor, items: Tensor, info: DataInfo) -> Tensor:
        """Return the predictions that users see for these pairs: (n,), (n,) -> (n,)."""

    @abstractmethod
    def validate(self, scorer: Scorer[Any], data: TrainingData) -> float:
        """Return the metric over all workers' validation rows."""


class RatingTask(Task):
    """Scores are ratings. They are clipped to the scale, and judged by their RMSE."""

    name = "rating"
    metric = "rmse"
    label = "RMSE"
    mode = "min"
    predicts_ratings = True

    def missing(self, info: DataInfo) -> str | None:
        """Refuse ratings that are all the same."""
        low, high = info.scale
        if low == high:
            return (
                f"ratings that differ, but every target rating that it may read is {low:g}, "
                "so these are interactions without ratings"
            )
        return None

    def predict(self, scorer: Scorer[Any], users: Tensor, items: Tensor, info: DataInfo) -> Tensor:
        """Return ratings on the scale."""
        return scorer.predict_ratings(users, items, info.scale)

    def validate(self, scorer: Scorer[Any], data: TrainingData) -> float:
        """Return the RMSE."""
        valid = data.valid
        errors = self.predict(scorer, valid.user, valid.item, valid.info) - valid.rating
        return float(data.mean(errors.square()).sqrt())


class RankingTask(Task):
    """Scores only put each user's items in order. They are judged by NDCG@10.

    Each user's list is drawn from all the target's items that they have no training review of.
    """

    name = "ranking"
    metric = "ndcg"
    label = "NDCG@10"
    mode = "max"
    predicts_ratings = False
    top = 10

    def predict(self, scorer: Scorer[Any], users: Tensor, items: Tensor, info: DataInfo) -> Tensor:
        """Return the scores as they are."""
        return scorer.score_pairs(users, items)

    def validate(self, scorer: Scorer[Any], data: TrainingData) -> float:
        """Return the mean NDCG of the users who liked a validation item, or of a sample of them."""
        valid = data.valid
        liked = valid.select(valid.rating >= lowest_liked(valid.info.scale) - ROUNDING)
        is_candidate = valid.catalogue.item_domain == TARGET
        is_candidate[-1] = False  # The blank row.

        has_liked = liked.by_user.counts > 0
        n_users = int(data.group.sum_rows(has_liked))
        if not n_users:
            raise RaytrainError("no validation row has a high rating, so no list can be judged")
        share = users_to_rank(int(is_candidate.sum())) / n_users
        chance = torch.from_numpy(uniform(valid.user_keys, 0, "ranked")).to(valid.device)
        users = (has_liked & (chance < share)).nonzero()[:, 0]

        gains = [
            self._ndcg(scorer, block, is_candidate, data.train, liked)
            for block in users.split(users_in_block(valid.n_items))
        ]
        return float(data.mean(torch.cat(gains)))

    def _ndcg(
        self, scorer: Scorer[Any], users: Tensor, is_candidate: Tensor, train: Shard, liked: Shard
    ) -> Tensor:
        scores = scorer.score_grid(users, torch.arange(train.n_items, device=users.device))
        is_finite = scores.isfinite().all(1)
        scores[:, ~is_candidate] = -torch.inf
        lists = top_k_(scores, _reviews_of(users, train), self.top)
        is_relevant = torch.zeros_like(scores, dtype=torch.bool)
        is_relevant[_reviews_of(users, liked)] = True
        hits = is_relevant.gather(1, lists % train.n_items)  # -1 is the blank row: never a hit.
        return torch.where(is_finite, ndcg(hits, is_relevant.sum(1), self.top), torch.nan)


def _reviews_of(users: Tensor, reviews: Shard) -> tuple[Tensor, Tensor]:
    """For each review by one of `users`: the index of its user among them, and its item."""
    pattern = reviews.matrix.pattern
    starts = pattern.offsets[users]
    counts = (pattern.offsets[users + 1] - starts).long()
    user = torch.repeat_interleave(counts)
    within_user = torch.arange(len(user), device=user.device) - (counts.cumsum(0) - counts)[user]
    return user, pattern.columns[starts[user] + within_user].long()


def lowest_liked(scale: tuple[float, float]) -> float:
    """Return the lowest rating that makes an item relevant: 4 of 5 stars, or 7 of 10."""
    low, high = scale
    return low + 0.7 * (high - low)


def users_to_rank(n_items: int) -> int:
    """Return how many users' lists to judge, so that about 10M pairs are scored."""
    return max(10_000_000 // n_items, 100)


def users_in_block(n_items: int) -> int:
    """Return how many users' scores for `n_items` items to hold at once."""
    return min(256, max(8, (1 << 20) // n_items))


RATING = RatingTask()
RANKING = RankingTask()
TASKS = {task.name: task for task in (RATING, RANKING)}
