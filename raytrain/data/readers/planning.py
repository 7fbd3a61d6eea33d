"""Makes a source's `ReadPlan` from its first rows and the user's options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from raytrain.data.readers import damaged_ids
from raytrain.data.readers.columns import (
    PAIRS,
    USUAL_NAMES,
    Roles,
    find,
    format_name,
    map_roles,
    no_such_column,
)
from raytrain.data.readers.guessing import guess_columns
from raytrain.data.readers.options import Condition, ReadOptions
from raytrain.data.readers.plans import NOT_A_NUMBER, ReadPlan
from raytrain.data.readers.times import TimeFormat, choose_format
from raytrain.data.schema import PROBLEM, NoReviewsError, Preview
from raytrain.errors import RaytrainError, argument
from raytrain.io.progress import say


@dataclass(frozen=True)
class Request:
    """What the caller wants of every source."""

    options: ReadOptions
    need: Roles
    select_businesses: Callable[[Sequence[Condition], str | None], pl.Series] | None = None
    """Maps conditions and an encoding to the ids that Yelp's business file has for them."""


def make_plan(preview: Preview, request: Request) -> ReadPlan:
    """Choose a source's columns, filters and time format. Raise if its first rows don't fit."""
    options = request.options
    source = preview.source
    given = {**preview.implied, **options.columns}
    names = [*preview.names, *_expected_later(preview, request)]
    columns = map_roles(source, names, given, request.need)

    unfilled = [role for role in request.need.optional if role not in given | columns]
    guessable = [role for role in ("time", "text") if role in unfilled]
    guessed = guess_columns(preview, columns, guessable, options.time_format)
    late_roles = [role for role in unfilled if preview.may_gain_columns and role not in guessed]

    conditions, items = _resolve_where(source, names, request)
    plan = ReadPlan(
        source=source,
        format=format_name(preview.family, preview.syntax, names),
        columns=_in_order(columns | guessed, request.need),
        late_columns=_late_columns(late_roles, names),
        conditions=conditions,
        items=items,
        has_guarded_ids=preview.syntax.startswith(("CSV", "TSV")),
        is_pairs=request.need == PAIRS,
        time_format=TimeFormat(),
        time_is_guessed="time" in guessed,
    )

    rows = preview.rows(plan.needed)
    if rows.is_empty():
        raise NoReviewsError(f"{source} has no rows")
    times = plan.time_cells(rows.filter(rows[PROBLEM].is_null()))
    time_format = choose_format(source, times, options.time_format)
    if time_format.caveat:
        say(f"{source}: the numbers in column {plan.columns['time']!r} {time_format.caveat}")
    plan = replace(plan, time_format=time_format)
    _check_first_rows(plan, rows)
    return plan


def _expected_later(preview: Preview, request: Request) -> list[str]:
    """Return the optional fields that the user named and the first records of a JSON file lack."""
    if not preview.may_gain_columns:
        return []
    asked = [request.options.columns.get(role) for role in request.need.optional]
    later = [name for name in asked if name and not find(name, preview.names)]
    for name in later:
        say(
            f"{preview.source}: the first rows have no field {name!r}; "
            "it is read wherever it appears"
        )
    return later


def _in_order(columns: Mapping[str, str], roles: Roles) -> dict[str, str]:
    return {role: columns[role] for role in roles.required + roles.optional if role in columns}


def _late_columns(roles: Sequence[str], names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    late_columns = {}
    for role in ("time", "text", "aspects"):
        if role in roles:
            usual_names = USUAL_NAMES[role].split()
            late_columns[role] = tuple(name for name in usual_names if name not in names)
    return late_columns


def _resolve_where(
    source: str, names: Sequence[str], request: Request
) -> tuple[tuple[Condition, ...], pl.Series | None]:
    """Return the conditions on the source's own columns, and the items that the others select."""
    own = []
    on_businesses = []
    for condition in request.options.conditions:
        name = find(condition.column, names)
        if name:
            own.append(replace(condition, column=name))
        else:
            on_businesses.append(condition)
    if not on_businesses:
        return tuple(own), None
    if request.select_businesses:
        return tuple(own), request.select_businesses(on_businesses, request.options.encoding)
    message = f"{argument('where')}: {no_such_column(source, on_businesses[0].column, names)}"
    if find("business_id", names):
        message += f"; for a column of Yelp's business file, add {argument('business', 'FILE')}"
    raise RaytrainError(message)


def _check_first_rows(plan: ReadPlan, rows: pl.DataFrame) -> None:
    """Raise for what the first rows already show, rather than after the whole file."""
    values, problems = plan.convert(rows)
    for role in ("user", "item"):
        damaged_ids.refuse_truncated_sample(plan.source, role, values[role])
    if (problems == NOT_A_NUMBER).fill_null(False).all():
        name = plan.columns["rating"]
        raise RaytrainError(
            f"{plan.source}: the rating column {name!r} holds values such as "
            f"{str(rows[name][0])[:40]!r}, not numbers; choose another with "
            f"{argument('columns', {'rating': 'NAME'})}"
        )
