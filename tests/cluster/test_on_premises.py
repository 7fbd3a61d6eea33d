"""The life of a cluster that `ray up` makes from clusters/on-premises.yaml, test after test."""

import gzip
import json
import re
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import raytrain
from raytrain import synthetic
from raytrain.data.dataset import PreparedData
from raytrain.io.paths import StoragePath
from tests import breaking
from tests.breaking import MODELS, assert_same_model, resuming, train_arguments, wait_until
from tests.cluster import hosts
from tests.cluster.hosts import ADDRESSES, S3_VARIABLES, finish

ROOT = Path(__file__).parents[2]
BUCKET = StoragePath("s3://bucket")
DATA = BUCKET / "data"
RAY = str(Path(sys.executable).with_name("ray"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    key, file = folder / "key", folder / "cluster.yaml"
    finish(breaking.start("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key))
    config = yaml.safe_load((ROOT / "clusters" / "on-premises.yaml").read_text())
    head_ip, *worker_ips = ADDRESSES.values()
    config["provider"] |= {"head_ip": head_ip, "worker_ips": worker_ips}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(key)}
    file.write_text(yaml.safe_dump(config))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in S3_VARIABLES.items():
            patch.setenv(name, value)
        patch.setenv("RAY_TMPDIR", str(folder))  # There `ray up` notes the hosts it has started.
        patch.chdir(ROOT)
        hosts.make_network()
        storage = hosts.Storage(tmp_path_factory.mktemp("s3"))
        head, *workers = everyone = [hosts.Host(name, folder / name, key) for name in ADDRESSES]
        try:
            finish(breaking.start(RAY, "up", "--yes", "--no-config-cache", file))
            wait_for_nodes(head, 3)
            yield SimpleNamespace(
                file=file, head=head, workers=workers, hosts=everyone, storage=storage
            )
        finally:
            for host in everyone:
                host.power_off()
            storage.process.kill()
            storage.process.wait()


def wait_for_nodes(head, count):
    """`ray status` goes on counting a lost node for a while."""
    program = "import ray; ray.init('auto'); print(ray.cluster_resources()['CPU'], 'CPUs')"
    wait_until(lambda: f"{count}.0 CPUs" in head.run("python", "-c", program), pause=3)


@pytest.fixture(scope="module")
def dumps(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps")
    films, books = BUCKET / "films.jsonl", BUCKET / "books.jsonl.gz"
    films.write_bytes(synthetic.write(folder / "films", 6_000).read_bytes())
    books.write_bytes(
        gzip.compress(synthetic.write(folder / "books", 3_000, domain="books").read_bytes())
    )
    return films, books


@pytest.fixture(scope="module")
def data(site, dumps):
    options = [f"--{key}={value}" for key, value in breaking.PREPARATION.items()]
    site.head.run(
        "raytrain",
        "prepare",
        str(dumps[0]),
        f"--auxiliary={dumps[1]}",
        f"--out={DATA}",
        *options,
        "--address=auto",
    )
    return DATA


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    """By one worker, with no Ray."""
    return {
        model: breaking.train(model, data, tmp_path_factory.mktemp("runs") / model).run
        for model in MODELS
    }


def start_training(site, model, run, workers):
    return site.head.start(
        "raytrain", *train_arguments(model, DATA, run, f"--workers={workers}", "--address=auto")
    )


def freeze(site, run, command):
    def workers():
        return [process for host in site.hosts for process in breaking.train_workers(host.init.pid)]

    return breaking.freeze_inside_a_checkpoint(run, command, workers)


def test_every_host_runs_its_own_copy_of_the_package(site):
    for host in site.hosts:
        found = host.run("python", "-c", "import raytrain; print(raytrain.__file__)")
        assert found.startswith(f"{hosts.HOME}/raytrain-env/")


def test_the_dashboard_is_not_on_the_network(site):
    assert not hosts.listening(site.head.address, 8265)


def test_prepare_gives_what_one_machine_gives(data, dumps, tmp_path):
    raytrain.prepare(dumps[0], tmp_path / "data", auxiliary=dumps[1], **breaking.PREPARATION)
    assert PreparedData.open(data).identity == PreparedData.open(tmp_path / "data").identity
    assert not StoragePath(f"{data}.partial").files()


def test_a_wrong_token_is_one_message(site, data):
    command = "raytrain", "train", "bias", str(data), f"--out={BUCKET}/never", "--address=auto"
    output = site.head.run(*command, variables=S3_VARIABLES | {"RAY_AUTH_TOKEN": "wrong"}, status=2)
    assert "cannot join the Ray cluster" in output


def test_a_path_that_other_nodes_cannot_see_is_refused(site, data):
    output = site.head.run(
        "raytrain", "train", "bias", str(data), "--out=run", "--address=auto", status=2
    )
    assert re.fullmatch(
        r"Error: /mnt/home/run is not visible on .*; use an s3:// address.*\n", output
    )
    assert not list((site.head.root / "home").glob("*run*"))


@pytest.mark.parametrize("model", MODELS)
def test_a_run_on_three_nodes_keeps_rivals_out_and_outlives_a_worker(site, undisturbed, model):
    run = BUCKET / f"worker-{model}"
    command = start_training(site, model, run, workers=3)
    frozen = freeze(site, run, command)
    assert [len(breaking.train_workers(host.init.pid)) for host in site.hosts] == [1, 1, 1]
    with pytest.raises(raytrain.RaytrainError, match="another raytrain command is writing"):
        breaking.train(model, DATA, run)
    expected = resuming(run)
    frozen.pop().kill()
    breaking.thaw(frozen)
    assert expected in finish(command)
    assert_same_model(run, undisturbed[model])


@pytest.mark.parametrize("model", MODELS)
def test_a_killed_driver_is_resumed_on_fewer_workers(site, undisturbed, model):
    run = BUCKET / f"driver-{model}"
    command = start_training(site, model, run, workers=3)
    frozen = freeze(site, run, command)
    for process in site.head.processes("bin/raytrain train"):
        process.kill()
    breaking.thaw(frozen)
    finish(command, status=255)
    assert "Resuming after epoch" in finish(start_training(site, model, run, workers=2))
    assert_same_model(run, undisturbed[model])


@pytest.mark.parametrize("model", MODELS)
def test_a_storage_outage_is_one_message_and_spoils_nothing(site, undisturbed, model, capsys):
    run = BUCKET / f"outage-{model}"
    command = start_training(site, model, run, workers=2)
    frozen = freeze(site, run, command)
    expected = resuming(run)
    site.storage.reachable(False)
    try:
        breaking.thaw(frozen)
        output = finish(command, status=2)
    finally:
        site.storage.reachable(True)
    assert output.splitlines()[-1].startswith(f"Error: cannot write {run}.partial/"), output
    breaking.train(model, DATA, run)
    assert expected in capsys.readouterr().err
    assert_same_model(run, undisturbed[model])


def test_a_submitted_job_sweeps_and_recommends(site, data):
    sweep, lists = BUCKET / "sweep", BUCKET / "lists.parquet"
    spec = {"models": MODELS, "settings": {"epochs": 3}, "seeds": [0, 1]}
    (BUCKET / "sweep.yaml").write_json(spec)
    commands = (
        f"raytrain tune {BUCKET}/sweep.yaml {data} --out {sweep} && "
        f"raytrain recommend {sweep}/best --all --out {lists}"
    )
    environment = f"--runtime-env-json={json.dumps({'env_vars': S3_VARIABLES})}"
    site.head.run("ray", "job", "submit", environment, "--", "bash", "-c", commands, variables={})
    assert (sweep / "trials.parquet").read_parquet()["status"].to_pylist() == ["finished"] * 4
    assert raytrain.evaluate(sweep / "best").to_dict()["n"] > 0
    assert len(lists.read_parquet()) == 10 * len(raytrain.load(sweep / "best").users)


def test_a_sweep_of_trials_that_span_nodes(site, data):
    sweep = BUCKET / "spanning"
    (BUCKET / "spanning.yaml").write_json(
        {"models": ["rb-jtf"], "settings": {"epochs": 3}, "resources": {"workers": 2}}
    )
    site.head.run(
        "raytrain", "tune", f"{BUCKET}/spanning.yaml", str(data), f"--out={sweep}", "--address=auto"
    )
    assert (sweep / "best" / "manifest.json").read_json()["workers"] == 2


def test_a_run_goes_on_without_a_node_that_is_lost_for_good(site, undisturbed):
    run = BUCKET / "node-lost"
    command = start_training(site, "aae-rs", run, workers=3)
    frozen = freeze(site, run, command)
    expected = resuming(run)
    site.workers[0].power_off()
    breaking.thaw(frozen)
    try:
        output = finish(command)
    finally:
        site.workers[0].boot()  # The head's autoscaler brings it back into the cluster.
        wait_for_nodes(site.head, 3)
    assert expected in output
    assert "room for 2 of 3 worker(s)" in output
    assert (run / "manifest.json").read_json()["workers"] == 2
    assert_same_model(run, undisturbed["aae-rs"])


TOO_LARGE_FOR_TWO = """
import torch.distributed as dist
from raytrain.models.base import Footprint
from raytrain.models.rb_jtf import RbJtf

class Large(RbJtf):
    @classmethod
    def footprint(cls, config):
        return Footprint(review=1e9 if dist.is_initialized() and dist.get_world_size() < 3 else 0)
"""


def test_a_users_model_that_the_remaining_nodes_have_no_room_for_waits(
    site, undisturbed, tmp_path, monkeypatch
):
    (site.head.root / "home" / "only_on_the_head.py").write_text(TOO_LARGE_FOR_TWO)
    run = BUCKET / "node-back"
    command = start_training(site, "only_on_the_head:Large", run, workers=3)
    frozen = freeze(site, run, command)
    expected = resuming(run)
    site.workers[1].power_off()
    breaking.thaw(frozen)
    assert any(line.startswith("2 worker(s) have no room") for line in command.stdout)
    site.workers[1].boot()
    assert expected in finish(command)
    assert (run / "manifest.json").read_json()["workers"] == 3

    (tmp_path / "only_on_the_head.py").write_text(TOO_LARGE_FOR_TWO)
    monkeypatch.syspath_prepend(tmp_path)
    assert_same_model(run, undisturbed["rb-jtf"])


def test_ray_down_ends_every_process(site):
    finish(breaking.start(RAY, "down", "--yes", site.file))
    for _ in range(180):  # The workers end when they have missed the head for a minute.
        if not (left := [process for host in site.hosts for process in host.processes("ray")]):
            break
        time.sleep(1)
    assert [" ".join(process.cmdline())[:200] for process in left] == []
