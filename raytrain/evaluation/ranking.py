"""How well `recommend` finds the test items that a user liked, among the whole catalogue."""

from dataclasses import dataclass

import numpy as np
import torch

from raytrain.errors import argument
from raytrain.evaluation import intervals
from raytrain.evaluation.intervals import Estimate
from raytrain.evaluation.scores import Scores
from raytrain.inference.run import Fitted
from raytrain.inference.ranking import Ranker

LIKED = 0.7  # Of the way up the scale: 4 of 5 stars, 7 of 10.
_PAIRS = 10_000_000  # Past this, a sample of the users is ranked.
_FEWEST_USERS = 100


@dataclass(frozen=True)
class Ranking:
    """NDCG and recall of the model's lists, and of lists of the most reviewed items."""

    top: int
    users: int  # Those whose lists were judged: all of the next, or a sample.
    of_users: int  # Every user who liked a test item, known to the run or not.
    unknown_users: int  # Those among `users` of whom the model has read no review.
    liked_from: float  # The lowest rating that counts as liked.
    model: dict[str, Estimate]  # ndcg and recall
    popularity: dict[str, Estimate]


@dataclass(frozen=True)
class NoRanking:
    """Why no list was judged."""

    reason: str


def rank(fitted: Fitted, scores: Scores, top: int, most_users: int | None) -> Ranking | NoRanking:
    """Judge the lists of the users who liked a test item, or of a sample of `most_users` of them.

    A user whom the run doesn't know gets the list for someone with no reviews. A liked item that
    it doesn't know counts as missed.
    """
    ranker = Ranker(fitted, top, testing=True)
    if most_users is None:
        most_users = max(_PAIRS // len(ranker.catalogue), _FEWEST_USERS)
    if most_users <= 0:
        return NoRanking(f"{argument('ranking_users', most_users)} asks for none")
    low, high = fitted.scale
    liked_from = low + LIKED * (high - low)
    liked = scores.rows["rating"].to_numpy() >= liked_from - 1e-6
    if not liked.any():
        return NoRanking(f"no test item is rated {liked_from:g} or more, so no list can have a hit")

    # All unknown users have the row -1, so it is `author` that tells users apart.
    author = scores.author[liked].astype(np.int64)
    item = scores.items.numpy()[liked]
    authors, first_row, liked_counts = np.unique(author, return_index=True, return_counts=True)
    sample = np.random.default_rng(0).permutation(len(authors))[:most_users]
    users = torch.from_numpy(scores.users.numpy()[liked][first_row[sample]])
    wanted = liked_counts[sample]
    width = len(fitted.items)
    liked_pairs = (author * width + item)[item >= 0]
    gains = 1 / np.log2(np.arange(top) + 2)
    ideal_gain = gains.cumsum()[np.minimum(wanted, top) - 1]

    def measure(*, by_popularity: bool) -> dict[str, Estimate]:
        blocks = ranker.best(users, ranker.catalogue, by_popularity=by_popularity)
        lists = torch.cat([items for _, items in blocks]).numpy()
        hits = np.isin(authors[sample, None] * width + lists, liked_pairs) & (lists >= 0)
        return {
            "ndcg": intervals.mean_share(hits @ gains[: hits.shape[1]] / ideal_gain),
            "recall": intervals.mean_share(hits.sum(1) / wanted),
        }

    return Ranking(
        top=top,
        users=len(users),
        of_users=len(authors),
        unknown_users=int((~fitted.knows(users)).sum()),
        liked_from=liked_from,
        model=measure(by_popularity=False),
        popularity=measure(by_popularity=True),
    )
