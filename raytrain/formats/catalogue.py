"""The public dumps that `fetch` knows, and where they are published."""

from dataclasses import dataclass

from raytrain.errors import RaytrainError
from raytrain.settings import suggestion

_UCSD = "https://mcauleylab.ucsd.edu"
_EVERY_YEAR = (
    "Automotive Books CDs_and_Vinyl Cell_Phones_and_Accessories Clothing_Shoes_and_Jewelry Digital_Music Electronics "
    "Grocery_and_Gourmet_Food Home_and_Kitchen Kindle_Store Movies_and_TV Musical_Instruments Office_Products "
    "Patio_Lawn_and_Garden Pet_Supplies Sports_and_Outdoors Tools_and_Home_Improvement Toys_and_Games Video_Games"
)
_SINCE_2018 = "All_Beauty Appliances Arts_Crafts_and_Sewing Gift_Cards Industrial_and_Scientific Magazine_Subscriptions Software"
_YELP = (
    "Yelp's data needs a sign-up, so it cannot be fetched. Accept the terms at https://www.yelp.com/dataset and "
    "download the JSON archive. Pass that file as it is: raytrain prepare FILE --where category=Restaurants --out DATA"
)


@dataclass(frozen=True)
class _Edition:
    host: str
    whole: str
    five_core: str | None
    categories: str

    def paths(self) -> dict[str, str]:
        names = sorted(f"{_EVERY_YEAR} {self.categories}".split())
        cores = (
            {f"{name}_5": self.five_core.format(name) for name in names} if self.five_core else {}
        )
        return {name: self.whole.format(name) for name in names} | cores


_EDITIONS = {
    "amazon2014": _Edition(
        "https://snap.stanford.edu",
        "data/amazon/productGraph/categoryFiles/reviews_{}.json.gz",
        "data/amazon/productGraph/categoryFiles/reviews_{}_5.json.gz",
        "Amazon_Instant_Video Apps_for_Android Baby Beauty Health_and_Personal_Care",
    ),
    "amazon2018": _Edition(
        _UCSD,
        "public_datasets/data/amazon_v2/categoryFiles/{}.json.gz",
        "public_datasets/data/amazon_v2/categoryFilesSmall/{}_5.json.gz",
        f"{_SINCE_2018} AMAZON_FASHION Luxury_Beauty Prime_Pantry",
    ),
    "amazon2023": _Edition(
        _UCSD,
        "public_datasets/data/amazon_2023/raw/review_categories/{}.jsonl.gz",
        None,
        f"{_SINCE_2018} Amazon_Fashion Baby_Products Beauty_and_Personal_Care Handmade_Products Health_and_Household "
        "Health_and_Personal_Care Subscription_Boxes Unknown",
    ),
}


@dataclass(frozen=True)
class Dump:
    edition: str
    host: str
    path: str


def look_up(name: str) -> Dump:
    """`name` is EDITION/CATEGORY, in any letter case, with `_5` after the category for its 5-core."""
    edition, _, category = name.strip().partition("/")
    edition = edition.lower()
    if edition.startswith("yelp"):
        raise RaytrainError(_YELP)
    if edition not in _EDITIONS:
        raise RaytrainError(
            f"there is no dump {name!r}; write EDITION/CATEGORY, such as amazon2023/Video_Games "
            f"(the editions are {', '.join(_EDITIONS)})"
        )
    paths = _EDITIONS[edition].paths()
    for known, path in paths.items():
        if known.lower() == category.lower().replace(" ", "_"):
            return Dump(edition, _EDITIONS[edition].host, path)
    whole = [known for known in paths if not known.endswith("_5")]
    if category.endswith("_5") and not _EDITIONS[edition].five_core:
        raise RaytrainError(
            f"{edition} has no 5-core with text; fetch the whole category and prepare it with --core 5"
        )
    raise RaytrainError(f"{edition} has no category {category!r}{suggestion(category, whole)}")
