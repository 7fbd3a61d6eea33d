"""Top-k lists, and how good they are."""

import torch
from torch import Tensor


def top_k_(scores: Tensor, seen: tuple[Tensor, Tensor], k: int) -> Tensor:
    """Return each row's best columns, best first: (users, items) -> (users, min(k, items)).

    `seen` holds the rows and the columns to leave out, whose scores are overwritten. A list that
    runs out of columns ends in -1.
    """
    scores[seen] = -torch.inf
    best, columns = scores.topk(min(k, scores.shape[1]))
    return torch.where(best > -torch.inf, columns, -1)


def ndcg(hits: Tensor, n_relevant: Tensor, k: int) -> Tensor:
    """Return each user's NDCG@k: (users,).

    `hits` (users, up to k) marks the listed items that are relevant. `n_relevant` (users,) counts
    all of each user's relevant items, and is at least 1.
    """
    ranks = torch.arange(1, k + 1, dtype=torch.float64, device=hits.device)
    gains = 1 / (ranks + 1).log2()
    ideal = gains.cumsum(0)[n_relevant.clamp(max=k) - 1]
    return hits.double() @ gains[: hits.shape[1]] / ideal
