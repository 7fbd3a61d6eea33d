"""Ctrl-C and SIGTERM, in each command that starts a Ray of its own."""

import json
from signal import SIGINT, SIGKILL, SIGTERM

import pytest

from raytrain import synthetic
from tests import breaking, watched


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    """Each with the process that shows it to be at work."""
    folder = tmp_path_factory.mktemp("signals")
    data = breaking.prepare_data(folder / "data")
    dump = synthetic.write(folder / "films.jsonl", 200_000)
    endless = {"epochs": 100_000, "patience": None}
    (folder / "sweep.yaml").write_text(json.dumps({"models": breaking.MODELS, "settings": endless}))
    train = ["train", "rb-jtf", data, "--workers=2", "--set=epochs=100000", "--set=patience=none"]
    return {
        "start": (train, "gcs_server"),
        "prepare": (["prepare", dump, "--address=local"], "ray::ReadRows"),
        "train": (train, "ray::RayTrainWorker"),
        "tune": (["tune", folder / "sweep.yaml", data], "ray::ResourceTrainable.train"),
    }


CASES = [
    (name, sent) for name in ("start", "prepare", "train", "tune") for sent in (SIGINT, SIGTERM)
]


@pytest.mark.parametrize(
    ("name", "sent"), [*CASES, ("train", SIGKILL)], ids=lambda each: getattr(each, "name", each)
)
def test_a_signal_leaves_no_process_and_no_traceback(commands, name, sent, tmp_path):
    arguments, at_work = commands[name]
    seen = watched.watch(
        [*breaking.RAYTRAIN, *arguments, f"--out={tmp_path}/out"], send=sent, when=at_work
    )
    assert (seen.status, seen.left) == (-SIGKILL if sent == SIGKILL else 130, []), seen.errors
    assert "Traceback" not in seen.errors, seen.errors
    assert (seen.unroutable, seen.queries) == (0, [])
    assert {path.name for path in tmp_path.iterdir()} <= (
        set() if name == "prepare" else {"out.partial"}
    )
