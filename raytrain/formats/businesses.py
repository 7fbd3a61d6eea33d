"""Selects businesses from Yelp's business file, by category or by any of its other fields."""

from collections.abc import Sequence

import polars as pl

from raytrain.errors import RaytrainError
from raytrain.formats.blobs import Blob
from raytrain.formats.columns import Need, find, no_such_column, plain
from raytrain.formats.options import Condition
from raytrain.formats.schema import PIECE_BYTES, POSITION, PROBLEM
from raytrain.formats.text_sources import HEAD_BYTES, recognise
from raytrain.settings import suggestion


def select_businesses(blob: Blob, conditions: Sequence[Condition]) -> pl.Series:
    """The ids of the businesses that meet every condition."""
    file, layout = recognise(
        blob, blob.head(HEAD_BYTES), {"item": "business_id", "text": "categories"}, Need(())
    )

    def column(wanted: str) -> str:
        wanted = "categories" if plain(wanted) == "category" else wanted
        if (name := find(wanted, layout.names)) is None:
            raise RaytrainError(
                f"--where: {no_such_column(f'the business file {blob}', wanted, layout.names)}"
            )
        return name

    ids, names = column("business_id"), [column(condition.column) for condition in conditions]
    parts = []
    for chunk in file.chunks(PIECE_BYTES):
        lines, rows = chunk.parse(file.parser, list(dict.fromkeys([ids, *names])))
        # One lost business would take all its reviews out of the domain unseen.
        for broken in rows.filter(rows[PROBLEM].is_not_null()).head(1).to_dicts():
            raise RaytrainError(
                f"{blob}, {chunk.place(lines, broken[POSITION])}: {broken[PROBLEM]}; mend or remove it"
            )
        parts.append(rows)
    if not parts:
        raise RaytrainError(f"the business file {blob} has no rows")
    businesses = pl.concat(parts)
    is_chosen = businesses[ids].is_not_null()
    for condition, name in zip(conditions, names, strict=True):
        cells = businesses[name]
        is_chosen &= (
            _in_category(blob, cells, condition)
            if plain(name) == "categories"
            else condition.holds(cells)
        )
    if not is_chosen.any():
        raise RaytrainError(
            f"no business in {blob} has {' and '.join(map(str, conditions))}; change --where"
        )
    return businesses[ids].filter(is_chosen)


def _in_category(blob: Blob, cells: pl.Series, condition: Condition) -> pl.Series:
    # Old files have a list, new ones "Food, Bakeries". Names hold commas too, so the text is searched, not split.
    listed = cells.fill_null("").str.replace_all(r"""^\[["']?|["']?\]$""", "")
    listed = listed.str.replace_all(r"""["']?\s*[,;]\s*["']?""", ",")
    fenced = "," + listed.str.to_lowercase() + ","
    is_in = pl.repeat(False, len(cells), eager=True)
    for value in condition.values:
        wanted = ",".join(part.strip() for part in value.lower().split(","))
        has_it = fenced.str.contains(f",{wanted},", literal=True)
        if not has_it.any():
            commonest = (
                listed.str.split(",")
                .explode(empty_as_null=False)
                .value_counts(sort=True)[:, 0]
                .to_list()
            )
            hint = suggestion(value, commonest)
            hint = hint if "did you mean" in hint else suggestion(value, commonest[:10])
            raise RaytrainError(f"no business in {blob} has the category {value!r}{hint}")
        is_in |= has_it
    return is_in != condition.negated
