"""Recognising the split that an input comes with, in its files' names or in a column."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from raytrain.data.prepare.work import TEST, TRAIN, VALID
from raytrain.errors import RaytrainError, argument

SPLIT_NAMES = {
    "train": TRAIN,
    "training": TRAIN,
    "valid": VALID,
    "validation": VALID,
    "val": VALID,
    "dev": VALID,
    "test": TEST,
    "testing": TEST,
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_JOINED_SUFFIX = re.compile(r"(?i)(?<=[a-z]{3})(set|data)$")
_SHARD_SUFFIX = re.compile(r"-\d+-of-\d+.*")  # Hugging Face's, which may end in a hash.
# Words that don't tell one data set from another.
_FILLER_WORDS = frozenset(
    "of part data set split ratings reviews "  # noqa: SIM905
    "csv tsv txt dat inter json jsonl ndjson parquet arrow gz bz zst zip tar tgz".split()
)

_Pattern = tuple[str, ...]


def parts_by_name(files: Sequence[str], *, strict: bool = True) -> list[int | None]:
    """Return TRAIN, VALID, TEST or None for each file, by its name or its folder's.

    All are None unless there is a training file and a held-out one. With `strict`, the two names
    must also be alike apart from that word: train_sets.csv and test_kits.csv are no split.
    """
    readings = [list(_readings(path)) for path in _below_shared_folder(files)]

    parts_by_pattern: dict[_Pattern, set[int]] = defaultdict(set)
    for file_readings in readings:
        for pattern, part in file_readings:
            parts_by_pattern[pattern if strict else ()].add(part)
    patterns = {pattern for pattern, parts in parts_by_pattern.items() if _is_split(parts)}
    if not patterns:
        return [None] * len(files)

    found: list[int | None] = []
    for file_readings in readings:
        fitting = [part for pattern, part in file_readings if pattern in patterns]
        others = [part for _, part in file_readings]
        found.append(next(iter(fitting + others), None))
    return found


def _below_shared_folder(files: Sequence[str]) -> list[list[str]]:
    """Return the names in each path, without the folders that all of them begin with."""
    paths = [file.split("/") for file in files]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    return paths


def _readings(path: Sequence[str]) -> Iterator[tuple[_Pattern, int]]:
    """Yield each part that a path names, the last first, with the other words of that name."""
    for name in reversed(path):
        words = [_plain(word) for word in _WORD.findall(_SHARD_SUFFIX.sub("", name))]
        words = [word for word in words if word not in _FILLER_WORDS]
        for index in reversed(range(len(words))):
            if words[index] in SPLIT_NAMES:
                yield (*words[:index], *words[index + 1 :]), SPLIT_NAMES[words[index]]


def _plain(word: str) -> str:
    """Lower a word's case, and read "trainset" as "train"."""
    stem = _JOINED_SUFFIX.sub("", word).lower()
    return stem if stem in SPLIT_NAMES else word.lower()


def _is_split(parts: set[int]) -> bool:
    return TRAIN in parts and len(parts) > 1


@dataclass
class SplitLabels:
    """The values of a split column in some pieces."""

    rows: Counter[int] = field(default_factory=Counter)
    """By part."""
    unknown: str | None = None
    """The first in alphabetical order of the values that name no part."""

    def add(self, other: "SplitLabels") -> None:
        """Add the values of more pieces."""
        self.rows.update(other.rows)
        unknown = [value for value in (self.unknown, other.unknown) if value is not None]
        self.unknown = min(unknown, default=None)

    def holds_a_split(self) -> bool:
        """Return whether a column that the user didn't ask for marks train and held-out rows."""
        if not _is_split(set(self.rows)):
            return False
        if self.unknown is not None:
            raise RaytrainError(
                f"{self.describe_unknown()}. Mend those rows, or draw a new split with "
                f"{argument('split', 'random')}"
            )
        return True

    def describe_unknown(self) -> str:
        """Return the message about a value that names no part."""
        return f"the split column holds {self.unknown!r}; it may hold only train, valid and test"


def read_split_column(values: pl.Series) -> tuple[pl.Series, SplitLabels]:
    """Return each row's part, which is TRAIN for a value that names none, and the tally."""
    values = values.fill_null("")
    plain = values.str.strip_chars().str.to_lowercase()
    parts = plain.replace_strict(SPLIT_NAMES, default=None, return_dtype=pl.Int8)
    labels = SplitLabels(Counter(dict(parts.drop_nulls().value_counts().iter_rows())))
    if parts.has_nulls():
        labels.unknown = str(values.filter(parts.is_null()).min())[:40]
    return parts.fill_null(TRAIN), labels
