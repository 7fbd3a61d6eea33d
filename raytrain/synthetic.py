"""A seeded generator of reviews with planted structure, in two domains that share their users.

Every user has a bias, a taste vector and aspects that they care about. Every item has a bias, a
vector of traits and a quality on each aspect. A review's stars follow from all of these, and its
sentences name aspects with words of the right polarity, some of them negated. Items' popularity and
users' activity have long tails.

The rows depend on the order in which random numbers are drawn, so keep that order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Domain = Literal["films", "books"]

# A user cares as much about the k-th aspect of one domain as about the k-th of the other.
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

_STOP_WORDS = ["the", "and", "it", "to", "i", "of", "this", "is", "for", "that", "in", "with"]
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]
_RANK = 3  # The size of the vectors of tastes and traits.
_MENTIONS = 3  # The sentences about aspects in each review.
_SENTENCE_WORDS = 5
_NEGATED_SHARE = 0.15
_CHUNK_ROWS = 100_000
_AMAZON_FIELDS = {
    "user": "reviewerID",
    "item": "asin",
    "rating": "overall",
    "time": "unixReviewTime",
    "text": "reviewText",
}


@dataclass(frozen=True)
class World:
    """The settings of the generator.

    Attributes:
        users: The number of users, whom the domains share.
        items: The number of items in each domain.
        seed: Decides the users, the items and the reviews.
        words: The mean number of words in a review.
        vocabulary: The number of made-up words that fill a review up to its length.
        user_tail: The deviation of the logarithm of users' activity. The larger it is, the more of
            the reviews a few users write.
        item_tail: The same for items' popularity.
    """

    users: int = 600
    items: int = 200
    seed: int = 0
    words: int = 30
    vocabulary: int = 2_000
    user_tail: float = 0.7
    item_tail: float = 1.0

    @classmethod
    def sized(cls, reviews: int, seed: int = 0) -> "World":
        """Return settings like a real 5-core dump: 10 reviews a user, 40 an item, 90 words each."""
        return cls(
            users=max(reviews // 10, 1),
            items=max(reviews // 40, 50),
            seed=seed,
            words=90,
            vocabulary=50_000,
        )


def reviews(count: int, world: World | None = None, domain: Domain = "films") -> pa.Table:
    """Generate `count` rows of user, item, rating (1 to 5), time (Unix seconds) and text.

    As in real dumps, some pairs of a user and an item repeat.
    """
    return pa.concat_tables(chunks(count, world or World(), domain))


def write(path: Path, count: int, world: World | None = None, domain: Domain = "films") -> Path:
    """Stream the rows of `reviews` to JSON Lines with Amazon's field names, and return `path`."""
    with path.open("wb") as file:
        for chunk in chunks(count, world or World(), domain):
            pl.DataFrame(chunk).rename(_AMAZON_FIELDS).write_ndjson(file)
    return path


def chunks(count: int, world: World, domain: Domain) -> Iterator[pa.Table]:
    """Yield the rows of `reviews` in tables of bounded size."""
    n_aspects = len(ASPECTS[domain])
    # The users have random stream 0, so they are the same in both domains.
    domain_stream = 1 + list(ASPECTS).index(domain)
    users = _PlantedUsers(np.random.default_rng([world.seed, 0]), world, n_aspects)
    items = _PlantedItems(np.random.default_rng([world.seed, domain_stream]), world, n_aspects)
    text_generator = _TextGenerator(world, domain)

    for start in range(0, count, _CHUNK_ROWS):
        rng = np.random.default_rng([world.seed, domain_stream, start])
        size = min(_CHUNK_ROWS, count - start)
        user = users.cumulative_activity.searchsorted(rng.random(size))
        item = items.cumulative_popularity.searchsorted(rng.random(size))

        # `aspect` and `opinion` have the shape (reviews, mentions).
        draws = rng.random((size, _MENTIONS, 1))
        aspect = (draws > users.cumulative_concern[user, None, :-1]).sum(axis=2)
        affinity = (users.taste[user] * items.traits[item]).sum(axis=1)
        liking = users.bias[user] + items.bias[item] + affinity
        aspect_quality = items.aspect_quality[item[:, None], aspect]
        opinion = liking[:, None] + aspect_quality + rng.normal(0, 0.5, aspect.shape)

        stars = 3.4 + opinion.mean(axis=1) + rng.normal(0, 0.3, size)
        time = rng.integers(1_300_000_000, 1_700_000_000, size)
        text = text_generator.generate(rng, aspect, is_positive=opinion > -0.3)
        yield pa.table(
            {
                "user": _format_ids("U", user),
                "item": _format_ids(domain[0].upper(), item),
                "rating": np.clip(np.rint(stars), 1, 5),
                "time": time,
                "text": text,
            }
        )


class _PlantedUsers:
    """The users' true parameters, with a row for each user."""

    def __init__(self, rng: np.random.Generator, world: World, n_aspects: int) -> None:
        self.bias = rng.normal(0, 0.5, world.users)
        self.taste = rng.normal(0, 0.65, (world.users, _RANK))
        concern = rng.dirichlet(np.full(n_aspects, 0.7), world.users)
        self.cumulative_concern = concern.cumsum(axis=1)
        self.cumulative_activity = _long_tailed_cdf(rng, world.users, world.user_tail)


class _PlantedItems:
    """One domain's items' true parameters, with a row for each item."""

    def __init__(self, rng: np.random.Generator, world: World, n_aspects: int) -> None:
        self.bias = rng.normal(0, 0.5, world.items)
        self.traits = rng.normal(0, 0.65, (world.items, _RANK))
        self.aspect_quality = rng.normal(0, 0.6, (world.items, n_aspects))
        self.cumulative_popularity = _long_tailed_cdf(rng, world.items, world.item_tail)


class _TextGenerator:
    """Writes sentences such as "The plot was not good.", then Zipf-distributed filler words."""

    def __init__(self, world: World, domain: Domain) -> None:
        self.mean_filler_words = max(world.words - _SENTENCE_WORDS * _MENTIONS, 0)
        # Every sentence, as a flattened array of aspects x positive x negated x adjectives.
        no_or_yes = (False, True)
        choices = product(ASPECTS[domain], no_or_yes, no_or_yes, range(len(PRAISE)))
        sentences = [_sentence(*choice) for choice in choices]
        self.sentence_shape = (len(ASPECTS[domain]), 2, 2, len(PRAISE))
        filler_words = _STOP_WORDS + [_made_up_word(number) for number in range(world.vocabulary)]
        self.n_sentences = len(sentences)
        self.n_filler_words = len(filler_words)
        self.phrases = pa.array(sentences + filler_words, pa.large_string())

    def generate(
        self, rng: np.random.Generator, aspect: NDArray[np.int64], is_positive: NDArray[np.bool_]
    ) -> pa.Array:
        """Return each review's text. Both arrays have the shape (reviews, mentions)."""
        filler_counts = self.mean_filler_words * rng.gamma(2, 0.5, len(aspect))
        phrase_counts = _MENTIONS + filler_counts.astype(np.int64)
        offsets = np.concatenate([[0], phrase_counts.cumsum()])

        # Every slot gets a filler word, and then each review's first slots get its sentences.
        zipf_ranks = (self.n_filler_words + 1) ** rng.random(offsets[-1], dtype=np.float32)
        phrase_ids = zipf_ranks.astype(np.int32) + (self.n_sentences - 1)
        phrase_ids = np.minimum(phrase_ids, len(self.phrases) - 1)

        is_negated = rng.random(aspect.shape) < _NEGATED_SHARE
        adjective = rng.integers(0, len(PRAISE), aspect.shape)
        choices = (aspect, is_positive, is_negated, adjective)
        sentence_slots = offsets[:-1, None] + np.arange(_MENTIONS)
        phrase_ids[sentence_slots] = np.ravel_multi_index(choices, self.sentence_shape)

        phrases = pa.LargeListArray.from_arrays(offsets, self.phrases.take(phrase_ids))
        return pc.binary_join(phrases, pa.scalar(" ", pa.large_string()))


def _sentence(aspect: str, is_positive: bool, is_negated: bool, adjective: int) -> str:
    if is_negated:
        opposites = BLAME if is_positive else PRAISE
        return f"The {aspect} was not {opposites[adjective]}."
    adjectives = PRAISE if is_positive else BLAME
    return f"The {aspect} was really {adjectives[adjective]}."


def _made_up_word(number: int) -> str:
    """Spell `number` with three syllables as its digits."""
    base = len(_SYLLABLES)
    digits = [number // base**place % base for place in range(3)]
    return "".join(_SYLLABLES[digit] for digit in digits)


def _long_tailed_cdf(rng: np.random.Generator, size: int, sigma: float) -> NDArray[np.float64]:
    """Return the cumulative shares, shape (size,), of log-normally distributed weights."""
    cumulative_weights = rng.lognormal(0, sigma, size).cumsum()
    return cumulative_weights / cumulative_weights[-1]


def _format_ids(prefix: str, numbers: NDArray[np.int64]) -> pa.Array:
    digits = pl.Series(numbers).cast(pl.String).str.zfill(9)
    return (prefix + digits).to_arrow()
