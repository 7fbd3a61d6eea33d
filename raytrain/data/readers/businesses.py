"""Selects businesses from Yelp's business file, by category or by any of its other fields."""

from collections.abc import Sequence

import polars as pl

from raytrain.config import suggestion
from raytrain.data.readers import invalid_bytes
from raytrain.data.readers.blobs import Blob
from raytrain.data.readers.chunks import TextFile
from raytrain.data.readers.columns import Roles, find, no_such_column, plain
from raytrain.data.readers.options import Condition
from raytrain.data.readers.text_sources import HEAD_BYTES, recognise
from raytrain.data.schema import PIECE_BYTES, POSITION, PROBLEM
from raytrain.errors import RaytrainError, argument

# The names by which the header of a business file in CSV is found.
_HEADER_NAMES = {"item": "business_id", "text": "categories"}


def select_businesses(
    blob: Blob, conditions: Sequence[Condition], encoding: str | None = None
) -> pl.Series:
    """Return the ids of the businesses in `blob` that meet every condition."""
    blob = blob.with_encoding(encoding)
    file, layout, _ = recognise(blob, blob.head(HEAD_BYTES), _HEADER_NAMES, Roles(()))
    id_column = _find_column(blob, "business_id", layout.names)
    columns = [_find_column(blob, condition.column, layout.names) for condition in conditions]
    businesses = _read_businesses(file, list(dict.fromkeys([id_column, *columns])))

    is_chosen = businesses[id_column].is_not_null()
    for condition, name in zip(conditions, columns, strict=True):
        if plain(name) == "categories":
            is_chosen &= _meets_category(blob, businesses[name], condition)
        else:
            is_chosen &= condition.holds(businesses[name])
    if not is_chosen.any():
        wanted = " and ".join(map(str, conditions))
        raise RaytrainError(f"no business in {blob} has {wanted}; change {argument('where')}")
    return businesses[id_column].filter(is_chosen)


def _find_column(blob: Blob, wanted: str, names: Sequence[str]) -> str:
    if plain(wanted) == "category":
        wanted = "categories"
    name = find(wanted, names)
    if name is None:
        problem = no_such_column(f"the business file {blob}", wanted, names)
        raise RaytrainError(f"{argument('where')}: {problem}")
    return name


def _read_businesses(file: TextFile, columns: list[str]) -> pl.DataFrame:
    """Read every business. One that was lost would take its reviews out of the domain unseen."""
    parts = []
    for chunk in file.chunks(PIECE_BYTES):
        for block in chunk.blocks(file.parser):
            rows = block.parse(file.parser, columns)
            broken = rows.filter(rows[PROBLEM].is_not_null())
            if len(broken):
                place = block.place(broken[POSITION][0])
                reason = broken[PROBLEM][0]
                raise RaytrainError(f"{file.blob}, {place}: {reason}; mend or remove it")
            undecodable = invalid_bytes.rows_with_invalid_bytes(block, rows, columns)
            if len(undecodable):
                raise invalid_bytes.not_utf8(block, undecodable)
            parts.append(rows)
    if not parts:
        raise RaytrainError(f"the business file {file.blob} has no rows")
    return pl.concat(parts)


def _meets_category(blob: Blob, cells: pl.Series, condition: Condition) -> pl.Series:
    # Old files have a list, and new ones "Food, Bakeries". Both become "Food,Bakeries".
    listed = cells.fill_null("").str.replace_all(r"""^\[["']?|["']?\]$""", "")
    listed = listed.str.replace_all(r"""["']?\s*[,;]\s*["']?""", ",")
    # A category's name may hold commas too, so the text is searched rather than split.
    searched = "," + listed.str.to_lowercase() + ","
    has_any = pl.repeat(False, len(cells), eager=True)
    for category in condition.values:
        wanted = ",".join(part.strip() for part in category.lower().split(","))
        has_category = searched.str.contains(f",{wanted},", literal=True)
        if not has_category.any():
            hint = _suggest_category(category, listed)
            raise RaytrainError(f"no business in {blob} has the category {category!r}{hint}")
        has_any |= has_category
    return ~has_any if condition.negated else has_any


def _suggest_category(wanted: str, listed: pl.Series) -> str:
    """Suggest a category that is spelt like `wanted`, or else the ten commonest."""
    categories = listed.str.split(",").explode(empty_as_null=False)
    commonest_first = categories.value_counts(sort=True).to_series().to_list()
    hint = suggestion(wanted, commonest_first)
    if "did you mean" in hint:
        return hint
    return suggestion(wanted, commonest_first[:10])
