"""What the stages share: the numbers of parts and domains, and adding up reports on the driver.

A *piece* is a stretch of the input. Its text is tokenised once and stays with it until it is
encoded. A *bucket* is a set of users. Rows are shuffled between the two.
"""

from collections.abc import Callable

import polars as pl

TRAIN, VALID, TEST = range(3)
SPLITS = ("train", "valid", "test")
TARGET, AUXILIARY = range(2)
PAIR = ("user_key", "item_key")
REDUCE_FROM_ROWS = 1_000_000


def is_shared_user() -> pl.Expr:
    """Return whether each row's user has reviews in both domains."""
    return pl.min("domain").over("user_key") != pl.max("domain").over("user_key")


class StreamingReducer:
    """Reduces tables as they arrive, so that the driver holds little more than the result.

    `reduce` must give the same result when some of its input has been reduced already.
    """

    def __init__(
        self, reduce: Callable[[pl.DataFrame], pl.DataFrame], slack_rows: int | None = None
    ) -> None:
        self._reduce = reduce
        self._slack_rows = REDUCE_FROM_ROWS if slack_rows is None else slack_rows
        self._parts: list[pl.DataFrame] = []

    def add(self, part: pl.DataFrame) -> None:
        """Add a table, and reduce if the tables that wait have grown large."""
        self._parts.append(part)
        waiting_rows = sum(map(len, self._parts))
        if waiting_rows > 2 * len(self._parts[0]) + self._slack_rows:
            self._parts = [self.result().select(part.columns)]

    def result(self) -> pl.DataFrame:
        """Return the reduction of all that was added."""
        return self._reduce(pl.concat(self._parts))
