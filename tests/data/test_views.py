"""DATA as Ray Datasets, against the reviews that it was made from."""

from collections import Counter

import pandas as pd
import pytest
import ray.data

import raytrain
from raytrain.text import Lexicon
from tests.support import reviews, rows_of

pytestmark = pytest.mark.usefixtures("ray_cluster")


def ratings_of(frame):
    return dict(zip(zip(frame.user, frame.item, strict=True), frame.rating, strict=True))


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_reviews_and_rating_vectors_hold_the_split_and_nothing_else(both, split):
    opened = raytrain.datasets(both, **({} if split == "train" else {"split": split}))
    expected = ratings_of(rows_of(both).query("split == @split"))
    assert ratings_of(opened.reviews().to_pandas()) == expected

    ids = opened.items()["item"].to_pylist()
    vectors = opened.rating_vectors().take_all()
    assert len(vectors) == len({user for user, _ in expected})
    found = {
        (vector["user"], ids[index]): rating
        for vector in vectors
        for index, rating in zip(vector["item_indices"], vector["ratings"], strict=True)
    }
    assert found == expected


def test_bags_and_aspect_entries_are_those_of_each_reviews_text(films):
    opened = raytrain.datasets(films)
    ids = opened.items()["item"].to_pylist()
    texts = reviews("films").to_pandas().drop_duplicates(["user", "item"], keep=False)
    train = texts.merge(rows_of(films, "train")[["user", "item"]])
    encoded = Lexicon.load(films / "lexicon").encode_reviews(train, "target").to_pandas()
    pairs = list(zip(train.user, train.item, strict=True))

    bags = {(row["user"], ids[row["item_index"]]): row for row in opened.bags_of_words().take_all()}
    assert len(bags) == len(rows_of(films, "train"))
    assert [list(bags[pair]["word_indices"]) for pair in pairs] == [list(w) for w in encoded.words]
    words = opened.words()["word"].to_pylist()
    assert all(words[index] in train.text[0].lower() for index in bags[pairs[0]]["word_indices"])

    mentions = Counter()
    for entry in opened.aspect_entries().take_all():
        mentions[entry["user"], ids[entry["item_index"]], entry["aspect_index"]] += entry[
            "mentions"
        ]
    for pair, aspects, counts in zip(pairs, encoded.aspects, encoded.mentions, strict=True):
        assert [mentions[*pair, aspect] for aspect in aspects] == list(counts)


def test_predictions_for_a_dataset_are_a_dataset_that_keeps_its_columns(films, tmp_path):
    run = raytrain.load(trained_alone(films, tmp_path))
    pairs = rows_of(films, "test")[["user", "item"]].reset_index(drop=True)
    unknown = pd.DataFrame({"user": ["nobody"] * 20, "item": "nothing"})
    expected = raytrain.predict(run, pd.concat([pairs, unknown], ignore_index=True))
    blocks = [pairs.assign(row=pairs.index), unknown.assign(row=unknown.index + len(pairs))]
    dataset = ray.data.from_pandas(blocks).rename_columns({"user": "reviewerID", "item": "asin"})

    found = raytrain.predict(run, dataset).to_pandas().sort_values("row")
    assert list(found) == ["reviewerID", "asin", "row", "prediction", "user_known", "item_known"]
    assert found.prediction.tolist() == pytest.approx(expected.prediction.tolist(), abs=1e-6)
    assert found.user_known.tolist() == expected.user_known.tolist()

    harsh = pairs.head(30).assign(user="nobody", rating=1.0)
    with_reviews = raytrain.predict(run, dataset, reviews=harsh).to_pandas().sort_values("row")
    assert with_reviews.prediction.iloc[-1] < found.prediction.iloc[-1] - 1

    with pytest.raises(raytrain.RaytrainError, match="is this the right run"):
        run.predict(ray.data.from_pandas(unknown))
    with pytest.raises(raytrain.RaytrainError, match="write_parquet"):
        raytrain.predict(run, dataset, tmp_path / "out.csv")


def trained_alone(data, folder):
    """Without Ray Train, which would only cost time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raytrain.distributed.cluster.is_named", lambda address: False)
        return raytrain.train("mf", data, folder / "run")
