"""How good the mined aspects and their sentiments are. Needs scikit-learn.

    python benchmarks/aspects.py FOLDER

FOLDER holds hu-liu/ (Hu and Liu, 2004: five products' reviews with their labels of aspect terms)
and hotels.parquet (Wang, Lu and Zhai, 2010: TripAdvisor reviews with the reviewers' own aspect
ratings, as `true_room` and so on).
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from sklearn.feature_extraction.text import CountVectorizer

from raytrain.text import Corpus, Lexicon, tokenize
from raytrain.text.learning import AspectSource, build_lexicon, fit_domain
from raytrain.text.mentions import find_phrases, group_by_review
from raytrain.text.mining import mine_aspects
from raytrain.text.naming import parse_aspect_list, stems
from raytrain.text.polarity import token_polarities
from raytrain.text.sentiment import mention_sentiments
from raytrain.text.vocabulary import count_words, top_words

FOLDS = 5
TOPS = (10, 20)
MAX_ASPECTS = 40
KEYWORDS = {
    "room": ["room", "rooms", "bed", "beds", "bathroom", "suite"],
    "location": ["location", "located", "neighborhood"],
    "service": ["service", "staff", "concierge"],
    "value": ["value", "price", "rate", "money", "worth"],
}

# A label such as "battery[+2][u]": a term, its polarity, and any notes.
LABEL = re.compile(r"([^,\[\]]+)\[[+-]?\d?\]((?:\[\w+\])*)")

# Fitted on the first reviews, it returns the second's sentiments, shape (reviews, KEYWORDS), with
# NaN where a review doesn't mention an aspect.
Method = Callable[[pl.DataFrame, pl.DataFrame], np.ndarray]


def read_labelled_reviews(file: Path) -> tuple[list[str], Counter[str]]:
    """Return a product's reviews, and how often each stem is labelled where it is spelt out."""
    reviews = []
    labels = []
    for block in file.read_text(encoding="latin-1").split("[t]")[1:]:
        sentences = []
        for line in block.splitlines()[1:]:  # The first line is the title.
            annotations, _, sentence = line.partition("##")
            sentences.append(sentence)
            for term, notes in LABEL.findall(annotations):
                is_implicit = "[u]" in notes or "[p]" in notes
                if not is_implicit:
                    labels.append(term.strip())
        reviews.append(" ".join(sentences))
    return reviews, Counter(stems(pl.Series(labels)).to_list())


def score_terms(names: list[str], labels: Counter[str]) -> list[float]:
    """Return the precision at each of TOPS, then the share of the labels that the list covers."""
    found = stems(pl.Series(names)).unique(maintain_order=True).to_list()
    precisions = [sum(stem in labels for stem in found[:top]) / top for top in TOPS]
    covered = sum(labels[stem] for stem in found[: max(TOPS)])
    return [*precisions, covered / labels.total()]


def report_terms(folder: Path) -> None:
    """Print how well the mined terms, and the commonest words, match Hu and Liu's labels."""
    scores: dict[str, list[list[float]]] = {"mined": [], "commonest words": []}
    for file in sorted(set(folder.glob("*.txt")) - {folder / "README.txt"}):
        reviews, labels = read_labelled_reviews(file)
        tokens = tokenize(pa.array(reviews))
        mined = list(mine_aspects(tokens, max(TOPS)))
        commonest = top_words(count_words(tokens), 100)["word"].to_list()
        print(f"{file.stem} ({len(reviews)} reviews): {', '.join(mined)}")
        scores["mined"].append(score_terms(mined, labels))
        scores["commonest words"].append(score_terms(commonest, labels))

    precision_headings = "".join(f"precision@{top}  " for top in TOPS)
    print(f"\n{'mean of the products':22}{precision_headings}labels covered")
    for method, rows in scores.items():
        cells = "".join(f"{value:12.2f}  " for value in np.mean(rows, axis=0))
        print(f"{method:22}{cells}")


def fit_lexicon(train: pl.DataFrame, source: AspectSource) -> Lexicon:
    """Learn a lexicon from the columns `text` and `rating`."""
    corpus = Corpus.from_reviews(train.select("text").to_arrow())
    of_domain = fit_domain(corpus, train["rating"].to_numpy(), source, MAX_ASPECTS)
    return build_lexicon(count_words(corpus.tokens), [of_domain])


def keyword_columns(lexicon: Lexicon, sentiments: np.ndarray) -> np.ndarray:
    """From the shape (reviews, the lexicon's aspects), keep the aspects named in KEYWORDS."""
    names = lexicon.aspects["name"].to_pylist()
    return sentiments[:, [names.index(name) for name in KEYWORDS]]


def encoded_sentiments(train: pl.DataFrame, test: pl.DataFrame, source: AspectSource) -> np.ndarray:
    """The Method of `prepare`."""
    lexicon = fit_lexicon(train, source)
    encoded = pl.DataFrame(lexicon.encode_reviews(test.select("text").to_arrow()))
    entries = encoded.with_row_index().explode("aspects", "sentiments").drop_nulls("aspects")
    sentiments = np.full((len(test), len(lexicon.aspects)), np.nan)
    rows = entries["index"].to_numpy()
    sentiments[rows, entries["aspects"].to_numpy()] = entries["sentiments"].to_numpy()
    return keyword_columns(lexicon, sentiments)


def clause_sentiments(train: pl.DataFrame, test: pl.DataFrame) -> np.ndarray:
    """The Method of `prepare` on mined aspects, but without the whole review's tone."""
    lexicon = fit_lexicon(train, "mined")
    tokens = tokenize(test["text"].to_arrow())
    mentions = find_phrases(tokens, lexicon.aspects["terms"].to_pylist())
    polarities = token_polarities(tokens, lexicon.polarity)
    neutral_tones = np.zeros(len(tokens))
    of_mentions = mention_sentiments(tokens, polarities, mentions.positions, neutral_tones)
    entries = group_by_review(mentions, of_mentions, tokens.offsets)
    rows = np.repeat(np.arange(len(test)), np.diff(entries.offsets))
    sentiments = np.full((len(test), len(lexicon.aspects)), np.nan)
    sentiments[rows, entries.aspects] = entries.sentiments
    return keyword_columns(lexicon, sentiments)


def baseline_sentiments(train: pl.DataFrame, test: pl.DataFrame) -> np.ndarray:
    """The baseline Method: the mean polarity of the words in each sentence that has a keyword.

    A word's polarity is the mean of its reviews' centred stars.
    """
    vectorizer = CountVectorizer(binary=True, stop_words="english", min_df=3)
    review_words = vectorizer.fit_transform(train["text"])
    stars = train["rating"].to_numpy()
    reviews_of_word = np.ravel(review_words.sum(axis=0))
    polarity = review_words.T @ (stars - stars.mean()) / (reviews_of_word + 10)

    split_into_sentences = pl.col("text").str.extract_all(r"[^.!?]+")
    sentences = test.with_row_index().select("index", split_into_sentences).explode("text")
    sentence_words = vectorizer.transform(sentences["text"].fill_null(""))
    lengths = np.ravel(sentence_words.sum(axis=1)).clip(min=1)
    sentences = sentences.with_columns(value=sentence_words @ polarity / lengths)

    sentiments = np.full((len(test), len(KEYWORDS)), np.nan)
    for column, keywords in enumerate(KEYWORDS.values()):
        has_keyword = pl.col("text").str.contains(rf"(?i)\b({'|'.join(keywords)})\b")
        means = sentences.filter(has_keyword).group_by("index").agg(pl.mean("value"))
        sentiments[means["index"].to_numpy(), column] = means["value"].to_numpy()
    return sentiments


def print_correlations(label: str, hotels: pl.DataFrame, sentiments: np.ndarray) -> None:
    """Print a row: how each aspect's sentiments correlate with the reviewers' ratings of it.

    In brackets is the partial correlation, given the overall stars.
    """
    stars = hotels["rating"].to_numpy()
    cells = []
    for column, name in enumerate(KEYWORDS):
        values = np.stack([sentiments[:, column], hotels[f"true_{name}"].to_numpy(), stars])
        values = values[:, ~np.isnan(values).any(axis=0)]
        correlations = np.corrcoef(values)
        plain = correlations[0, 1]
        sentiment_with_stars = correlations[0, 2]
        truth_with_stars = correlations[1, 2]
        unexplained = np.sqrt((1 - sentiment_with_stars**2) * (1 - truth_with_stars**2))
        given_stars = (plain - sentiment_with_stars * truth_with_stars) / unexplained
        cells.append(f"{plain:.2f} ({given_stars:.2f}) n={values.shape[1]:<5}")
    print(f"{label:33}", *cells)


def report_sentiments(file: Path) -> None:
    """Print how well each Method agrees with the hotel guests' own aspect ratings."""
    fold_of_hotel = pl.col("item").rank("dense") % FOLDS
    hotels = pl.read_parquet(file).with_columns(fold=fold_of_hotel).sort("fold")
    folds = [(hotels.filter(pl.col("fold") != k), hotels.filter(fold=k)) for k in range(FOLDS)]
    listed = parse_aspect_list([f"{name}: {', '.join(words)}" for name, words in KEYWORDS.items()])
    methods: dict[str, Method] = {
        "mined aspects": partial(encoded_sentiments, source="mined"),
        "mined aspects, the clause alone": clause_sentiments,
        "listed keywords": partial(encoded_sentiments, source=listed),
        "keyword baseline": baseline_sentiments,
    }
    print(
        "\nCorrelation with the reviewer's own rating of the aspect "
        "(and with the overall stars partialled out)"
    )
    print(f"{'fitted on other hotels':34}" + "".join(f"{name:21}" for name in KEYWORDS))
    for label, method in methods.items():
        sentiments = np.concatenate([method(train, test) for train, test in folds])
        print_correlations(label, hotels, sentiments)
    print("fitted on the reviews scored")
    for label in ("listed keywords", "keyword baseline"):
        print_correlations(label, hotels, methods[label](hotels, hotels))


def main() -> None:
    """Print both reports."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    report_terms(folder / "hu-liu")
    report_sentiments(folder / "hotels.parquet")


if __name__ == "__main__":
    main()
