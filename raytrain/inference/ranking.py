"""The best unreviewed items for users, a block of users at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raytrain.errors import RaytrainError, argument
from raytrain.inference.run import Fitted
from raytrain.data.shard import TARGET

POPULARITY = 0.1
MAX_TOP = 10_000
_PAIRS = (
    200_000_000  # A larger job scores a shortlist, so that its cost grows with the users alone.
)
_SHORTLIST = 500
_BLOCK = 1 << 20
_IN_CACHE = 1 << 15


class Ranker:
    """Orders items by `prediction + popularity * (width of the scale) * log10(item's reviews)`.

    The second term favours items whose prediction rests on evidence, and which people do pick.
    """

    def __init__(
        self, fitted: Fitted, top: int, popularity: float | None = None, *, testing: bool = False
    ) -> None:
        popularity = POPULARITY if popularity is None else popularity
        if not 1 <= top <= MAX_TOP:
            raise RaytrainError(f"{argument('top')} must be between 1 and {MAX_TOP:,}")
        if not 0 <= popularity <= 1000:
            raise RaytrainError(f"{argument('popularity')} must be between 0 and 1000")
        self.fitted, self.top = fitted, top
        self.seen = [fitted.reviewed] + (
            [] if testing or fitted.tested is None else [fitted.tested]
        )
        self.counts = fitted.weights["counts/item_reviews"]
        self.bonus = self.counts.clamp(min=1).log10() * (
            popularity * (fitted.scale[1] - fitted.scale[0])
        )
        self.catalogue = torch.from_numpy(
            np.flatnonzero(fitted.items["domain"].to_numpy() == TARGET)
        )

    def everyone(self) -> Tensor:
        return torch.arange(len(self.fitted.users))

    def candidates(self, users: int) -> Tensor:
        """The whole catalogue, or for very many users the best items for an unknown one."""
        size = max(_PAIRS // max(users, 1), _SHORTLIST, 5 * self.top)
        if size >= len(self.catalogue):
            return self.catalogue
        return self.catalogue[
            self.merit(torch.tensor([-1]), self.catalogue)[0].topk(size).indices.sort().values
        ]

    @torch.no_grad()
    def merit(self, users: Tensor, items: Tensor) -> Tensor:
        """Users x items. Not clipped, so that items above the top of the scale keep their order."""
        fitted, blocks = self.fitted, items.split(max(1, _IN_CACHE // len(users)))
        scores = [
            fitted.model.score(fitted.config, fitted.own_weights, users[:, None], block[None])
            for block in blocks
        ]
        return torch.cat(scores, 1) + self.bonus[items]

    def best(
        self, users: Tensor, candidates: Tensor, *, by_popularity: bool = False
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of users and their items, best first; -1 where a user has no more to see.

        User -1 is someone with no reviews, who may be shown every item.
        """
        column = torch.full((len(self.counts),), -1).index_put_(
            (candidates,), torch.arange(len(candidates))
        )
        for block in users.split(min(256, max(8, _BLOCK // len(candidates)))):
            merit = (
                self.counts[candidates].repeat(len(block), 1)
                if by_popularity
                else self.merit(block, candidates)
            )
            known = (block >= 0).nonzero()[:, 0]
            for seen in (lists.take(block[known].numpy()) for lists in self.seen):
                rows = known.repeat_interleave(torch.tensor(seen.offsets.to_numpy()).diff())
                columns = column[torch.tensor(seen.values.to_numpy())]
                merit[rows[columns >= 0], columns[columns >= 0]] = -torch.inf
            values, places = merit.topk(min(self.top, len(candidates)))
            items = torch.where(values > -torch.inf, candidates[places], -1)
            if len(candidates) < len(self.catalogue) and (short := items[:, -1] < 0).any():
                items[short] = torch.cat(
                    [found for _, found in self.best(block[short], self.catalogue)]
                )
            yield block, items

    def tables(self, users: Tensor, candidates: Tensor | None = None) -> Iterator[pa.Table]:
        fitted = self.fitted
        for block, items in self.best(
            users, self.candidates(len(users)) if candidates is None else candidates
        ):
            row, rank = (items >= 0).nonzero().T
            user, item = block[row], items[row, rank]
            yield pa.table(
                {
                    "user": fitted.users.take(user.numpy()),
                    "rank": (rank + 1).numpy(),
                    "item": fitted.items["item"].take(item.numpy()),
                    "prediction": fitted.score(user, item).numpy(),
                    "item_reviews": self.counts[item].long().numpy(),
                }
            )
