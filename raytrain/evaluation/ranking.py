"""How well `recommend` finds the test items that a user liked, among the whole catalogue."""

from dataclasses import dataclass

import numpy as np
import torch

from raytrain.errors import argument
from raytrain.evaluation import intervals
from raytrain.evaluation.intervals import Estimate
from raytrain.evaluation.scores import HeldOutRows
from raytrain.inference.stored_run import StoredRun
from raytrain.inference.top_k import TopK
from raytrain.models.tasks import ROUNDING, lowest_liked, users_to_rank
from raytrain.ops.ranking import ndcg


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


def judge_lists(
    run: StoredRun, rows: HeldOutRows, top: int, most_users: int | None
) -> Ranking | NoRanking:
    """Judge the lists of the users who liked a test item, or of a sample of `most_users` of them.

    A user whom the run doesn't know gets the list for someone with no reviews. A liked item that
    it doesn't know counts as missed.
    """
    top_k = TopK(run, top, for_testing=True)
    if most_users is None:
        most_users = users_to_rank(len(top_k.catalogue))
    if most_users <= 0:
        return NoRanking(f"{argument('ranking_users', most_users)} asks for none")
    liked_from = lowest_liked(run.info.scale)
    liked = rows.rating >= liked_from - ROUNDING
    if not liked.any():
        return NoRanking(f"no test item is rated {liked_from:g} or more, so no list can have a hit")

    # All unknown users have the row -1, so it is `author` that tells users apart.
    author = rows.author[liked].astype(np.int64)
    item = rows.items.numpy()[liked]
    authors, first_row, liked_counts = np.unique(author, return_index=True, return_counts=True)
    sample = np.random.default_rng(0).permutation(len(authors))[:most_users]
    users = torch.from_numpy(rows.users.numpy()[liked][first_row[sample]])
    n_relevant = liked_counts[sample]
    n_items = len(run.items)
    liked_pairs = (author * n_items + item)[item >= 0]

    def measure(*, by_popularity: bool) -> dict[str, Estimate]:
        blocks = top_k.best(users, top_k.catalogue, by_popularity=by_popularity)
        lists = torch.cat([items for _, items in blocks]).numpy()
        hits = np.isin(authors[sample, None] * n_items + lists, liked_pairs) & (lists >= 0)
        gains = ndcg(torch.from_numpy(hits), torch.from_numpy(n_relevant), top)
        return {
            "ndcg": intervals.mean_share(gains.numpy()),
            "recall": intervals.mean_share(hits.sum(1) / n_relevant),
        }

    return Ranking(
        top=top,
        users=len(users),
        of_users=len(authors),
        unknown_users=int((~run.knows(users)).sum()),
        liked_from=liked_from,
        model=measure(by_popularity=False),
        popularity=measure(by_popularity=True),
    )
