"""Which column plays which role, and which published format a set of columns belongs to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raytrain.errors import RaytrainError
from raytrain.formats.schema import NoReviewsError
from raytrain.settings import suggestion

# The earlier name wins. Amazon's `asin` is one variant of the product `parent_asin`.
USUAL_NAMES = {
    "user": "user user_id reviewerID customer_id author_id uid reviewer customer username user_name author",
    "item": "item item_id parent_asin asin product_id business_id movie_id book_id gmap_id hotel_id game_id "
    "app_id recipe_id iid product business movie book",
    "rating": "rating overall stars star_rating score review_score review_rating user_rating ratings review_stars",
    "time": "unixReviewTime timestamp datetime date time review_date reviewTime created_at",
    "text": "text reviewText review_text review_body review review_content body content comment comments",
    "aspects": "aspects",
}
_FORMATS = {
    ("json", "parentasin userid"): "Amazon 2023",
    ("json", "reviewerid asin verified"): "Amazon 2018",
    ("json", "reviewerid asin"): "Amazon 2014",
    ("json", "businessid userid votes"): "Yelp, old",
    ("json", "businessid userid"): "Yelp",
    ("snap", "productid userid"): "Amazon 2013",
    ("table", "customerid productid starrating"): "amazon_reviews_us",
    ("table", "parentasin userid"): "Amazon 2023",
    ("table", "productid userid helpfulnessnumerator"): "Kaggle Amazon Fine Food",
    ("table", "businessid userid stars"): "Yelp",
}
_DESCRIBES_ITEMS = {
    "title",
    "name",
    "price",
    "categories",
    "salesrank",
    "description",
    "imurl",
    "maincategory",
}


@dataclass(frozen=True)
class Need:
    """The roles that a caller cannot do without, and those that it takes if they are there."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()


REVIEWS = Need(("user", "item", "rating"), ("time", "text", "aspects", "split"))
NEW_REVIEWS = Need(("item", "rating"), ("user", *REVIEWS.optional))
PAIRS = Need(("user", "item"))


def plain(name: str) -> str:
    """A column's name without case, punctuation, SNAP's `review/` or RecBole's `:token`."""
    bare = re.sub(r"^(review|product)/|:(token|float)(_seq)?$", "", name.strip().lower())
    return re.sub(r"[\W_]", "", bare)


_USUAL = {
    role: list(dict.fromkeys(map(plain, names.split()))) for role, names in USUAL_NAMES.items()
}


def roles_among(names: Sequence[str]) -> int:
    """How many roles have a usual name here: the sign of a header."""
    found = {plain(name) for name in names}
    return sum(not found.isdisjoint(usual) for usual in _USUAL.values())


def find(wanted: str, names: Sequence[str]) -> str | None:
    """The column that a user means by `wanted`: by its name, its name loosely, or its position."""
    if wanted in names:
        return wanted
    if loose := [name for name in names if plain(name) == plain(wanted)]:
        return loose[0]
    return (
        names[int(wanted) - 1]
        if re.fullmatch(r"[1-9][0-9]{0,5}", wanted) and int(wanted) <= len(names)
        else None
    )


def no_such_column(source: str, wanted: str, names: Sequence[str]) -> str:
    return f"{source} has no column {wanted!r}{suggestion(wanted, list(names[:40]))}"


def map_roles(
    source: str, names: Sequence[str], given: Mapping[str, str], need: Need
) -> dict[str, str]:
    """Role -> column. What the user gave comes first, and usual names fill the rest."""
    roles = need.required + need.optional
    mapping: dict[str, str] = {}
    for role in roles:
        if given.get(role):
            if (name := find(given[role], names)) is None:
                raise NoReviewsError(no_such_column(source, given[role], names))
            mapping[role] = name
    if "user" in mapping and mapping["user"] == mapping.get("item"):
        raise RaytrainError(
            f"{source}: --column names {mapping['user']!r} as both the user and the item"
        )
    for role in roles:
        free = [name for name in names if name not in mapping.values()]
        if role not in given and (name := _usual_column(source, role, free)):
            mapping[role] = name
    if missing := [role for role in need.required if role not in mapping]:
        raise NoReviewsError(_lacking(source, missing, names))
    return {role: mapping[role] for role in roles if role in mapping}


def _usual_column(source: str, role: str, names: Sequence[str]) -> str | None:
    found = [name for usual in _USUAL.get(role, []) for name in names if plain(name) == usual]
    if not found:
        return None
    # Other roles have a sound order of preference, but `stars` and `score` may measure different things.
    unranked = role == "rating" and plain(found[0]) != "rating"
    rivals = [name for name in found if unranked or plain(name) == plain(found[0])]
    if len(rivals) > 1:
        raise RaytrainError(
            f"{source}: the {role} could be {' or '.join(map(repr, rivals))}; choose with --column {role}=NAME"
        )
    return found[0]


def _lacking(source: str, missing: list[str], names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "")
    found = {plain(name) for name in names}
    if (
        "user" in missing
        and found & {"asin", "parentasin", "businessid"}
        and found & _DESCRIBES_ITEMS
    ):
        remedy = (
            "pass the review file, and this one with --business" if "businessid" in found else None
        )
        return f"{source} is item metadata, not reviews (its columns are {shown}); {remedy or 'pass the review file'}"
    flags = " ".join(f"--column {role}=NAME" for role in missing)
    return (
        f"{source} has no {' or '.join(missing)} column among {shown}; say which it is with {flags}"
    )


def format_name(family: str, syntax: str, names: Sequence[str]) -> str:
    found = {plain(name) for name in names}
    for (marked_family, marks), publisher in _FORMATS.items():
        if marked_family == family and found.issuperset(marks.split()):
            return f"{publisher} ({syntax})"
    return f"RecBole ({syntax})" if any(name.endswith(":token") for name in names) else syntax
