"""What every model promises, as tests."""

import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest
import torch

from raytrain.data.dataset import PreparedData
from raytrain.data.shard import TARGET
from raytrain.distributed.group import ProcessGroup
from raytrain.errors import RaytrainError
from raytrain.evaluation.summary import evaluate
from raytrain.inference.run import LoadedRun, load
from raytrain.io.paths import StoragePath
from raytrain.models import registry
from raytrain.models.gradient import GradientModel
from raytrain.testing.datasets import AWKWARD_KINDS, Datasets, reviews, rows_of
from raytrain.testing.workers import ThreadGroup, fitted_scores, make_trainer, on_threads
from raytrain.training.train import train
from raytrain.training.trainer import Trainer

_SHORT: dict[str, Any] = {"epochs": 3}
_runs: dict[type, LoadedRun] = {}


@cache
def _datasets(session_folder: Path) -> Datasets:
    return Datasets(session_folder / "contract-data")


class ModelContract:
    """Subclass this in a test file, with a name that starts with `Test`, and set `model`.

    Attributes:
        model: The model's class, or its name.
        settings: Settings for every test, where the defaults don't suit 7,000 generated reviews.
        uses_global_generator: Whether training draws from torch's global generator, as dropout
            does. Each worker then draws differently, so their number changes the model.
    """

    model: ClassVar[str | type]
    settings: ClassVar[Mapping[str, Any]] = {}
    uses_global_generator: ClassVar[bool] = False

    @property
    def model_class(self) -> registry.ModelClass:
        """The class under test."""
        return registry.model_class(registry.model_name(self.model))

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        """Run each test that takes a `preset` with the defaults, and with each preset."""
        if "preset" in metafunc.fixturenames:
            metafunc.parametrize("preset", ["default", *self.model_class.presets])

    @pytest.fixture
    def datasets(self, tmp_path_factory: pytest.TempPathFactory) -> Datasets:
        """Generated DATA, shared by all models."""
        return _datasets(tmp_path_factory.getbasetemp())

    @pytest.fixture
    def data(self, datasets: Datasets) -> StoragePath:
        """DATA of one domain, or of two if the model needs them."""
        return datasets.two_domains if self._misses(datasets.one_domain) else datasets.one_domain

    @pytest.fixture
    def run(self, data: StoragePath, tmp_path_factory: pytest.TempPathFactory) -> LoadedRun:
        """The model, trained on `data` to its end. The tests of one class share it."""
        if type(self) not in _runs:
            _runs[type(self)] = self._train(data, tmp_path_factory.mktemp("contract") / "run")
        return _runs[type(self)]

    def _misses(self, data: StoragePath) -> str | None:
        return self.model_class.missing(PreparedData.open(data).info)

    def _train(
        self, data: StoragePath, out: Path, preset: str | None = None, seed: int = 0, **more: Any
    ) -> LoadedRun:
        settings = {**self.settings, **more}
        return load(train(self.model, data, out, preset=preset, seed=seed, settings=settings))

    def _trainer(
        self, data: StoragePath, group: ProcessGroup, preset: str | None = None, **more: Any
    ) -> Trainer:
        settings = {**self.settings, **more}
        return make_trainer(self.model, data, group, preset=preset, settings=settings)

    def test_it_learns_something(self, run: LoadedRun, data: StoragePath) -> None:
        """The RMSE is 5% below the global mean's. In a ranking, liked items mostly beat others."""
        if self.model_class.task.predicts_ratings:
            found = evaluate(run, ranking_users=0)
            assert found.rmse < 0.95 * found.overall.baselines["mean"].rmse.value
            return
        liked = rows_of(data, "test").query("rating >= 4")
        items = np.random.default_rng(0).choice(run.items["item"].to_pylist(), len(liked))
        wins = _predictions(run, liked) > _predictions(run, liked.assign(item=items))
        assert wins.mean() > 0.6

    def test_the_same_seed_gives_the_same_model(self, data: StoragePath, tmp_path: Path) -> None:
        """Everything random follows from the seed."""
        pairs = rows_of(data, "test")
        first = self._train(data, tmp_path / "first", seed=1, **_SHORT)
        second = self._train(data, tmp_path / "second", seed=1, **_SHORT)
        assert np.array_equal(_predictions(first, pairs), _predictions(second, pairs))

    def test_a_moved_run_predicts_what_was_fitted(self, data: StoragePath, tmp_path: Path) -> None:
        """The run alone, without its DATA, gives the scores of the model in memory."""
        shutil.copytree(str(data), tmp_path / "data")
        self._train(StoragePath.of(tmp_path / "data"), tmp_path / "run", **_SHORT)
        shutil.rmtree(tmp_path / "data")
        moved = load((tmp_path / "run").rename(tmp_path / "moved"))

        fitted = fitted_scores(self._trainer(data, ProcessGroup(), **_SHORT))
        items = pd.read_parquet(f"{data}/items.parquet").reset_index(names="row")
        pairs = rows_of(data, "test").merge(items[items.domain == TARGET], on="item")
        pairs = pairs[pairs.user.isin(fitted.index)]
        expected = fitted.to_numpy()[fitted.index.get_indexer(pairs.user), pairs.row]
        if self.model_class.task.predicts_ratings:
            expected = expected.clip(*moved.info.scale)
        assert _predictions(moved, pairs) == pytest.approx(expected, abs=1e-4)

    def test_unknown_ids_get_an_ordinary_score(self, run: LoadedRun, data: StoragePath) -> None:
        """Row -1 works in every table, and two unknown ids give about the mean rating."""
        known = rows_of(data, "train").query("domain == 'target'")
        user, item = known.user.iloc[0], known.item.iloc[0]
        users = [user, user, "nobody", "nobody"]
        items = [item, "nothing", item, "nothing"]
        found = run.predict(pd.DataFrame({"user": users, "item": items}))
        assert found.user_known.tolist() == [True, True, False, False]
        assert found.item_known.tolist() == [True, False, True, False]
        assert np.isfinite(found.prediction).all()
        if self.model_class.task.predicts_ratings:
            assert found.prediction[3] == pytest.approx(known.rating.mean(), abs=0.35)

    def test_test_rows_change_no_prediction(self, datasets: Datasets, tmp_path: Path) -> None:
        """Nothing leaks from the test rows."""
        original, changed = datasets.twins
        pairs = rows_of(original, "test")
        first = self._train(original, tmp_path / "first", **_SHORT)
        second = self._train(changed, tmp_path / "second", **_SHORT)
        assert np.array_equal(_predictions(first, pairs), _predictions(second, pairs))

    @pytest.mark.parametrize("workers", [2, 3])
    def test_any_number_of_workers_fits_the_same_model(
        self, preset: str, workers: int, datasets: Datasets
    ) -> None:
        """If this fails, a sum or a mean probably covers only one worker's reviews."""

        def scores(group: ProcessGroup) -> pd.DataFrame:
            short: dict[str, Any] = {"epochs": 4, "final_epochs": 1}
            return fitted_scores(self._trainer(datasets.two_domains, group, preset, **short))

        alone = scores(ProcessGroup())
        together = pd.concat(on_threads(workers, scores))
        assert sorted(together.index) == sorted(alone.index)
        assert np.isfinite(together.to_numpy()).all()
        if not self.uses_global_generator:
            assert (together - alone).abs().to_numpy().max() < 1e-3

    def test_a_resumed_fit_goes_on_as_if_never_stopped(
        self, preset: str, datasets: Datasets
    ) -> None:
        """If this fails, training changes something that is not in `state_dict()`."""

        def trainer(epochs: int) -> Trainer:
            data = datasets.two_domains
            return self._trainer(data, ProcessGroup(), preset, epochs=epochs, patience=None)

        metric = self.model_class.task.valid_key
        uninterrupted = [epoch[metric] for epoch in trainer(4).epochs()]
        stopped = trainer(2)
        before = [epoch[metric] for epoch in stopped.epochs()]
        resumed = trainer(4)
        resumed.state = stopped.state
        after = [epoch[metric] for epoch in resumed.epochs()]
        assert before + after == uninterrupted

    def test_traffic_does_not_grow_with_the_users(self, datasets: Datasets) -> None:
        """If this fails, something with a row for each user is not in a UserEmbedding."""
        is_gradient_model = issubclass(self.model_class, GradientModel)
        one_step: dict[str, Any] = {"max_steps": 1} if is_gradient_model else {}

        def bytes_of_second_epoch(data: StoragePath) -> int:
            def work(group: ThreadGroup) -> int:
                epochs = self._trainer(data, group, epochs=2, **one_step).epochs()
                next(epochs)
                before = group.bytes_sent
                next(epochs)
                return group.bytes_sent - before

            return on_threads(2, work)[0]

        few, many = map(bytes_of_second_epoch, datasets.crowds)
        assert few == many

    def test_a_trained_user_given_as_new_gets_nearly_the_same_scores(
        self, run: LoadedRun, data: StoragePath
    ) -> None:
        """Only for models that have `fold_in`."""
        rows = rows_of(data)
        written = pd.concat([reviews("films"), reviews("books")]).sort_values("time")
        fitted = written.merge(rows[rows.split != "test"][["user", "item"]])
        try:
            as_new = run.with_reviews(fitted.drop_duplicates(["user", "item"], keep="last"))
        except RaytrainError as error:
            if "fold_in" not in str(error):
                raise
            pytest.skip("the model has no fold_in")
        pairs = rows_of(data, "test")
        known = _predictions(run, pairs)
        difference = known - _predictions(as_new, pairs)
        assert np.sqrt(np.mean(difference**2)) < 0.08 * known.std()

    def test_a_grid_of_scores_is_the_scores_of_its_pairs(self, run: LoadedRun) -> None:
        """`recommend` and `predict` agree."""
        users, items = torch.arange(-1, 6), torch.arange(-1, 4)
        grid = run.scorer.score_grid(users, items)
        pairs = run.scorer.score_pairs(*torch.cartesian_prod(users, items).T)
        assert grid.flatten() == pytest.approx(pairs, abs=1e-5)

    @pytest.mark.parametrize("domains", [1, 2])
    @pytest.mark.parametrize("kind", AWKWARD_KINDS)
    def test_awkward_data_gives_finite_scores(
        self, preset: str, kind: str, domains: int, datasets: Datasets, tmp_path: Path
    ) -> None:
        """Tiny and lopsided data is either fitted, or refused by the model's `missing`."""
        data = datasets.awkward(kind, domains)
        try:
            run = self._train(data, tmp_path / "run", preset, **_SHORT)
        except RaytrainError as error:
            if (self._misses(data) or "no list can be judged") not in str(error):
                raise
            return
        rows = rows_of(data).query("domain == 'target'")
        found = _predictions(run, rows)
        assert np.isfinite(found).all()
        if self.model_class.task.predicts_ratings:
            assert rows.rating.min() <= found.min() <= found.max() <= rows.rating.max()

    def test_a_worker_may_have_no_reviews(self, preset: str, datasets: Datasets) -> None:
        """It still takes part in every sum."""

        def scores(group: ProcessGroup) -> pd.DataFrame:
            data = datasets.awkward("one user", domains=2)
            return fitted_scores(self._trainer(data, group, preset, **_SHORT))

        by_worker = on_threads(3, scores)
        assert min(map(len, by_worker)) == 0
        assert np.isfinite(pd.concat(by_worker).to_numpy()).all()


def _predictions(run: LoadedRun, pairs: pd.DataFrame) -> np.ndarray:
    predictions: np.ndarray = run.predict(pairs[["user", "item"]]).prediction.to_numpy()
    return predictions
