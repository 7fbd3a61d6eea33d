"""Without a GPU: would each tensor be on the right device, and what would stay there?"""

from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import raytrain
from raytrain import synthetic
from raytrain.data.dataset import Data
from raytrain.distributed.group import ProcessGroup
from raytrain.distributed.resources import Node
from raytrain.models import MODELS
from raytrain.models.registry import configure, model_class
from raytrain.ops import Sparse, sparse
from raytrain.training import memory
from raytrain.training.job import Job
from raytrain.training.trainer import Fit
from raytrain.training.worker import Worker
from tests.pretend_gpu import CUDA, pretend_gpu
from tests.support import STREAMING, fitted_scores, reviews, rows_of, shard_of

SHORT = {"epochs": 2, "final_epochs": 1}


def settings_of(name):
    return SHORT | {"aae-rs": {"side_rows": 900}, "stack": {"folds": 2, "member_epochs": 1}}.get(
        name, {}
    )


@pytest.mark.parametrize(
    ("name", "preset"), [(n, p) for n in MODELS for p in (None, *model_class(n).presets)]
)
def test_no_operation_mixes_devices(name, preset, both):
    with pretend_gpu():
        pretended = fitted_scores(name, both, ProcessGroup(), preset, "cuda", **settings_of(name))
    assert (
        pretended - fitted_scores(name, both, ProcessGroup(), preset, **settings_of(name))
    ).abs().to_numpy().max() < 1e-3


def test_the_pretend_gpu_notices_a_mistake_a_wait_and_memory():
    with pretend_gpu() as card:
        float(torch.ones(250, device="cuda")[0])
        assert (len(card.waits), card.used, card.peak) == (1, 0, 1000)
        with pytest.raises(AssertionError):
            torch.ones(2, device="cuda") + torch.ones(2)


@pytest.mark.parametrize("home", ["cuda", "cpu"])
def test_a_step_of_aae_rs_never_waits_for_the_gpu(home, both, monkeypatch):
    monkeypatch.setattr(
        sparse, "_PIECE", 100
    )  # As with a real vocabulary, which is wider than a piece.
    with pretend_gpu() as card:
        config, shard = configure("aae-rs", None, {"side_rows": 90}), shard_of(both, device=home)
        model = Fit(
            model_class("aae-rs"), config, shard, ProcessGroup(), 0, CUDA if home == "cpu" else None
        ).build(hold_out=True)
        model.epoch(1)
        step = model.inputs.steps[0]
        sample = model.sample(step)
        card.waits.clear()
        model.step(step, sample)
    assert not card.waits


@pytest.mark.parametrize("entries", [1, 7, 1000])
def test_a_streamed_product_is_the_dense_one(entries, monkeypatch):
    monkeypatch.setattr(sparse, "STREAMED_ENTRIES", entries)
    torch.manual_seed(0)
    full, table = torch.randn(30, 12) * (torch.rand(30, 12) < 0.3), torch.randn(12, 3)
    full[:2] = full[10:13] = full[-2:] = 0
    stored = Sparse.of(*full.nonzero().T, full.shape, full[full != 0])
    with pretend_gpu():
        product = stored @ table.to("cuda")
        assert product.is_cuda
    assert torch.allclose(product, full @ table, atol=1e-6)


@pytest.mark.parametrize(("name", "preset"), STREAMING)
def test_streaming_fits_the_same_model(name, preset, both, monkeypatch):
    monkeypatch.setattr(sparse, "STREAMED_ENTRIES", 5000)
    with pretend_gpu():
        streamed = fitted_scores(name, both, ProcessGroup(), preset, stream_to=CUDA, **settings_of(name))
    assert (
        streamed - fitted_scores(name, both, ProcessGroup(), preset, **settings_of(name))
    ).abs().to_numpy().max() < 1e-3


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """DATA whose reviews far outweigh its users and items, and DATA in which most users have one review."""

    def prepared(count, users):
        rows = reviews(
            "films", count, synthetic.World(users=users, items=300, vocabulary=150, words=22)
        )
        return raytrain.prepare(rows, tmp_path_factory.mktemp("data") / "data", buckets=2).path

    return {"dense": prepared(60_000, 500), "thin": prepared(30_000, 40_000)}


@pytest.fixture
def install_card(monkeypatch):
    """Shrinks every block of work along with the data. Gives a function that fits a GPU of so many usable bytes."""
    monkeypatch.setattr(sparse, "STREAMED_ENTRIES", 5000)
    monkeypatch.setattr("raytrain.ops.tensor._TABLE", 5000)
    monkeypatch.setattr("raytrain.ops.tensor.ITEM_BLOCK", 32)
    monkeypatch.setattr("raytrain.models.common.factors._GPU_BLOCK", 50_000)
    monkeypatch.setattr(memory, "_PROCESS", 0)

    def install(size):
        card = SimpleNamespace(total_memory=size / memory.USABLE_GPU + 1)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Pretend")
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)

    return install


def job_of(name, data, **settings):
    """Also gives the GPU memory that it claims to need when it streams."""
    job = Job(name, "default", configure(name, None, SHORT | settings), Data.open(data), seed=0)
    return job, memory.Need.streamed(name, job.config, job.counts).each(1)


@pytest.mark.parametrize(("name", "settings"), [("aae-rs", {"side_rows": 200}), ("rb-jtf", {})])
def test_reviews_that_dont_fit_on_the_gpu_stream_through_it(
    name, settings, shapes, install_card, tmp_path, capsys
):
    data = shapes["dense"]
    on_cpu = raytrain.train(name, data, tmp_path / "cpu", settings=SHORT | settings)
    _, least = job_of(name, data, **settings)

    def train(size):
        install_card(size)
        with pretend_gpu() as card:
            run = raytrain.train(
                name, data, tmp_path / str(size), settings=SHORT | settings, checkpoint_seconds=0
            )
        return run, card.peak

    _, resident = train(1e12)
    assert "stream from the host" not in capsys.readouterr().err
    run, peak = train(least)
    assert "stream from the host" in capsys.readouterr().err
    assert peak <= least < resident / 2
    assert run.device == "Pretend"
    pairs = rows_of(data, "test")
    pd.testing.assert_frame_equal(
        raytrain.predict(run, pairs), raytrain.predict(on_cpu, pairs), atol=1e-3
    )
    with pytest.raises(raytrain.RaytrainError, match=r"GPU memory.*needs 2 worker"):
        train(least * 0.9)


@pytest.mark.parametrize(
    ("name", "shape", "settings"),
    [
        ("rb-jtf", "thin", {}),
        ("aae-rs", "thin", {"side_rows": 200}),
        ("aae-rs", "dense", {"side_rows": None}),
        ("aae-rs", "dense", {"side_rows": 200, "batch_size": 10**6}),
    ],
)
def test_streaming_stays_within_its_estimate(name, shape, settings, shapes, install_card):
    job, least = job_of(name, shapes[shape], **settings)
    with pretend_gpu() as card:
        Fit(model_class(name), job.config, shard_of(shapes[shape]), ProcessGroup(), 0, CUDA).run()
    assert least / 2 < card.peak <= least


def test_a_worker_counts_only_its_share_of_the_gpu_and_of_the_host(
    shapes, install_card, monkeypatch
):
    job, _ = job_of("aae-rs", shapes["dense"])
    install_card(job.need.each(1))
    worker, half = Worker(job.data, ProcessGroup(), CUDA), replace(job, gpu_share=0.5)
    monkeypatch.setattr(
        "raytrain.training.job.this_machine", lambda: [Node(8, 2, 1.5 * job.need.each(1))]
    )
    assert (job.home(worker).type, half.home(worker).type) == ("cuda", "cpu")
    worker.group.local_size = 2
    with pytest.raises(raytrain.RaytrainError, match="GB of memory"):
        half.home(worker)
