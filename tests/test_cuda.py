"""Needs a GPU, and no Ray: `pytest tests/test_cuda.py`."""

import pandas as pd
import pytest
import torch
import torch.distributed as dist

import raytrain
from raytrain.distributed.group import ProcessGroup, TorchProcessGroup
from raytrain.models import MODELS
from raytrain.models.registry import model_class
from tests.support import STREAMING, fitted_scores, rows_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]
CUDA = torch.device("cuda")
SETTINGS = {"epochs": 4, "final_epochs": 1}
EVERY_PRESET = [(name, preset) for name in MODELS for preset in (None, *model_class(name).presets)]


def scores(name, data, preset=None, group=None, **options):
    group = group or ProcessGroup()
    return fitted_scores(name, data, group, preset, **options, **SETTINGS).to_numpy()


@pytest.mark.parametrize(("name", "preset"), EVERY_PRESET)
def test_the_gpu_fits_the_same_model_as_the_cpu(name, preset, both):
    on_gpu = scores(name, both, preset, device="cuda")
    assert abs(on_gpu - scores(name, both, preset)).max() < 1e-3


@pytest.mark.parametrize(("name", "preset"), STREAMING)
def test_streaming_from_the_host_fits_the_same_model(name, preset, both):
    streamed = scores(name, both, preset, stream_to=CUDA)
    assert abs(streamed - scores(name, both, preset)).max() < 1e-3


@pytest.mark.parametrize("where", [{"device": "cuda"}, {"stream_to": CUDA}], ids=str)
def test_sparse_updates_of_the_decoders_fit_the_same_model(where, both):
    on_gpu = scores("aae-rs", both, side_rows=200, **where)
    assert abs(on_gpu - scores("aae-rs", both, side_rows=200)).max() < 1e-3


@pytest.mark.parametrize("name", ["aae-rs", "rb-jtf"])
def test_a_run_from_the_gpu_names_it_and_predicts_on_the_cpu(name, both, tmp_path):
    options = {"settings": SETTINGS, "checkpoint_seconds": 0}
    on_gpu = raytrain.train(name, both, tmp_path / "gpu", **options)
    on_cpu = raytrain.train(name, both, tmp_path / "cpu", gpus_per_worker=0, **options)
    assert (on_gpu.device, on_cpu.device) == (torch.cuda.get_device_name(), "CPU")
    pairs = rows_of(both, "test")
    expected = raytrain.predict(on_cpu, pairs)
    pd.testing.assert_frame_equal(raytrain.predict(on_gpu, pairs), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["aae-rs", "rb-jtf", "stack"])
def test_nccl_takes_every_sum(name, both, tmp_path):
    dist.init_process_group("nccl", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        through_nccl = scores(name, both, group=TorchProcessGroup(CUDA), device="cuda")
    finally:
        dist.destroy_process_group()
    assert abs(through_nccl - scores(name, both)).max() < 1e-3
