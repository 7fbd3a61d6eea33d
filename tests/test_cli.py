import json
import subprocess
import sys
import tomllib

import pandas as pd
import pytest

from raytrain import synthetic
from tests.support import ROOT, WORLD


def test_the_main_job(command, tmp_path):
    synthetic.write(tmp_path / "films.jsonl", 3000, WORLD)
    (tmp_path / "pairs.csv").write_text("user,item\nU000000001,F000000002\nnobody,F000000002\n")
    lines = [
        "inspect films.jsonl --json",
        "prepare films.jsonl --out data --core 2",
        "train rb-jtf data --out run --set epochs=4 --set patience=none",
        "evaluate run --json",
        "predict run pairs.csv --out predictions.csv",
        "recommend run --user U000000001 --top 2",
        "explain run --user U000000001 --item F000000002 --json",
    ]
    results = [command(*line.split()) for line in lines]
    assert [(result.returncode, "Traceback" in result.stderr) for result in results] == [
        (0, False)
    ] * len(lines)
    inspected, evaluated, explained = (json.loads(results[k].stdout) for k in (0, 3, 6))
    assert (
        inspected["reviews"] == 3000 and evaluated["rmse"] < evaluated["baselines"]["mean"]["rmse"]
    )
    assert len(pd.read_parquet(tmp_path / "run" / "history.parquet")) == 4
    assert pd.read_csv(tmp_path / "predictions.csv").prediction[0] == pytest.approx(
        explained["prediction"]
    )
    assert len(results[5].stdout.splitlines()) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prepare absent.json --out data", "absent.json"),
        ("train mf data --out run --set rank", "write KEY=VALUE"),
        ("evaluate .", "has no readable manifest.json"),
        ("fetch yelp", "sign"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(line, message, command, tmp_path):
    result = command(*line.split())
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_version_is_the_project_s(command):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert command("--version").stdout == f"{declared}\n"


def imported_by(program):
    output = subprocess.check_output(
        [sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)"], text=True
    )
    return set(output.split())


def test_nothing_heavy_is_imported_before_it_is_needed(films, tmp_path):
    assert not imported_by("import raytrain.cli") & {"torch", "ray", "numpy", "pyarrow"}
    trained = imported_by(
        f"import raytrain; raytrain.evaluate(raytrain.train('stack', '{films}', '{tmp_path}/run'))"
    )
    assert not trained & {"ray", "torch._dynamo"}


def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--quiet",
    ]
    subprocess.run([*pip, "--target", tmp_path / "site", ROOT], check=True)
    program = (
        "import raytrain; from raytrain.tuning.spec import read_spec; print(raytrain.__file__); "
        "print(read_spec('tune_configs/aae_rs_grid.yaml').models[0].size); raytrain.demo('../demo')"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path / "site", text=True
    )
    assert output.splitlines()[:2] == [str(tmp_path / "site" / "raytrain" / "__init__.py"), "3125"]
    assert "These reviews are generated" in output and "share x rating" in output
    assert (tmp_path / "demo" / "report.html").exists()
