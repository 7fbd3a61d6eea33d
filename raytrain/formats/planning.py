"""Makes a source's plan from its first rows and the user's options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from raytrain.errors import RaytrainError
from raytrain.formats.columns import USUAL_NAMES, Need, find, format_name, map_roles, no_such_column
from raytrain.formats.options import Condition, ReadOptions
from raytrain.formats.plans import NOT_A_NUMBER, Plan
from raytrain.formats.schema import PROBLEM, NoReviewsError
from raytrain.formats.times import choose_formats
from raytrain.progress import say


@dataclass(frozen=True)
class Request:
    """What the caller wants of every source."""

    options: ReadOptions
    need: Need
    select_businesses: Callable[[Sequence[Condition]], pl.Series] | None = None


@dataclass(frozen=True)
class Preview:
    """What a source's head shows. `rows` reads the given columns of its first rows."""

    source: str
    family: str
    syntax: str
    names: Sequence[str]
    rows: Callable[[Sequence[str]], pl.DataFrame]
    implied: dict[str, str] = field(default_factory=dict)
    may_gain_columns: bool = False


def make_plan(preview: Preview, request: Request) -> Plan:
    options, source = request.options, preview.source
    given = {**preview.implied, **options.columns}
    names = [*preview.names, *_expected_later(preview, request)]
    columns = map_roles(source, names, given, request.need)
    own = [
        replace(each, column=name)
        for each in options.conditions
        if (name := find(each.column, names))
    ]
    foreign = [each for each in options.conditions if not find(each.column, names)]
    if foreign and not request.select_businesses:
        hint = (
            "; for a column of Yelp's business file, add --business FILE"
            if find("business_id", names)
            else ""
        )
        raise RaytrainError(f"--where: {no_such_column(source, foreign[0].column, names)}{hint}")
    unseen = [
        role
        for role in ("time", "text", "aspects")
        if role in request.need.optional and role not in given
    ]
    plan = Plan(
        source=source,
        format=format_name(preview.family, preview.syntax, names),
        columns=columns,
        late_columns={
            role: tuple(name for name in USUAL_NAMES[role].split() if name not in names)
            for role in unseen
            if preview.may_gain_columns and role not in columns
        },
        conditions=tuple(own),
        items=request.select_businesses(foreign) if foreign and request.select_businesses else None,
        time_formats=(),
        has_guarded_ids=preview.syntax.startswith(("CSV", "TSV")),
        # SNAP gives every anonymous review to this one user.
        anonymous_user="unknown" if preview.family == "snap" else None,
    )
    rows = preview.rows(plan.needed)
    if rows.is_empty():
        raise NoReviewsError(f"{source} has no rows")
    times = plan.time_cells(rows.filter(rows[PROBLEM].is_null()))
    plan = replace(plan, time_formats=choose_formats(source, times, options.time_format))
    if (
        (plan.convert(rows)[1] == NOT_A_NUMBER).fill_null(False).all()
    ):  # Say so now, not after the whole file.
        raise RaytrainError(
            f"{source}: the rating column {columns['rating']!r} holds values such as "
            f"{str(rows[columns['rating']][0])[:40]!r}, not numbers; choose another with --column rating=NAME"
        )
    return plan


def _expected_later(preview: Preview, request: Request) -> list[str]:
    """Optional fields that the user named and the head of a JSON file lacks."""
    asked = [
        request.options.columns.get(role)
        for role in request.need.optional
        if preview.may_gain_columns
    ]
    later = [name for name in asked if name and not find(name, preview.names)]
    for name in later:
        say(
            f"{preview.source}: the first rows have no field {name!r}; it is read wherever it appears"
        )
    return later
