"""How good the mined aspects and their sentiments are. Needs scikit-learn.

    python benchmarks/aspects.py FOLDER

FOLDER holds hu-liu/ (Hu and Liu, 2004: five products' reviews with their labels of aspect terms) and hotels.parquet
(Wang, Lu and Zhai, 2010: TripAdvisor reviews with the reviewers' own aspect ratings, as `true_room` and so on).
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from sklearn.feature_extraction.text import CountVectorizer

from raytrain.text import Corpus, tokenize
from raytrain.text.learning import AspectSource, assemble, study
from raytrain.text.mentions import find_phrases, tally
from raytrain.text.mining import mine_aspects
from raytrain.text.naming import parse_list, stems
from raytrain.text.polarity import token_polarities
from raytrain.text.sentiment import mention_sentiments
from raytrain.text.vocabulary import count_words, most_used

FOLDS = 5
TOPS = (10, 20)
KEYWORDS = {
    "room": ["room", "rooms", "bed", "beds", "bathroom", "suite"],
    "location": ["location", "located", "neighborhood"],
    "service": ["service", "staff", "concierge"],
    "value": ["value", "price", "rate", "money", "worth"],
}


def labelled_reviews(file: Path) -> tuple[list[str], Counter[str]]:
    """A product's reviews, and how often each term was labelled where it is spelt out."""
    reviews, labels = [], []
    for block in file.read_text(encoding="latin-1").split("[t]")[1:]:
        lines = [line.partition("##") for line in block.splitlines()[1:]]
        reviews.append(" ".join(sentence for _, _, sentence in lines))
        for marks, _, _ in lines:
            found = re.findall(r"([^,\[\]]+)\[[+-]?\d?\]((?:\[\w+\])*)", marks)
            labels += [
                term.strip() for term, notes in found if "[u]" not in notes and "[p]" not in notes
            ]
    return reviews, Counter(stems(pl.Series(labels)).to_list())


def terms(folder: Path) -> None:
    scores: dict[str, list[list[float]]] = {"mined": [], "commonest words": []}
    for file in sorted(set(folder.glob("*.txt")) - {folder / "README.txt"}):
        reviews, labels = labelled_reviews(file)
        tokens = tokenize(pa.array(reviews))
        lists = [
            list(mine_aspects(tokens, max(TOPS))),
            most_used(count_words(tokens), 100)["word"].to_list(),
        ]
        print(f"{file.stem} ({len(reviews)} reviews): {', '.join(lists[0])}")
        for method, names in zip(scores, lists, strict=True):
            found = stems(pl.Series(names)).unique(maintain_order=True).to_list()
            precision = [sum(name in labels for name in found[:top]) / top for top in TOPS]
            scores[method].append(
                [*precision, sum(labels[name] for name in found[: max(TOPS)]) / labels.total()]
            )
    print(
        f"\n{'mean of the products':22}"
        + "".join(f"precision@{top}  " for top in TOPS)
        + "labels covered"
    )
    for method, rows in scores.items():
        print(f"{method:22}" + "".join(f"{value:12.2f}  " for value in np.mean(rows, axis=0)))


def ours(
    fit: pl.DataFrame, scored: pl.DataFrame, source: AspectSource, tone: bool = True
) -> np.ndarray:
    """Reviews x KEYWORDS: the sentiment of the aspect of that name, or NaN without a mention."""
    corpus = Corpus.of(fit.select("text").to_arrow())
    lexicon = assemble(
        count_words(corpus.tokens), [study(corpus, fit["rating"].to_numpy(), source, 40)]
    )
    if tone:
        encoded = pl.DataFrame(lexicon.encode_reviews(scored.select("text").to_arrow()))
        cells = encoded.with_row_index().explode("aspects", "sentiments").drop_nulls("aspects")
        rows, aspects, values = (
            cells[name].to_numpy() for name in ("index", "aspects", "sentiments")
        )
    else:
        tokens = tokenize(scored["text"].to_arrow())
        found = find_phrases(tokens, lexicon.aspects["terms"].to_pylist())
        own = mention_sentiments(
            tokens, token_polarities(tokens, lexicon.polarity), found.places, np.zeros(len(tokens))
        )
        aspects, _, values, offsets = tally(found, own, tokens.offsets)
        rows = np.repeat(np.arange(len(scored)), np.diff(offsets))
    table = np.full((len(scored), len(lexicon.aspects)), np.nan)
    table[rows, aspects] = values
    return table[:, [lexicon.aspects["name"].to_pylist().index(name) for name in KEYWORDS]]


def by_keyword(fit: pl.DataFrame, scored: pl.DataFrame) -> np.ndarray:
    """A word's polarity is the mean of its reviews' centred stars; a mention's is the mean over its sentence."""
    vectorizer = CountVectorizer(binary=True, stop_words="english", min_df=3)
    words, stars = vectorizer.fit_transform(fit["text"]), fit["rating"].to_numpy()
    polarity = words.T @ (stars - stars.mean()) / (np.ravel(words.sum(axis=0)) + 10)
    sentences = (
        scored.with_row_index()
        .select("index", pl.col("text").str.extract_all(r"[^.!?]+"))
        .explode("text")
    )
    words = vectorizer.transform(sentences["text"].fill_null(""))
    sentences = sentences.with_columns(
        value=words @ polarity / np.ravel(words.sum(axis=1)).clip(min=1)
    )
    table = np.full((len(scored), len(KEYWORDS)), np.nan)
    for column, keywords in enumerate(KEYWORDS.values()):
        named = sentences.filter(pl.col("text").str.contains(rf"(?i)\b({'|'.join(keywords)})\b"))
        means = named.group_by("index").agg(pl.mean("value"))
        table[means["index"].to_numpy(), column] = means["value"].to_numpy()
    return table


def correlations(hotels: pl.DataFrame, sentiments: np.ndarray) -> Iterator[str]:
    for column, name in enumerate(KEYWORDS):
        values = np.stack(
            [sentiments[:, column], hotels[f"true_{name}"].to_numpy(), hotels["rating"].to_numpy()]
        )
        values = values[:, ~np.isnan(values).any(axis=0)]
        (_, both, first), (_, _, second), _ = np.corrcoef(values)
        partial = (both - first * second) / np.sqrt((1 - first**2) * (1 - second**2))
        yield f"{both:.2f} ({partial:.2f}) n={values.shape[1]:<5}"


def sentiments(file: Path) -> None:
    hotels = (
        pl.read_parquet(file).with_columns(fold=pl.col("item").rank("dense") % FOLDS).sort("fold")
    )
    folds = [(hotels.filter(pl.col("fold") != k), hotels.filter(fold=k)) for k in range(FOLDS)]
    listed = parse_list([f"{name}: {', '.join(words)}" for name, words in KEYWORDS.items()])
    methods = {
        "mined aspects": lambda fit, scored: ours(fit, scored, "mined"),
        "mined aspects, the clause alone": lambda fit, scored: ours(
            fit, scored, "mined", tone=False
        ),
        "listed keywords": lambda fit, scored: ours(fit, scored, listed),
        "keyword baseline": by_keyword,
    }
    print(
        "\nCorrelation with the reviewer's own rating of the aspect (and with the overall stars partialled out)"
    )
    print(f"{'fitted on other hotels':34}" + "".join(f"{name:21}" for name in KEYWORDS))
    for label, method in methods.items():
        print(
            f"{label:33}",
            *correlations(hotels, np.concatenate([method(*fold) for fold in folds])),
            sep=" ",
        )
    print("fitted on the reviews scored")
    for label in ("listed keywords", "keyword baseline"):
        print(f"{label:33}", *correlations(hotels, methods[label](hotels, hotels)), sep=" ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    terms(folder / "hu-liu")
    sentiments(folder / "hotels.parquet")
