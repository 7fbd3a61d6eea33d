"""A seeded generator of reviews with planted tastes, aspects and wording, in two domains with shared users.

Every user has a bias, a taste vector and aspects they care about; every item has a quality, traits and a quality on
each aspect. A review's stars follow from all of these, and its sentences name aspects with words of the right
polarity, some of them negated. Popularity and activity have long tails.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Domain = Literal["films", "books"]

# The k-th aspects of the two domains answer to the same concern of a user.
ASPECTS: dict[Domain, list[str]] = {
    "films": [
        "plot",
        "acting",
        "soundtrack",
        "ending",
        "dialogue",
        "pacing",
        "scenery",
        "director",
    ],
    "books": ["plot", "characters", "prose", "ending", "dialogue", "chapters", "cover", "author"],
}
PRAISE = ["great", "excellent", "wonderful", "superb", "brilliant", "good"]
BLAME = ["awful", "boring", "terrible", "weak", "poor", "bad"]
_GLUE = ["the", "and", "it", "to", "i", "of", "this", "is", "for", "that", "in", "with"]
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]
_RANK = 3
_MENTIONS = 3
_CHUNK = 100_000


@dataclass(frozen=True)
class World:
    """Who and what there is. `words` is the mean length of a review; a larger `tail` concentrates the reviews."""

    users: int = 600
    items: int = 200
    seed: int = 0
    words: int = 30
    vocabulary: int = 2_000
    user_tail: float = 0.7
    item_tail: float = 1.0

    @classmethod
    def sized(cls, reviews: int, seed: int = 0) -> "World":
        """The proportions of a real 5-core dump: 10 reviews a user, 40 an item, 90 words each."""
        return cls(
            users=max(reviews // 10, 1),
            items=max(reviews // 40, 50),
            seed=seed,
            words=90,
            vocabulary=50_000,
        )


def reviews(count: int, world: World | None = None, domain: Domain = "films") -> pa.Table:
    """`count` rows of user, item, rating, time (seconds) and text. As in real dumps, some pairs repeat."""
    return pa.concat_tables(chunks(count, world or World(), domain))


def write(path: Path, count: int, world: World | None = None, domain: Domain = "films") -> Path:
    """The same rows as `reviews`, streamed to JSON Lines with Amazon's field names."""
    names = {
        "user": "reviewerID",
        "item": "asin",
        "rating": "overall",
        "time": "unixReviewTime",
        "text": "reviewText",
    }
    with path.open("wb") as file:
        for chunk in chunks(count, world or World(), domain):
            pl.DataFrame(chunk).rename(names).write_ndjson(file)
    return path


def chunks(count: int, world: World, domain: Domain) -> Iterator[pa.Table]:
    stream = 1 + list(ASPECTS).index(domain)
    people, things = (
        np.random.default_rng([world.seed, 0]),
        np.random.default_rng([world.seed, stream]),
    )
    bias, taste = people.normal(0, 0.5, world.users), people.normal(0, 0.65, (world.users, _RANK))
    concern = people.dirichlet(np.full(len(ASPECTS[domain]), 0.7), world.users).cumsum(1)
    activity = _long_tail(people, world.users, world.user_tail)
    quality, traits = (
        things.normal(0, 0.5, world.items),
        things.normal(0, 0.65, (world.items, _RANK)),
    )
    merit = things.normal(0, 0.6, (world.items, len(ASPECTS[domain])))
    popularity = _long_tail(things, world.items, world.item_tail)
    writer = _Writer(world, domain)

    for start in range(0, count, _CHUNK):
        rng, n = np.random.default_rng([world.seed, stream, start]), min(_CHUNK, count - start)
        user, item = activity.searchsorted(rng.random(n)), popularity.searchsorted(rng.random(n))
        aspect = (rng.random((n, _MENTIONS, 1)) > concern[user, None, :-1]).sum(2)
        liking = bias[user] + quality[item] + (taste[user] * traits[item]).sum(1)
        opinion = liking[:, None] + merit[item[:, None], aspect] + rng.normal(0, 0.5, aspect.shape)
        yield pa.table(
            {
                "user": _ids("U", user),
                "item": _ids(domain[0].upper(), item),
                "rating": np.clip(np.rint(3.4 + opinion.mean(1) + rng.normal(0, 0.3, n)), 1, 5),
                "time": rng.integers(1_300_000_000, 1_700_000_000, n),
                "text": writer.texts(rng, aspect, opinion > -0.3),
            }
        )


def _long_tail(rng: np.random.Generator, size: int, spread: float) -> NDArray[np.float64]:
    """The cumulative shares of a log-normal population."""
    shares = rng.lognormal(0, spread, size).cumsum()
    return shares / shares[-1]


def _ids(prefix: str, numbers: NDArray[np.int64]) -> pa.Array:
    return (prefix + pl.Series(numbers).cast(pl.String).str.zfill(9)).to_arrow()


class _Writer:
    """Sentences such as "The plot was not good." followed by Zipf-distributed made-up words."""

    def __init__(self, world: World, domain: Domain) -> None:
        self.filler = max(world.words - 5 * _MENTIONS, 0)
        sentences = [
            f"The {aspect} was {'not ' + opposite[k] if negated else 'really ' + fitting[k]}."
            for aspect in ASPECTS[domain]
            for fitting, opposite in ((BLAME, PRAISE), (PRAISE, BLAME))
            for negated in (False, True)
            for k in range(len(PRAISE))
        ]
        base = len(_SYLLABLES)
        made_up = [
            "".join(_SYLLABLES[n // base**p % base] for p in range(3))
            for n in range(world.vocabulary)
        ]
        self.first_word = len(sentences)
        self.phrases = pa.array(sentences + _GLUE + made_up, pa.large_string())

    def texts(
        self, rng: np.random.Generator, aspect: NDArray[np.int64], pleased: NDArray[np.bool_]
    ) -> pa.Array:
        lengths = _MENTIONS + (self.filler * rng.gamma(2, 0.5, len(aspect))).astype(np.int64)
        offsets = np.concatenate([[0], lengths.cumsum()])
        zipf = (len(self.phrases) - self.first_word + 1) ** rng.random(
            offsets[-1], dtype=np.float32
        )
        tokens = np.minimum(zipf.astype(np.int32) + self.first_word - 1, len(self.phrases) - 1)
        kind = (aspect * 2 + pleased) * 2 + (rng.random(aspect.shape) < 0.15)
        tokens[offsets[:-1, None] + np.arange(_MENTIONS)] = kind * len(PRAISE) + rng.integers(
            0, len(PRAISE), kind.shape
        )
        words = pa.LargeListArray.from_arrays(offsets, self.phrases.take(tokens))
        return pc.binary_join(words, pa.scalar(" ", pa.large_string()))
