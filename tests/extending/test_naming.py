"""A model from outside, in one process: each way to name it, and each way to get that wrong."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from torch import nn

import raytrain
from raytrain import RaytrainError
from raytrain.models import GradientModel, ItemEmbedding, Model, registry
from raytrain.models.source import source_digest
from tests.extending.example import ENTRY_POINT, MODELS_FILE, NEUMF, TEST_FILE
from tests.support import reviews, rows_of

SHORT = {"epochs": 3}
PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "my-models"
version = "1"

[tool.hatch.build.targets.wheel]
include = ["my_models.py"]
"""
RANKING_TEST = """
class TestBPR(ModelContract):
    model = "my_models:BPR"
    uses_global_generator = True
"""


def test_the_example_is_short():
    assert len(NEUMF.splitlines()) < 60


def test_an_installed_model_works_in_every_command(films, tmp_path, command, monkeypatch):
    project = tmp_path / "project"
    project.mkdir()
    (project / "pyproject.toml").write_text(f"{PROJECT}\n{ENTRY_POINT}")
    (project / "my_models.py").write_text(MODELS_FILE)
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *options, project], check=True)
    pairs = rows_of(films, "test")[["user", "item"]]
    pairs.to_csv(tmp_path / "pairs.csv", index=False)

    with monkeypatch.context() as installed:
        installed.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
        assert "width: 16" in command("defaults", "neumf").stdout
        assert command("train", "neumf", films, "--out", "run", "--set", "width=8").returncode == 0
        scores = json.loads(command("evaluate", "run", "--json").stdout)
        assert command("predict", "run", "pairs.csv", "--out", "found.csv").returncode == 0
        assert command("recommend", "run", "--user", pairs.user[0]).stdout.count("\n") == 11
    errors = pd.read_csv(tmp_path / "found.csv").prediction - rows_of(films, "test").rating
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-4)

    uninstalled = command("evaluate", "run")
    assert uninstalled.returncode == 2
    assert "there is no model 'neumf'" in uninstalled.stderr


@pytest.mark.slow
@pytest.mark.parametrize("is_sound", [True, False])
def test_a_users_test_file_passes_only_for_a_sound_model(users_folder, is_sound):
    (users_folder / "test_my_models.py").write_text(TEST_FILE + RANKING_TEST * is_sound)
    if not is_sound:
        one_workers_mean = NEUMF.replace("data.mean(data.train.rating)", "data.train.rating.mean()")
        (users_folder / "my_models.py").write_text(one_workers_mean)
    line = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    result = subprocess.run(line, capture_output=True, text=True, check=False)
    assert result.returncode == (0 if is_sound else 1), result.stdout
    assert ("FAILED test_my_models.py::TestNeuMF::test_any_number" in result.stdout) != is_sound


def test_a_module_in_the_current_folder_beats_the_biases(films, users_folder):
    run = raytrain.train("my_models:NeuMF", films, "run")
    assert raytrain.evaluate(run).overall.baselines["biases"].difference.verdict == "better"
    assert "my_models:NeuMF" in (users_folder / raytrain.report([run], "page.html")).read_text()
    with pytest.raises(RaytrainError, match="my_models:NeuMF has no `fold_in`"):
        raytrain.recommend(run, reviews=reviews("films").slice(0, 5))


def test_a_ranking_model_is_judged_by_its_lists(films, users_folder):
    run = raytrain.train("my_models:BPR", films, "run")
    history = pd.read_parquet("run/history.parquet")
    assert run.metrics == {"valid_ndcg": pytest.approx(history.valid_ndcg.max())}
    assert "valid_rmse" not in history
    printed = str(raytrain.evaluate(run))
    assert "NDCG@10" in printed
    assert "RMSE" not in printed
    assert "NDCG@10" in (users_folder / raytrain.report([run], "page.html")).read_text()
    user = rows_of(films, "train").user[0]
    assert raytrain.recommend(run, user=user).prediction.is_monotonic_decreasing


def test_a_class_that_has_no_module_is_passed_to_load(films, users_folder, monkeypatch):
    class ItemMean(Model):
        def __init__(self, config, info):
            super().__init__(config, info)
            self.rating = ItemEmbedding(1, std=0, trainable=False)

        def train_epoch(self, epoch):
            rating = self.data.train.rating
            counts = self.data.sum_by_item(rating * 0 + 1)
            self.rating.weight[:, 0] = self.data.sum_by_item(rating) / counts.clamp(min=1)
            return {}

        def forward(self, users, items):
            return self.rating(items)[:, 0]

    run = raytrain.train(ItemMean, films, "run")
    monkeypatch.setattr("raytrain.models.registry._registered", {})  # As in another process.
    with pytest.raises(RaytrainError, match=r"cannot find the model's class .*ItemMean"):
        raytrain.load(run)
    fitted = rows_of(films).query("split != 'test'")
    found = raytrain.load(run, model=ItemMean).predict(fitted[["user", "item"]])
    expected = fitted.groupby("item").rating.transform("mean")
    assert found.prediction.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-5)


def test_a_missing_class_is_named(films, users_folder, command):
    raytrain.train("my_models:NeuMF", films, "run", settings=SHORT)
    (users_folder / "my_models.py").unlink()
    result = command("evaluate", "run")
    assert result.returncode == 2
    assert "cannot find the model's class my_models:NeuMF" in result.stderr


@pytest.mark.parametrize("module", ["run.my_payload", "my_payload"])
def test_code_stored_in_a_run_is_never_run(films, users_folder, monkeypatch, module):
    raytrain.train("bias", films, "run")
    ran = users_folder / "ran"
    (users_folder / "run" / "my_payload.py").write_text(f"open({str(ran)!r}, 'w').close()")
    manifest = users_folder / "run" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"model": f"{module}:Mine"}))
    if module == "my_payload":
        monkeypatch.chdir("run")
    with pytest.raises(RaytrainError, match="so it is never run"):
        raytrain.load(users_folder / "run")
    assert not ran.exists()


class WithoutLoss(GradientModel):
    def __init__(self, config, info):
        super().__init__(config, info)
        self.bias = ItemEmbedding(1)

    def forward(self, users, items):
        return self.bias(items)[:, 0]


class WrongShape(WithoutLoss):
    def forward(self, users, items):
        return self.bias(items)

    def loss(self, batch):
        return self(batch.user, batch.item).square().mean()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("my_models:Nothing", "cannot find the model's class my_models:Nothing"),
        ("no_such_module:Mine", "there is no module no_such_module"),
        ("my_models.py:NeuMF", "cannot find the model's class my_models.py:NeuMF"),
        ("my_models:NeuMFConfig", "is not a subclass of raytrain.models.Model"),
        (nn.Linear, "is not a subclass of raytrain.models.Model"),
        (Model, "must define train_epoch"),
        (WithoutLoss, "needs `loss` or `training_step`"),
        (WrongShape, "must return one score for each pair"),
    ],
)
def test_mistakes_get_a_message(films, users_folder, model, message):
    with pytest.raises(RaytrainError, match=message):
        raytrain.train(model, films, "run", settings=SHORT)
    assert not (users_folder / "run").exists()


def test_the_digest_of_a_models_code_covers_its_own_imports_and_a_notebooks_cell(users_folder):
    helper = users_folder / "my_layers.py"
    helper.write_text("def squash(x):\n    return x\n")
    (users_folder / "my_models.py").write_text(f"from my_layers import squash\n{MODELS_FILE}")
    before = source_digest("my_models:NeuMF")
    assert source_digest("my_models:NeuMF") == before
    helper.write_text("def squash(x):\n    return x.tanh()\n")
    assert source_digest("my_models:NeuMF") != before

    def of_cell(source):
        cell = {"__name__": "my_notebook"}
        exec(source, cell)
        return source_digest(registry.model_name(cell["NeuMF"]))

    assert of_cell(MODELS_FILE) == of_cell(f"\n\n{MODELS_FILE}")
    assert of_cell(MODELS_FILE) != of_cell(MODELS_FILE.replace("width, 32", "width, 33"))
