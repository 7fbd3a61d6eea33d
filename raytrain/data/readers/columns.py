"""Finds the column for each role by its name, and names the format that columns belong to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raytrain.config import suggestion
from raytrain.data.schema import NoReviewsError
from raytrain.errors import RaytrainError, argument

# The earlier name wins. Amazon's `asin` is one variant of the product `parent_asin`.
USUAL_NAMES = {
    "user": (
        "user user_id reviewerID customer_id author_id uid reviewer customer username user_name "
        "author"
    ),
    "item": (
        "item item_id parent_asin asin product_id business_id movie_id book_id gmap_id hotel_id "
        "game_id app_id recipe_id iid product business movie book"
    ),
    "rating": (
        "rating overall stars star_rating score review_score review_rating user_rating ratings "
        "review_stars"
    ),
    "time": "unixReviewTime timestamp datetime date time review_date reviewTime created_at",
    "text": (
        "text reviewText review_text review_body review review_content body content comment "
        "comments"
    ),
    "aspects": "aspects",
}

# The words that other names are made of. They match a name's `plain` form, so `reviews.text`,
# `ReviewsText` and `reviews_text` are alike.
_WRAPPER = "(?:data|attributes|fields|properties|node|source)?"
_REVIEW = "(?:reviews?|ratings?|comments?|feedback)"
_PERSON = (
    "(?:user|reviewer|customer|author|member|buyer|shopper|client|guest|profile|account|rater"
    "|critic|reader|player|visitor)"
)
_THING = (
    "(?:item|product|business|movie|film|book|hotel|game|app|recipe|beer|wine|restaurant|place"
    "|listing|offering|venue|anime|album|song|track|course|joke|clothing)"
)
_ID = "(?:id|uuid|key|steamid)"
_RATING = "(?:rating|score|stars?|overall|grade)"
_TEXT = "(?:text|body|content|comments?|review|feedback|opinion|message)"
_WHEN = "(?:(?:unix)?(?:date|time|datetime|timestamp)|epoch|ts)"
_ZONE = "(?:utc|gmt|unix|iso|ms)?"


def _event(verbs: str) -> str:
    """Return the pattern for names such as `created`, `created_on` and `date_created`."""
    return f"(?:{_WHEN}(?:of)?(?:{verbs})|(?:{verbs})(?:at|on)?{_WHEN}?){_ZONE}"


# Patterns for the names that mean each role, best first.
_MEANINGS = {
    "user": (
        f"{_PERSON}{{1,2}}{_ID}|{_ID}{_PERSON}",
        f"{_PERSON}s?",
        f"{_PERSON}{{1,2}}(?:name|nickname|displayname|handle)|nickname|screenname",
    ),
    "item": (
        f"{_THING}{{1,2}}{_ID}|{_ID}{_THING}",
        f"{_THING}?(?:asins?|isbn(?:10|13)?|sku|upc|ean|gtin)",
        f"{_THING}s?",
        f"{_THING}(?:name|title|handle)",
    ),
    "rating": (f"(?:{_PERSON}|{_THING}|overall|star|my)?{_RATING}(?:value|given)?",),
    "text": (
        f"(?:{_PERSON}|{_THING}|full)?{_TEXT}{{1,2}}s?",
        f"{_REVIEW}(?:description|details?|full)",
    ),
    "time": (
        f"{_WHEN}{_ZONE}|{_WHEN}(?:of)?{_REVIEW}|at",
        _event("created|creation|posted|published|written|submitted|submission|reviewed|rated"),
        _event("added"),
        _event("(?:last)?(?:updated|modified|edited)"),
        f"{_REVIEW}(?:year|month)",
    ),
}

# (family, columns that only this format has together) -> its name. The first match wins.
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
_METADATA_IDS = {"asin", "parentasin", "businessid"}
_METADATA_FIELDS = {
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
class Roles:
    """The roles that a caller requires, and those that it reads if the source has them."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()


REVIEWS = Roles(("user", "item", "rating"), ("time", "text", "aspects", "split"))
NEW_REVIEWS = Roles(("item", "rating"), ("user", *REVIEWS.optional))
PAIRS = Roles(("user", "item"))


def plain(name: str) -> str:
    """Return a column's name without case, punctuation, SNAP's `review/` or RecBole's `:token`."""
    bare = re.sub(r"^(review|product)/|:(token|float)(_seq)?$", "", name.strip().lower())
    return re.sub(r"[\W_]", "", bare)


_PLAIN_USUAL_NAMES = {
    role: list(dict.fromkeys(map(plain, names.split()))) for role, names in USUAL_NAMES.items()
}


def count_usual_roles(names: Sequence[str]) -> int:
    """Count the roles that have one of their usual names among `names`."""
    found = set(map(plain, names))
    return sum(not found.isdisjoint(usual) for usual in _PLAIN_USUAL_NAMES.values())


def count_meant_roles(names: Sequence[str]) -> int:
    """Count the roles that one of `names` means."""
    return sum(bool(by_meaning(role, names)) for role in _MEANINGS)


def by_meaning(role: str, names: Sequence[str]) -> list[list[str]]:
    """Return the names that mean `role`, in groups of equally good ones, best first."""
    plain_names = {name: plain(name) for name in names if len(name) <= 60}
    groups = []
    for meaning in _MEANINGS[role]:
        # `reviews.date` is surely the review's, whereas a `date` beside it may be the product's.
        for prefix in (_REVIEW, ""):
            pattern = re.compile(f"{_WRAPPER}{prefix}(?:{meaning})")
            group = [name for name in plain_names if pattern.fullmatch(plain_names[name])]
            if group:
                groups.append(group)
            for name in group:
                del plain_names[name]
    return groups


def find(wanted: str, names: Sequence[str]) -> str | None:
    """Return the column that `wanted` refers to: by name, by `plain` name or by position from 1."""
    if wanted in names:
        return wanted
    for name in names:
        if plain(name) == plain(wanted):
            return name
    if re.fullmatch(r"[1-9][0-9]{0,5}", wanted) and int(wanted) <= len(names):
        return names[int(wanted) - 1]
    return None


def no_such_column(source: str, wanted: str, names: Sequence[str]) -> str:
    """Word the message for a column that `source` lacks, with a suggestion."""
    return f"{source} has no column {wanted!r}{suggestion(wanted, list(names[:40]))}"


def only_candidate(source: str, role: str, candidates: Sequence[str]) -> str:
    """Return the one candidate for `role`. If there are several, raise to ask which it is."""
    if len(candidates) > 1:
        raise RaytrainError(_rivals(source, role, candidates))
    return candidates[0]


def map_roles(
    source: str, names: Sequence[str], given: Mapping[str, str], roles: Roles
) -> dict[str, str]:
    """Return role -> column: first what was `given`, then usual names, then names by meaning.

    A text or time column without a usual name is left to `guessing`, which checks its values.
    """
    all_roles = roles.required + roles.optional
    mapping = _given_columns(source, names, {role: given.get(role) for role in all_roles})
    for choose in (_usual_column, _meant_column):
        for role in all_roles:
            if role in given or role in mapping:
                continue
            name = choose(source, role, [name for name in names if name not in mapping.values()])
            if name is not None:
                mapping[role] = name
    missing = [role for role in roles.required if role not in mapping]
    if missing:
        raise NoReviewsError(_missing_roles(source, missing, names))
    return {role: mapping[role] for role in all_roles if role in mapping}


def format_name(family: str, syntax: str, names: Sequence[str]) -> str:
    """Name a source's format: its syntax, after the publisher's name if its columns show one."""
    found = set(map(plain, names))
    for (format_family, columns), publisher in _FORMATS.items():
        if format_family == family and found.issuperset(columns.split()):
            return f"{publisher} ({syntax})"
    if any(name.endswith(":token") for name in names):
        return f"RecBole ({syntax})"
    return syntax


def _given_columns(
    source: str, names: Sequence[str], given: Mapping[str, str | None]
) -> dict[str, str]:
    role_of: dict[str, str] = {}
    for role, wanted in given.items():
        if not wanted:
            continue
        name = find(wanted, names)
        if name is None:
            raise NoReviewsError(no_such_column(source, wanted, names))
        if name in role_of:
            raise RaytrainError(
                f"{source}: {argument('columns')} names {name!r} as both the {role_of[name]} and "
                f"the {role}; give each role a column of its own"
            )
        role_of[name] = role
    return {role: name for name, role in role_of.items()}


def _usual_column(source: str, role: str, names: Sequence[str]) -> str | None:
    usual_names = _PLAIN_USUAL_NAMES.get(role, [])
    found = [name for name in names if plain(name) in usual_names]
    if not found:
        return None
    found.sort(key=lambda name: usual_names.index(plain(name)))
    best = plain(found[0])
    # Other roles have a sound order of preference, but `stars` and `score` may measure different
    # things.
    if role == "rating" and best != "rating":
        return only_candidate(source, role, found)
    return only_candidate(source, role, [name for name in found if plain(name) == best])


def _meant_column(source: str, role: str, names: Sequence[str]) -> str | None:
    if role not in REVIEWS.required:
        return None
    groups = by_meaning(role, names)
    if not groups:
        return None
    if len(groups[0]) > 1:
        # A folder's table of users or items may look like this, and must not stop the run.
        raise NoReviewsError(_rivals(source, role, groups[0]))
    return groups[0][0]


def _rivals(source: str, role: str, candidates: Sequence[str]) -> str:
    message = (
        f"{source}: the {role} could be {' or '.join(map(repr, candidates))}; "
        f"choose with {argument('columns', {role: 'NAME'})}"
    )
    if role in REVIEWS.optional:
        message += f", or leave it unread with {argument('columns', {role: ''})}"
    return message


def _missing_roles(source: str, missing: list[str], names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:20])
    if len(names) > 20:
        shown += ", ..."
    found = set(map(plain, names))
    if "user" in missing and found & _METADATA_IDS and found & _METADATA_FIELDS:
        remedy = "pass the review file"
        if "businessid" in found:
            remedy += f", and this one with {argument('business')}"
        return f"{source} is item metadata, not reviews (its columns are {shown}); {remedy}"
    return (
        f"{source} has no {' or '.join(missing)} column among {shown}; "
        f"say which it is with {argument('columns', dict.fromkeys(missing, 'NAME'))}"
    )
