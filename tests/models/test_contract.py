"""What every model promises. A model that is added to the registry is held to all of it."""

import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch

import raytrain
from raytrain import RaytrainError, synthetic
from raytrain.data.dataset import Data
from raytrain.models import MODELS
from raytrain.distributed.group import ProcessGroup
from raytrain.models.registry import configure, model_class
from raytrain.training.trainer import Fit
from tests.support import fitted_scores, on_threads, reviews, rows_of, shard_of

PRESETS = [(name, preset) for name in MODELS for preset in (None, *model_class(name).presets)]
SHORT = {"epochs": 3}


@pytest.fixture(params=MODELS)
def name(request):
    return request.param


@pytest.fixture
def data(name, films, both):
    return both if name in ("rb-jtf", "cmf", "emcdr") else films


def predictions(run, pairs):
    return raytrain.load(run).predict(pairs[["user", "item"]]).prediction.to_numpy()


def test_the_planted_structure_is_learnt(name, data, trained):
    found = raytrain.evaluate(trained(name, data), ranking_users=0)
    # Biases are planted, and so are tastes, which biases can't express.
    beaten = found.overall.baselines["mean" if name == "bias" else "biases"]
    assert found.n == len(rows_of(data, "test"))
    assert found.rmse < 0.92 * beaten.rmse.value


def test_the_seed_decides_the_model(name, data, tmp_path):
    pairs = rows_of(data, "test")
    first, again, other = (
        predictions(raytrain.train(name, data, tmp_path / str(k), seed=seed, settings=SHORT), pairs)
        for k, seed in enumerate((1, 1, 2))
    )
    assert np.array_equal(first, again)
    assert np.array_equal(first, other) == (name == "bias")


def test_a_moved_run_predicts_without_its_data_what_was_fitted(name, data, tmp_path):
    shutil.copytree(str(data), tmp_path / "data")
    raytrain.train(name, tmp_path / "data", tmp_path / "run", settings=SHORT)
    shutil.rmtree(tmp_path / "data")
    (tmp_path / "run").rename(tmp_path / "moved")
    items, expected = (
        pd.read_parquet(f"{data}/items.parquet"),
        fitted_scores(name, data, ProcessGroup(), **SHORT),
    )
    pairs = rows_of(data, "test").merge(items[items.domain == 0].reset_index(), on="item")
    pairs = pairs[pairs.user.isin(expected.index)]
    wanted = expected.to_numpy()[expected.index.get_indexer(pairs.user), pairs["index"]].clip(1, 5)
    assert predictions(tmp_path / "moved", pairs) == pytest.approx(wanted, abs=1e-4)
    history = pd.read_parquet(tmp_path / "moved" / "history.parquet")
    assert history.epoch.tolist() == [1, 2, 3] and (history.seconds > 0).all()


def test_unknown_ids_get_an_ordinary_rating_and_say_so(name, data, trained):
    train = rows_of(data, "train").query("domain == 'target'")
    user, item = train.user.iloc[0], train.item.iloc[0]
    pairs = pd.DataFrame(
        {"user": [user, user, "nobody", "nobody"], "item": [item, "nothing", item, "nothing"]}
    )
    found = raytrain.predict(trained(name, data), pairs)
    assert found.user_known.tolist() == [True, True, False, False]
    assert found.item_known.tolist() == [True, False, True, False]
    assert found.prediction.between(1, 5).all()
    assert found.prediction[3] == pytest.approx(train.rating.mean(), abs=0.35)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two DATA that differ in the ratings and the text of their test rows."""
    rows = reviews("films", 3000).to_pandas().drop_duplicates(["user", "item"])
    rows["part"] = np.random.default_rng(0).choice(
        ["train", "valid", "test"], len(rows), p=[0.7, 0.1, 0.2]
    )
    test = rows.part == "test"
    changed = rows.assign(
        rating=rows.rating.mask(test, 9 - rows.rating),
        text=rows.text.mask(test, "The zither was bad."),
    )
    folder, books = tmp_path_factory.mktemp("twins"), reviews("books", 2000)
    return rows[test], [
        raytrain.prepare(table, folder / str(k), auxiliary=books, split="column:part", buckets=3)
        for k, table in enumerate((rows, changed))
    ]


def test_test_rows_change_no_prediction(name, twins, tmp_path):
    pairs, versions = twins
    runs = [
        raytrain.train(name, data, tmp_path / str(k), settings=SHORT)
        for k, data in enumerate(versions)
    ]
    assert np.array_equal(*(predictions(run, pairs) for run in runs))


@pytest.mark.parametrize(("name", "preset"), PRESETS)
def test_any_number_of_workers_fits_the_same_model(name, preset, both):
    settings = {"epochs": 4, "final_epochs": 1} | (
        {"side_rows": 500} if (name, preset) == ("aae-rs", None) else {}
    )
    alone = fitted_scores(name, both, ProcessGroup(), preset, **settings)
    for size in (2, 3):
        together = pd.concat(
            on_threads(size, lambda group: fitted_scores(name, both, group, preset, **settings))
        )
        assert len(together) == len(alone)
        assert (together - alone).abs().to_numpy().max() < 1e-3


@pytest.mark.parametrize(("name", "preset"), PRESETS)
def test_state_is_all_that_a_fit_needs_to_go_on(name, preset, both):
    def fit(epochs):
        config = configure(name, preset, {"epochs": epochs, "patience": None})
        return Fit(model_class(name), config, shard_of(both), ProcessGroup(), seed=0)

    whole, start, rest = fit(4), fit(2), fit(4)
    list(whole.epochs()), list(start.epochs())
    rest.progress = start.progress
    assert [epoch["valid_rmse"] for epoch in rest.epochs()] == [
        e["valid_rmse"] for e in whole.progress.history[2:]
    ]


def test_bytes_exchanged_do_not_grow_with_the_users(name, crowds):
    def bytes_of_an_epoch(data):
        def work(group):
            config = configure(
                name, None, {"epochs": 2} | ({"max_steps": 1} if name in ("aae-rs", "reda") else {})
            )
            epochs = Fit(
                model_class(name), config, shard_of(data, group.rank, 2), group, seed=0
            ).epochs()
            next(epochs)
            before = group.sent
            return next(epochs) and group.sent - before

        return on_threads(2, work)[0]

    few, many = map(bytes_of_an_epoch, crowds)
    assert few == many > 0


@pytest.fixture(scope="module")
def crowds(tmp_path_factory):
    """The same numbers of reviews, items, words and aspects, from 150 users and from 1,500."""
    folder = tmp_path_factory.mktemp("crowds")
    return [
        raytrain.prepare(
            reviews("films", 800, world),
            folder / str(world.users),
            auxiliary=reviews("books", 800, world),
            vocabulary=20,
            aspects=["plot", "ending"],
            buckets=2,
        )
        for world in (
            synthetic.World(users=users, items=15, item_tail=0.1) for users in (150, 1500)
        )
    ]


def test_a_trained_user_given_as_new_gets_nearly_the_same_ratings(name, data, trained):
    model, rows = raytrain.load(trained(name, data)), rows_of(data)
    written = pd.concat([reviews(domain).to_pandas() for domain in ("films", "books")]).sort_values(
        "time"
    )
    seen = written.merge(rows[rows.split != "test"][["user", "item"]]).drop_duplicates(
        ["user", "item"], keep="last"
    )
    pairs = rows_of(data, "test")[["user", "item"]]
    known, new = (m.predict(pairs).prediction for m in (model, model.with_reviews(seen)))
    assert np.sqrt(np.mean((known - new) ** 2)) < 0.08 * known.std()


def test_a_grid_of_scores_is_the_scores_of_its_pairs(name, data, trained):
    model = raytrain.load(trained(name, data))
    users, items = torch.arange(-1, 6), torch.arange(-1, 4)
    grid = model.model.score(model.config, model.own_weights, users[:, None], items[None]).clamp(
        1, 5
    )
    assert grid.flatten() == pytest.approx(
        model.score(*torch.cartesian_prod(users, items).T), abs=1e-5
    )


def few(users, items, ratings, text="The plot is good", **columns):
    """A table in which each letter of `users` and of `items` is an id."""
    ids = {"user": list(users), "item": list(items)}
    return pd.DataFrame(ids | {"rating": ratings, "text": text} | columns)


def awkward_tables():
    """Target reviews by kind. With a column `part`, that is the split."""
    films = reviews("films", 400).to_pandas()
    return {
        "signed": films.assign(rating=films.rating * 50 - 150),
        "two rows": few("ab", "xy", [1, 5], part=["train", "valid"]),
        "five rows": few("aabbc", "xyxzy", [1, 5, 3, 4, 2]),
        "one user": few("aaaaaa", "uvwxyz", [1, 5, 3, 4, 2, 4], "Good plot"),
        "one item": few("abcdef", "xxxxxx", [1, 5, 3, 4, 2, 4]),
        "nothing shared": few("abcdef", "uvwxyz", [1, 5, 3, 4, 2, 4]),
        "no words": few("aabbcc", "xyxzyz", [1, 5, 3, 4, 2, 4], text=""),
        "one train rating": few("aabb", "xyxz", [3, 3, 3, 5], part=["train"] * 3 + ["valid"]),
        "one copied review": few(
            "aaab",
            "xyzx",
            [2, 2, 2, 5],
            "The plot is not very good",
            part=["train"] * 3 + ["valid"],
        ),
    }


@pytest.fixture(scope="module", params=product(awkward_tables(), (1, 2)), ids=str)
def awkward(request, tmp_path_factory):
    """The target's reviews and their DATA, of one domain or two. Most buckets are empty."""
    kind, domains = request.param
    rows = awkward_tables()[kind]
    options = {"aspects": ["plot"], "buckets": 4}
    if "part" in rows:
        options["split"] = "column:part"
    if domains == 2:
        options["auxiliary"] = few([rows.user[0], "g"], "pq", [2, 4], rows.text[0])
    return rows, raytrain.prepare(rows, tmp_path_factory.mktemp("awkward") / "data", **options)


@pytest.mark.parametrize(("name", "preset"), PRESETS)
def test_awkward_data_gives_ratings_on_its_scale(name, preset, awkward, tmp_path):
    rows, data = awkward
    if model_class(name).lacks(Data.open(data).manifest):
        with pytest.raises(RaytrainError, match=r"needs (a second domain|aspects|review text)"):
            raytrain.train(name, data, tmp_path / "run", preset=preset)
        return
    run = raytrain.train(name, data, tmp_path / "run", preset=preset, settings=SHORT)
    found = predictions(run, rows)
    assert rows.rating.min() <= found.min() <= found.max() <= rows.rating.max()


@pytest.mark.parametrize(("name", "preset"), PRESETS)
def test_a_worker_may_have_no_reviews(name, preset, tmp_path):
    rows = awkward_tables()["one user"]
    books = few("aa", "pq", [2, 4])
    data = raytrain.prepare(rows, tmp_path / "data", auxiliary=books, aspects=["plot"], buckets=2)
    scores = pd.concat(
        on_threads(2, lambda group: fitted_scores(name, data, group, preset, **SHORT))
    )
    assert len(scores) == 1
    assert np.isfinite(scores.to_numpy()).all()


@pytest.fixture(scope="module")
def interactions(tmp_path_factory):
    """DATA whose target ratings are all the same."""
    rows = reviews("films", 400).to_pandas().assign(rating=3)
    folder = tmp_path_factory.mktemp("interactions")
    return raytrain.prepare(rows, folder / "data", auxiliary=reviews("books", 400))


def test_interactions_without_ratings_are_refused(name, interactions, tmp_path):
    with pytest.raises(RaytrainError, match="every target rating that it may read is 3"):
        raytrain.train(name, interactions, tmp_path / "run")
    assert not list(tmp_path.iterdir())
