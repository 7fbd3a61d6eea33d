"""Each user's or item's reviews as one vector of the commonest words."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from raytrain.distributed.group import ProcessGroup
from raytrain.data.shard import Shard


def documents(reviews: Shard, owner: Tensor, owners: int, words: int, group: ProcessGroup) -> Tensor:
    """Owners x words: log(1 + the number of reviews that use the word), in rows of length 1."""
    words = min(words, reviews.catalogue.n_words)
    counts = torch.zeros(owners * words, device=reviews.device)
    for rows in torch.arange(len(reviews), device=reviews.device).split(1 << 18):
        offsets, word = reviews.select(rows).ragged("words")
        places = (owner[rows].long().repeat_interleave(offsets.diff()) * words + word)[word < words]
        counts.index_add_(0, places, counts.new_ones(len(places)))
    counts = group.sum(counts).log1p_().view(owners, words)
    return normalize(counts, out=counts)
