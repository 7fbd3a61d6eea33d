"""Needs a GPU, and no Ray: `pytest tests/test_cuda.py`."""

import pandas as pd
import pytest
import torch
import torch.distributed as dist

import raytrain
from raytrain.models import MODELS
from raytrain.distributed.group import ProcessGroup
from raytrain.models.registry import model_class
from raytrain.training.worker import Connected
from tests.support import STREAMING, fitted_scores, rows_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SETTINGS = {"epochs": 4, "final_epochs": 1}


@pytest.mark.parametrize(
    ("name", "preset"), [(n, p) for n in MODELS for p in (None, *model_class(n).presets)]
)
def test_the_gpu_fits_the_same_model_as_the_cpu(name, preset, both):
    on_cpu, on_gpu = (
        fitted_scores(name, both, ProcessGroup(), preset, device, **SETTINGS) for device in ("cpu", "cuda")
    )
    assert (on_cpu - on_gpu).abs().to_numpy().max() < 1e-3


@pytest.mark.parametrize(("name", "preset"), STREAMING)
def test_streaming_from_the_host_fits_the_same_model(name, preset, both):
    on_cpu, streamed = (
        fitted_scores(name, both, ProcessGroup(), preset, stream_to=to, **SETTINGS)
        for to in (None, torch.device("cuda"))
    )
    assert (on_cpu - streamed).abs().to_numpy().max() < 1e-3


@pytest.mark.parametrize("name", ["aae-rs", "rb-jtf"])
def test_a_run_from_the_gpu_names_it_and_predicts_on_the_cpu(name, both, tmp_path):
    runs = [
        raytrain.train(
            name,
            both,
            tmp_path / str(gpus),
            settings=SETTINGS,
            gpus_per_worker=gpus,
            checkpoint_seconds=0,
        )
        for gpus in (None, 0)
    ]
    assert [run.device for run in runs] == [torch.cuda.get_device_name(), "CPU"]
    pd.testing.assert_frame_equal(
        *(raytrain.predict(run, rows_of(both, "test")) for run in runs), atol=1e-3
    )


@pytest.mark.parametrize("name", ["aae-rs", "rb-jtf", "stack"])
def test_nccl_takes_every_sum(name, both, tmp_path):
    dist.init_process_group("nccl", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        connected = fitted_scores(
            name, both, Connected(torch.device("cuda")), None, "cuda", **SETTINGS
        )
    finally:
        dist.destroy_process_group()
    assert (
        connected - fitted_scores(name, both, ProcessGroup(), **SETTINGS)
    ).abs().to_numpy().max() < 1e-3
