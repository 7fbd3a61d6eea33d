"""The best unreviewed items for users, a block of users at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raytrain.data.shard import TARGET
from raytrain.errors import RaytrainError, argument
from raytrain.inference.stored_run import StoredRun
from raytrain.models.tasks import users_in_block
from raytrain.ops.ranking import top_k_

LIST_COLUMNS = ["user", "rank", "item", "prediction", "item_reviews"]
POPULARITY = 0.1  # The default for a model that predicts ratings.
MAX_TOP = 10_000
# A larger job scores a shortlist, so that its cost grows with the users alone.
_PAIRS = 200_000_000
_SHORTLIST = 500


class TopK:
    """Orders items by `prediction + popularity * (width of the scale) * log10(the item's reviews)`.

    The second term favours items whose predicted rating rests on evidence, and which people do
    pick. A ranking model has learnt that for itself, so its default is 0.

    Args:
        run: The model.
        top: The length of a list.
        popularity: The weight of the second term.
        for_testing: Whether a user's held-out items may be listed, so that they can be hits.
    """

    def __init__(
        self,
        run: StoredRun,
        top: int,
        popularity: float | None = None,
        *,
        for_testing: bool = False,
    ) -> None:
        if popularity is None:
            popularity = POPULARITY if run.task.predicts_ratings else 0.0
        if not 1 <= top <= MAX_TOP:
            raise RaytrainError(f"{argument('top')} must be between 1 and {MAX_TOP:,}")
        if not 0 <= popularity <= 1000:
            raise RaytrainError(f"{argument('popularity')} must be between 0 and 1000")
        self.run = run
        self.top = top
        self.popularity = popularity
        self.seen_items = [run.fitted_items]
        if not for_testing and run.test_items is not None:
            self.seen_items.append(run.test_items)
        self.item_reviews = run.weights["counts/item_reviews"]
        self.bonus = self.item_reviews.clamp(min=1).log10() * (popularity * run.info.span)
        self.catalogue = torch.from_numpy(np.flatnonzero(run.items["domain"].to_numpy() == TARGET))

    def all_users(self) -> Tensor:
        """Return the row of every user."""
        return torch.arange(len(self.run.users))

    def candidates(self, n_users: int) -> Tensor:
        """Return the whole catalogue or, for very many users, the best items for an unknown one."""
        size = max(_PAIRS // max(n_users, 1), _SHORTLIST, 5 * self.top)
        if size >= len(self.catalogue):
            return self.catalogue
        for_anyone = self._scores(torch.tensor([-1]), self.catalogue)[0]
        return self.catalogue[for_anyone.topk(size).indices.sort().values]

    def _scores(self, users: Tensor, items: Tensor) -> Tensor:
        """Return (users, items). Unclipped, so that items above the scale keep their order."""
        return self.run.scorer.score_grid(users, items) + self.bonus[items]

    def best(
        self, users: Tensor, candidates: Tensor, *, by_popularity: bool = False
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield blocks of users (n,) with their items (n, top), the best first.

        A list ends in -1 if its user has no more to see. User -1 is someone with no reviews.
        """
        column_of_item = torch.full((len(self.item_reviews),), -1)
        column_of_item[candidates] = torch.arange(len(candidates))
        for block in users.split(users_in_block(len(candidates))):
            if by_popularity:
                scores = self.item_reviews[candidates].repeat(len(block), 1)
            else:
                scores = self._scores(block, candidates)
            columns = top_k_(scores, self._seen(block, column_of_item), self.top)
            items = torch.where(columns >= 0, candidates[columns], -1)

            is_short = items[:, -1] < 0
            if len(candidates) < len(self.catalogue) and is_short.any():
                from_all = self.best(block[is_short], self.catalogue)
                items[is_short] = torch.cat([lists for _, lists in from_all])
            yield block, items

    def _seen(self, users: Tensor, column_of_item: Tensor) -> tuple[Tensor, Tensor]:
        """Return the row and the column, in a block of scores, of each user's seen items."""
        known = (users >= 0).nonzero()[:, 0]
        rows = []
        columns = []
        for of_all_users in self.seen_items:
            lists = of_all_users.take(users[known].numpy())
            rows.append(known.repeat_interleave(torch.tensor(lists.offsets.to_numpy()).diff()))
            columns.append(column_of_item[torch.tensor(lists.values.to_numpy())])
        row = torch.cat(rows)
        column = torch.cat(columns)
        return row[column >= 0], column[column >= 0]

    def tables(self, users: Tensor, candidates: Tensor | None = None) -> Iterator[pa.Table]:
        """Yield these users' lists, as tables of LIST_COLUMNS."""
        run = self.run
        if candidates is None:
            candidates = self.candidates(len(users))
        for block, items in self.best(users, candidates):
            row, rank = (items >= 0).nonzero().T
            user = block[row]
            item = items[row, rank]
            columns = [
                run.users.take(user.numpy()),
                (rank + 1).numpy(),
                run.items["item"].take(item.numpy()),
                run.predict_rows(user, item).numpy(),
                self.item_reviews[item].long().numpy(),
            ]
            yield pa.table(columns, LIST_COLUMNS)
