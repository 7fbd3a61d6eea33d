"""How well `recommend` finds the test items that a user liked, among the whole catalogue."""

from dataclasses import dataclass

import numpy as np
import torch

from raytrain.evaluation import intervals
from raytrain.evaluation.intervals import Estimate
from raytrain.evaluation.scores import Scores
from raytrain.fitted import Fitted
from raytrain.serving.ranking import Ranker

LIKED = 0.7  # Of the way up the scale: 4 of 5 stars, 7 of 10.
_PAIRS = 10_000_000  # Past this, a sample of the users is ranked.
_FEWEST_USERS = 100


@dataclass(frozen=True)
class Ranking:
    top: int
    users: int
    of_users: int
    model: dict[str, Estimate]  # ndcg and recall
    popularity: dict[str, Estimate]


def rank(fitted: Fitted, scores: Scores, top: int, most_users: int | None) -> Ranking | None:
    """None when no known user liked a test item. A liked item that the run doesn't know counts as missed."""
    ranker, (low, high) = Ranker(fitted, top, testing=True), fitted.scale
    liked = (scores.rows["rating"].to_numpy() >= low + LIKED * (high - low) - 1e-6) & (
        scores.users >= 0
    ).numpy()
    user, item, width = (
        scores.users.numpy()[liked],
        scores.items.numpy()[liked],
        len(fitted.items) + 1,
    )
    everyone, wanted = np.unique(user, return_counts=True)
    most = max(_PAIRS // len(ranker.catalogue), _FEWEST_USERS) if most_users is None else most_users
    chosen = np.random.default_rng(0).permutation(len(everyone))[: max(most, 0)]
    if not len(chosen):
        return None
    users, wanted, pairs = everyone[chosen], wanted[chosen], (user * width + item)[item >= 0]
    gains = 1 / np.log2(np.arange(top) + 2)

    def measure(*, by_popularity: bool) -> dict[str, Estimate]:
        blocks = ranker.best(torch.from_numpy(users), ranker.catalogue, by_popularity=by_popularity)
        items = torch.cat([items for _, items in blocks]).numpy()
        hits, each = (
            np.isin(users[:, None] * width + items, pairs) & (items >= 0),
            np.arange(len(users)),
        )
        ndcg = hits @ gains[: hits.shape[1]] / gains.cumsum()[np.minimum(wanted, top) - 1]
        return {
            "ndcg": intervals.mean(ndcg, each),
            "recall": intervals.mean(hits.sum(1) / wanted, each),
        }

    return Ranking(
        top, len(users), len(everyone), measure(by_popularity=False), measure(by_popularity=True)
    )
