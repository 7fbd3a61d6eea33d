"""Finds a text or a time column that has no usual name, by its name's meaning or by its values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from raytrain.data.readers.columns import by_meaning, only_candidate
from raytrain.data.readers.times import choose_format, known_times, to_milliseconds
from raytrain.data.schema import PROBLEM, Preview
from raytrain.errors import RaytrainError, argument
from raytrain.io.progress import say

_MOST_COLUMNS = 200

# Words in the names of columns that hold prose or dates, but not the review's own.
_OTHER_SUBJECTS = {
    "text": (
        "title summary headline subject name address location url reply response answer category "
        "categories genre genres tags bio synopsis plot overview features ingredients"
    ),
    "time": (
        "id key code number no isbn phone count size bytes version release released publication "
        "birth birthday birthdate born dob joined signup registered since expires expiry reply "
        "replied response scraped crawled exported"
    ),
}
# Words that usually describe the item, unless one item's rows differ in that column.
_DOUBTFUL_WORDS = {"description", "year"}

# Four words with two of them in lower case, unlike a name or a title; or a script without spaces.
_FOUR_WORDS = r"\S\s+\S+\s+\S+\s+\S"
_TWO_LOWER_CASE_WORDS = r"(?s)\s\p{Ll}.*\s\p{Ll}"
_UNSPACED_SCRIPT = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"
_NESTED_VALUE = r"""^\[\s*[\[\]{"']|^\{"""
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = (
    r"(?i)^(?:\d{4}[-/]\d\d?[-/]\d|\d\d?[-/]\d\d?[-/]\d\d|\d\d?\.\d\d?\.\d{4}|\d\d? \d\d?, \d{4}"
    rf"|(?:\w+,?[ -]){{0,2}}(?:{_MONTH})[a-z]*\.?[ -](?:\d.{{0,22}})?\d{{4}}).{{0,24}}$"
)
# Unix times from 1995 to 2033, in seconds or a smaller unit.
_UNIX_TIME = r"^(?:[89]\d{8}|1\d{9})(?:\d{3}){0,3}(?:\.\d+)?$"
_YEAR = r"^(?:19|20)\d\d$"


@dataclass(frozen=True)
class _FirstRows:
    """The first rows of a source, as strings, with one row for each user and item."""

    rows: pl.DataFrame
    columns: dict[str, str]

    def values(self, name: str) -> pl.Series:
        """Return a column's values, without empty cells and words such as "null"."""
        return known_times(self.rows[name])

    def varies_within(self, role: str, name: str) -> bool | None:
        """Return whether rows of one user or item differ in a column; None if too few show it."""
        if role not in self.columns:
            return None
        pairs = pl.DataFrame({"id": self.rows[self.columns[role]], "value": self.rows[name]})
        pairs = pairs.filter(pl.col("value") != "")
        distinct_ids = pairs["id"].n_unique()
        if pairs.n_unique() > distinct_ids:
            return True
        return False if len(pairs) - distinct_ids >= 3 else None


def guess_columns(
    preview: Preview, columns: dict[str, str], roles: Sequence[str], time_format: str | None
) -> dict[str, str]:
    """Return role -> column for those of `roles`, "text" and "time", that a free column fills.

    `columns` has the roles that are taken. Raises RaytrainError if two columns fit equally well.
    """
    free = [name for name in preview.flat_names if name not in columns.values()][:_MOST_COLUMNS]
    if not free or not roles:
        return {}
    sample = _read_sample(preview, columns, free)
    if sample is None:
        return {}
    guessed = {}
    for role in roles:
        candidates = _named_columns(preview.source, sample, role, free, time_format)
        is_named = bool(candidates)
        if not is_named:
            candidates = [name for name in free if _plainly_holds(sample, role, name)]
        if role == "time":
            candidates = _readable_times(preview.source, sample, candidates, time_format)
        if not candidates:
            continue
        name = only_candidate(preview.source, role, candidates)
        if not is_named:
            say(
                f"{preview.source}: column {name!r} is read as the {role}; "
                f"{argument('columns', {role: ''})} leaves it unread"
            )
        guessed[role] = name
        free.remove(name)
    return guessed


def _read_sample(preview: Preview, columns: dict[str, str], free: list[str]) -> _FirstRows | None:
    ids = {
        role: name
        for role, name in columns.items()
        if role in ("user", "item") and name in preview.flat_names
    }
    names = [*ids.values(), *free]
    rows = preview.rows(names)
    if rows.is_empty():
        return None
    rows = rows.filter(rows[PROBLEM].is_null())
    strings = pl.DataFrame([rows[name].cast(pl.String) for name in names])
    if len(ids) == 2:
        pairs = pl.DataFrame({role: strings[name] for role, name in ids.items()})
        strings = strings.filter(pairs.to_struct().is_first_distinct())
    return _FirstRows(strings, ids)


def _named_columns(
    source: str, sample: _FirstRows, role: str, names: Sequence[str], time_format: str | None
) -> list[str]:
    """Return the best columns whose names mean `role` and whose values don't contradict that."""
    groups = by_meaning(role, names)
    for group in groups:
        fitting = [name for name in group if _may_hold(sample, role, name, time_format)]
        if fitting:
            return fitting
    named = [name for group in groups for name in group]
    empty = [name for name in named if sample.values(name).is_empty()]
    if named and not empty:
        say(
            f"{source}: column {named[0]!r} is not read, as values such as "
            f"{sample.values(named[0])[0][:40]!r} don't look like a review's {role}; "
            f"to insist, give {argument('columns', {role: named[0]})}"
        )
    return empty[:1]  # Its values may start further down.


def _may_hold(sample: _FirstRows, role: str, name: str, time_format: str | None) -> bool:
    values = sample.values(name)
    if values.is_empty():
        return False
    if values.n_unique() > 1 and sample.varies_within("item", name) is False:
        return False
    if role == "text":
        is_words = values.str.contains(r"\p{L}") & ~values.str.contains(_NESTED_VALUE)
        is_flag = values.str.to_lowercase().is_in(["true", "false", "yes", "no", "y", "n"])
        return _share(is_words & ~is_flag) >= 0.5
    if time_format or _share(values.str.contains(_DATE)) >= 0.5:
        return True
    try:
        guessed_format = choose_format("", values, None)
    except RaytrainError:
        return False
    times, _ = to_milliseconds(values, guessed_format)
    return not guessed_format.counter_step and _share(times.is_not_null()) >= 0.5


def _plainly_holds(sample: _FirstRows, role: str, name: str) -> bool:
    """Return whether a column's values alone show it to be the reviews' text or time."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    if not words.isdisjoint(_OTHER_SUBJECTS[role].split()):
        return False
    values = sample.values(name)
    if role == "text":
        has_the_form = _share(_is_prose(values)) >= 0.5
    else:
        pattern = _YEAR if "year" in words else f"{_DATE}|{_UNIX_TIME}"
        has_the_form = _share(values.str.contains(pattern)) >= 0.95
    if not has_the_form:
        return False
    varies_within_item = sample.varies_within("item", name)
    if words & _DOUBTFUL_WORDS and not varies_within_item:
        return False
    return varies_within_item is not False and sample.varies_within("user", name) is not False


def _readable_times(
    source: str, sample: _FirstRows, names: Sequence[str], time_format: str | None
) -> list[str]:
    """Return the columns whose times can be read, and report the others.

    Nobody asked for these columns, so one that is ambiguous or unusual doesn't stop the run.
    """
    if time_format:
        return list(names)
    readable = []
    for name in names:
        try:
            choose_format(f"{source}, column {name!r}", sample.values(name), None)
        except RaytrainError as error:
            say(f"Times are not read from {error}")
        else:
            readable.append(name)
    return readable


def _is_prose(values: pl.Series) -> pl.Series:
    is_sentence = values.str.contains(_FOUR_WORDS) & values.str.contains(_TWO_LOWER_CASE_WORDS)
    is_text = is_sentence | values.str.contains(_UNSPACED_SCRIPT)
    return is_text & ~values.str.contains(_NESTED_VALUE)


def _share(mask: pl.Series) -> float:
    return int(mask.sum()) / max(1, len(mask))
