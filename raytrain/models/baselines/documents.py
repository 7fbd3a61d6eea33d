"""Each user's or item's reviews as one vector of the commonest words."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from raytrain.data.shard import Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.ops.sparse import Lookup

_BLOCK = 1 << 18


def documents(reviews: Shard, owner: Lookup, n_words: int, group: ProcessGroup) -> Tensor:
    """Return (owners, words): log(1 + the owner's reviews that use the word), in unit rows.

    `owner` is `reviews.by_user` or `reviews.by_item`, and `group` the workers that share its rows.
    """
    n_words = min(n_words, reviews.info.n_words)
    counts = torch.zeros(owner.size * n_words, device=reviews.device)
    for rows in torch.arange(len(reviews), device=reviews.device).split(_BLOCK):
        offsets, word = reviews.select(rows).list_column("words")
        owner_of_word = owner.index[rows].long().repeat_interleave(offsets.diff())
        cells = (owner_of_word * n_words + word)[word < n_words]
        counts.index_add_(0, cells, counts.new_ones(len(cells)))
    counts = group.all_reduce(counts).log1p_().view(owner.size, n_words)
    return normalize(counts, out=counts)
