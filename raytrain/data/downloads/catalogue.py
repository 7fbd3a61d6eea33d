"""The public dumps that `fetch` knows, and where they are published."""

from dataclasses import dataclass

from raytrain.config import suggestion
from raytrain.errors import RaytrainError, argument

_UCSD = "https://mcauleylab.ucsd.edu"
_CATEGORIES_OF_EVERY_YEAR = (
    "Automotive Books CDs_and_Vinyl Cell_Phones_and_Accessories Clothing_Shoes_and_Jewelry "
    "Digital_Music Electronics Grocery_and_Gourmet_Food Home_and_Kitchen Kindle_Store "
    "Movies_and_TV Musical_Instruments Office_Products Patio_Lawn_and_Garden Pet_Supplies "
    "Sports_and_Outdoors Tools_and_Home_Improvement Toys_and_Games Video_Games"
)
_CATEGORIES_SINCE_2018 = (
    "All_Beauty Appliances Arts_Crafts_and_Sewing Gift_Cards Industrial_and_Scientific "
    "Magazine_Subscriptions Software"
)


@dataclass(frozen=True)
class _Edition:
    """One year's dumps. Its paths are templates, with `{}` for the category."""

    host: str
    whole_path: str
    five_core_path: str | None
    extra_categories: str

    @property
    def categories(self) -> list[str]:
        """All of the edition's categories, sorted."""
        return sorted(f"{_CATEGORIES_OF_EVERY_YEAR} {self.extra_categories}".split())

    def paths(self) -> dict[str, str]:
        """Return the path on the host for each CATEGORY, and for each CATEGORY_5 if it has them."""
        paths = {name: self.whole_path.format(name) for name in self.categories}
        if self.five_core_path:
            paths |= {f"{name}_5": self.five_core_path.format(name) for name in self.categories}
        return paths


_EDITIONS = {
    "amazon2014": _Edition(
        host="https://snap.stanford.edu",
        whole_path="data/amazon/productGraph/categoryFiles/reviews_{}.json.gz",
        five_core_path="data/amazon/productGraph/categoryFiles/reviews_{}_5.json.gz",
        extra_categories=(
            "Amazon_Instant_Video Apps_for_Android Baby Beauty Health_and_Personal_Care"
        ),
    ),
    "amazon2018": _Edition(
        host=_UCSD,
        whole_path="public_datasets/data/amazon_v2/categoryFiles/{}.json.gz",
        five_core_path="public_datasets/data/amazon_v2/categoryFilesSmall/{}_5.json.gz",
        extra_categories=f"{_CATEGORIES_SINCE_2018} AMAZON_FASHION Luxury_Beauty Prime_Pantry",
    ),
    "amazon2023": _Edition(
        host=_UCSD,
        whole_path="public_datasets/data/amazon_2023/raw/review_categories/{}.jsonl.gz",
        five_core_path=None,
        extra_categories=(
            f"{_CATEGORIES_SINCE_2018} Amazon_Fashion Baby_Products Beauty_and_Personal_Care "
            "Handmade_Products Health_and_Household Health_and_Personal_Care Subscription_Boxes "
            "Unknown"
        ),
    ),
}


@dataclass(frozen=True)
class Dump:
    """One published file, at `host`/`path`."""

    edition: str
    host: str
    path: str


def look_up(name: str) -> Dump:
    """Return the dump EDITION/CATEGORY, in any letter case. CATEGORY_5 is a category's 5-core."""
    edition_name, _, category = name.strip().partition("/")
    edition_name = edition_name.lower()
    if edition_name.startswith("yelp"):
        raise RaytrainError(
            "Yelp's data needs a sign-up, so it cannot be fetched. Accept the terms at "
            "https://www.yelp.com/dataset and download the JSON archive. Pass that file to prepare "
            f"as it is, with a selection such as {argument('where', 'category=Restaurants')}"
        )
    if edition_name not in _EDITIONS:
        raise RaytrainError(
            f"there is no dump {name!r}; write EDITION/CATEGORY, such as amazon2023/Video_Games "
            f"(the editions are {', '.join(_EDITIONS)})"
        )
    edition = _EDITIONS[edition_name]
    wanted = category.lower().replace(" ", "_")
    for known, path in edition.paths().items():
        if known.lower() == wanted:
            return Dump(edition_name, edition.host, path)
    if category.endswith("_5") and not edition.five_core_path:
        raise RaytrainError(
            f"{edition_name} has no 5-core with text; fetch the whole category and prepare it "
            f"with {argument('core', 5)}"
        )
    hint = suggestion(category, edition.categories)
    raise RaytrainError(f"{edition_name} has no category {category!r}{hint}")
