"""Small generated DATA for the contract's tests. Each is made once, when it is first used."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from raytrain import synthetic
from raytrain.data.prepare import prepare
from raytrain.io.paths import StoragePath

WORLD = synthetic.World(users=250, items=60, vocabulary=150, words=22)
AWKWARD_KINDS = (
    "signed",
    "two rows",
    "five rows",
    "one user",
    "one item",
    "nothing shared",
    "no words",
    "one train rating",
    "one copied review",
)


def reviews(
    domain: Literal["films", "books"], rows: int = 7000, world: synthetic.World = WORLD
) -> pd.DataFrame:
    """Return generated reviews of "films" or "books", with planted biases and tastes."""
    return synthetic.reviews(rows, world, domain).to_pandas()


def rows_of(data: StoragePath, split: str | None = None) -> pd.DataFrame:
    """Return the rows of DATA, or those of one split."""
    rows = pd.read_parquet(f"{data}/reviews")
    return rows if split is None else rows[rows.split == split].reset_index(drop=True)


def few_reviews(
    users: Sequence[str],
    items: Sequence[str],
    ratings: list[int],
    text: str = "The plot is good",
    **columns: Any,
) -> pd.DataFrame:
    """Return a table in which each letter of `users` and of `items` is an id."""
    ids = {"user": list(users), "item": list(items)}
    return pd.DataFrame(ids | {"rating": ratings, "text": text} | columns)


def awkward_reviews(kind: str) -> pd.DataFrame:
    """Return reviews of one of AWKWARD_KINDS. A column `part` is their split."""
    if kind == "signed":
        films = reviews("films", 400)
        return films.assign(rating=films.rating * 50 - 150)
    six = [1, 5, 3, 4, 2, 4]
    parts = ["train", "train", "train", "valid"]
    tables = {
        "two rows": few_reviews("ab", "xy", [1, 5], part=["train", "valid"]),
        "five rows": few_reviews("aabbc", "xyxzy", six[:5]),
        "one user": few_reviews("aaaaaa", "uvwxyz", six, "Good plot"),
        "one item": few_reviews("abcdef", "xxxxxx", six),
        "nothing shared": few_reviews("abcdef", "uvwxyz", six),
        "no words": few_reviews("aabbcc", "xyxzyz", six, ""),
        "one train rating": few_reviews("aabb", "xyxz", [3, 3, 3, 5], part=parts),
        "one copied review": few_reviews(
            "aaab", "xyzx", [2, 2, 2, 5], "The plot is not very good", part=parts
        ),
    }
    return tables[kind]


class Datasets:
    """The DATA that the contract needs, kept in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._paths = (folder / str(number) for number in count())
        self._awkward: dict[tuple[str, int], StoragePath] = {}

    def _prepare(self, rows: pd.DataFrame, **options: Any) -> StoragePath:
        return prepare(rows, next(self._paths), **options).path

    @cached_property
    def one_domain(self) -> StoragePath:
        """Films, split at random."""
        return self._prepare(reviews("films"), buckets=6)

    @cached_property
    def two_domains(self) -> StoragePath:
        """Films and books. The test users are known from books alone."""
        return self._prepare(reviews("films"), auxiliary=reviews("books"), split="cold", buckets=6)

    @cached_property
    def twins(self) -> list[StoragePath]:
        """Two DATA that differ only in the ratings and the text of their test rows."""
        rows = reviews("films", 3000).drop_duplicates(["user", "item"])
        parts = ["train", "valid", "test"]
        rows["part"] = np.random.default_rng(0).choice(parts, len(rows), p=[0.7, 0.1, 0.2])
        is_test = rows.part == "test"
        changed = rows.assign(
            rating=rows.rating.mask(is_test, 6 - rows.rating),
            text=rows.text.mask(is_test, "The zither was bad."),
        )
        options = {"auxiliary": reviews("books", 2000), "split": "column:part", "buckets": 3}
        return [self._prepare(table, **options) for table in (rows, changed)]

    @cached_property
    def crowds(self) -> list[StoragePath]:
        """Two DATA with as many reviews, items, words and aspects: of 150 users, and of 1,500."""
        worlds = [synthetic.World(users=users, items=15, item_tail=0.1) for users in (150, 1500)]
        options = {"vocabulary": 20, "aspects": ["plot", "ending"], "buckets": 2}
        return [
            self._prepare(
                reviews("films", 800, world), auxiliary=reviews("books", 800, world), **options
            )
            for world in worlds
        ]

    def awkward(self, kind: str, domains: int) -> StoragePath:
        """Return DATA of `awkward_reviews`, in one domain or two. Most buckets are empty."""
        if (kind, domains) not in self._awkward:
            rows = awkward_reviews(kind)
            options: dict[str, Any] = {"aspects": ["plot"], "buckets": 4}
            if "part" in rows:
                options["split"] = "column:part"
            if domains == 2:
                text = "The plot is dull" if rows.text[0] else ""
                options["auxiliary"] = few_reviews([rows.user[0], "g"], "pq", [2, 4], text)
            self._awkward[kind, domains] = self._prepare(rows, **options)
        return self._awkward[kind, domains]
