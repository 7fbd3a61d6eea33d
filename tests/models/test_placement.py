"""Without a GPU: would each tensor be on the right device, and what would stay there?"""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import raytrain
from raytrain import synthetic
from raytrain.data.dataset import PreparedData
from raytrain.distributed.group import ProcessGroup
from raytrain.distributed.resources import Node
from raytrain.models import MODELS
from raytrain.models.registry import configure, model_class
from raytrain.models.tables import sparse_gradient
from raytrain.ops import sparse
from raytrain.ops.sparse import SparseMatrix
from raytrain.training import memory
from raytrain.training.job import Job
from raytrain.training.worker import Worker
from tests.pretend_gpu import CUDA, pretend_gpu
from tests.support import STREAMING, fitted_scores, make_trainer, reviews, rows_of

pytestmark = pytest.mark.slow
SHORT = {"epochs": 2, "final_epochs": 1}
SETTINGS = {"aae-rs": {"side_rows": 900}, "stack": {"folds": 2, "member_epochs": 1}}
EVERY_PRESET = [(name, preset) for name in MODELS for preset in (None, *model_class(name).presets)]


def scores(name, data, preset, **where):
    settings = SHORT | SETTINGS.get(name, {})
    return fitted_scores(name, data, ProcessGroup(), preset, **where, **settings).to_numpy()


@pytest.mark.parametrize(("name", "preset"), EVERY_PRESET)
def test_no_operation_mixes_devices(name, preset, both):
    with pretend_gpu() as card:
        pretended = scores(name, both, preset, device="cuda")
    assert card.peak > 0
    assert abs(pretended - scores(name, both, preset)).max() < 1e-3


def test_the_pretend_gpu_counts_waits_and_memory():
    with pretend_gpu() as card:
        float(torch.ones(250, device="cuda")[0])
        assert (len(card.waits), card.used, card.peak) == (1, 0, 1000)
        layer = torch.nn.Linear(4, 5).to(CUDA)
        assert layer.weight.is_cuda
        assert (len(card.waits), card.used) == (3, 100)


def step_with_state_on_the_host(optimizer_class, key, **options):
    table = torch.nn.Parameter(torch.ones(3, 2, device="cuda"))
    gradient = torch.ones_like(table)
    if optimizer_class is torch.optim.SparseAdam:
        gradient = sparse_gradient(torch.arange(3, device="cuda"), gradient, table.shape)
    table.grad = gradient
    optimizer = optimizer_class([table], **options)
    optimizer.step()
    state = optimizer.state[table]
    assert state[key].is_cuda
    state[key] = state[key].cpu()
    optimizer.step()


MISTAKES = {
    "sum": lambda gpu: gpu + torch.ones(2),
    "stack of scalars": lambda gpu: torch.stack([gpu[0], torch.ones(())]),
    "scalar in place": lambda gpu: torch.ones(()).add_(gpu[0]),
    "index from the GPU": lambda gpu: torch.ones(2)[gpu.long()],
    "layer": lambda gpu: torch.nn.Linear(2, 2)(gpu),
    "sparse rows": lambda gpu: sparse_gradient(torch.arange(2), gpu, (2,)),
    "Adam": lambda _: step_with_state_on_the_host(torch.optim.Adam, "exp_avg", fused=True),
    "Adam's count": lambda _: step_with_state_on_the_host(torch.optim.Adam, "step", fused=True),
    "SparseAdam": lambda _: step_with_state_on_the_host(torch.optim.SparseAdam, "exp_avg"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_pretend_gpu_refuses_what_cuda_would(mistake):
    with pretend_gpu(), pytest.raises(AssertionError, match="mixes devices"):
        MISTAKES[mistake](torch.ones(2, device="cuda"))


@pytest.mark.parametrize("where", [{"device": "cuda"}, {"stream_to": CUDA}], ids=str)
def test_a_step_of_aae_rs_never_waits_for_the_gpu(where, both, monkeypatch):
    monkeypatch.setattr(sparse, "_SEGMENT", 100)  # A real vocabulary is wider than a segment.
    with pretend_gpu() as card:
        trainer = make_trainer("aae-rs", both, settings={"side_rows": 90}, **where)
        model = trainer.build_model(hold_out=True)
        model.train_epoch(1)
        step = model.epoch_batches()[0]
        card.waits.clear()
        model.training_step(step)
    assert not card.waits


@pytest.mark.parametrize("entries", [1, 7, 1000])
def test_a_streamed_product_is_the_dense_one(entries, monkeypatch):
    monkeypatch.setattr(sparse, "STREAMED_ENTRIES", entries)
    torch.manual_seed(0)
    full = torch.randn(30, 12) * (torch.rand(30, 12) < 0.3)
    table = torch.randn(12, 3)
    full[:2] = full[10:13] = full[-2:] = 0
    stored = SparseMatrix.from_coo(*full.nonzero().T, full.shape, full[full != 0])
    with pretend_gpu():
        product = stored @ table.to("cuda")
        assert product.is_cuda
    assert torch.allclose(product, full @ table, atol=1e-6)


@pytest.mark.parametrize(("name", "preset"), STREAMING)
def test_streaming_fits_the_same_model(name, preset, both, monkeypatch):
    monkeypatch.setattr(sparse, "STREAMED_ENTRIES", 5000)
    with pretend_gpu():
        streamed = scores(name, both, preset, stream_to=CUDA)
    assert abs(streamed - scores(name, both, preset)).max() < 1e-3


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """DATA whose reviews far outweigh its users and items, and DATA of one-time users."""

    def prepared(count, users):
        world = synthetic.World(users=users, items=300, vocabulary=150, words=22)
        out = tmp_path_factory.mktemp("data") / "data"
        return raytrain.prepare(reviews("films", count, world), out, buckets=2).path

    return {"dense": prepared(60_000, 500), "thin": prepared(30_000, 40_000)}


@pytest.fixture
def install_card(monkeypatch):
    """Gives a function that fits a GPU of so many usable bytes. Blocks of work shrink to match."""
    monkeypatch.setattr(sparse, "STREAMED_ENTRIES", 5000)
    monkeypatch.setattr("raytrain.ops.tensor._FIBRE_TABLE", 5000)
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
    checked = configure(name, None, SHORT | settings).model_dump(mode="json")
    return Job(name, "default", checked, PreparedData.open(data), seed=0)


def bytes_to_stream(name, data, **settings):
    return memory.estimate_streaming(job_of(name, data, **settings)).per_worker(1)


@pytest.mark.parametrize(("name", "settings"), [("aae-rs", {"side_rows": 200}), ("rb-jtf", {})])
def test_reviews_that_dont_fit_on_the_gpu_stream_through_it(
    name, settings, shapes, install_card, tmp_path, capsys
):
    data = shapes["dense"]
    on_cpu = raytrain.train(name, data, tmp_path / "cpu", settings=SHORT | settings)
    least = bytes_to_stream(name, data, **settings)

    def train(size):
        install_card(size)
        out = tmp_path / str(size)
        with pretend_gpu() as card:
            run = raytrain.train(name, data, out, settings=SHORT | settings, checkpoint_seconds=0)
        return run, card.peak

    _, resident = train(1e12)
    assert "stream from the host" not in capsys.readouterr().err
    run, peak = train(least)
    assert "stream from the host" in capsys.readouterr().err
    assert peak <= least < resident / 2
    assert run.device == "Pretend"
    pairs = rows_of(data, "test")
    expected = raytrain.predict(on_cpu, pairs)
    pd.testing.assert_frame_equal(raytrain.predict(run, pairs), expected, atol=1e-3)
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
    least = bytes_to_stream(name, shapes[shape], **settings)
    with pretend_gpu() as card:
        make_trainer(name, shapes[shape], settings=SHORT | settings, stream_to=CUDA).fit()
    assert least / 2 < card.peak <= least


@pytest.mark.parametrize("where", [{"device": "cuda"}, {"stream_to": CUDA}], ids=str)
@pytest.mark.parametrize("name", ["aae-rs", "rb-jtf"])
def test_a_state_from_the_host_resumes_on_the_gpu(name, where, both):
    """A checkpoint is read onto the host, the optimisers' state included."""
    settings = SHORT | SETTINGS.get(name, {})
    on_cpu = make_trainer(name, both, settings=settings)
    epochs = on_cpu.epochs()
    next(epochs)
    state = copy.deepcopy(on_cpu.state)
    with pretend_gpu():
        resumed = make_trainer(name, both, settings=settings, **where)
        resumed.state = state
        (found,) = resumed.epochs()
        assert all(table.is_cuda for table in resumed.finish().by_item.values())
    assert found["valid_rmse"] == pytest.approx(next(epochs)["valid_rmse"], abs=1e-5)


def test_a_worker_counts_only_its_share_of_the_gpu_and_of_the_host(
    shapes, install_card, monkeypatch
):
    job = job_of("aae-rs", shapes["dense"])
    half = replace(job, gpu_share=0.5)
    needed = memory.estimate_memory(job).per_worker(1)
    install_card(needed)
    monkeypatch.setattr(memory, "this_machine", lambda: Node(8, 2, 1.5 * needed))
    worker = Worker(job.data, ProcessGroup(), CUDA)
    assert memory.choose_data_device(job, worker).type == "cuda"
    assert memory.choose_data_device(half, worker).type == "cpu"
    worker.group.local_size = 2
    with pytest.raises(raytrain.RaytrainError, match="GB of memory"):
        memory.choose_data_device(half, worker)
