import json
import os
import signal
import subprocess
import sys
import tomllib
import zipfile

import pandas as pd
import pytest

from raytrain import synthetic
from raytrain.cli.main import main
from raytrain.errors import COMMAND_LINE
from tests.support import ROOT, WORLD, reviews

pytestmark = pytest.mark.slow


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
    for result in results:
        assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    inspected, evaluated, explained = (json.loads(results[k].stdout) for k in (0, 3, 6))
    assert inspected["reviews"] == 3000
    assert evaluated["rmse"] < evaluated["baselines"]["mean"]["rmse"]
    assert len(pd.read_parquet(tmp_path / "run" / "history.parquet")) == 4
    predicted = pd.read_csv(tmp_path / "predictions.csv").prediction[0]
    assert predicted == pytest.approx(explained["prediction"])
    assert len(results[5].stdout.splitlines()) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prepare absent.json --out data", "absent.json"),
        ("train mf data --out run --set rank", "write KEY=VALUE"),
        ("evaluate .", "has no readable manifest.json"),
        ("fetch yelp", "sign"),
        ("recommend run", "one of --user, --all and --reviews"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(line, message, command, tmp_path):
    result = command(*line.split())
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_ids_and_paths_outside_ascii_work_in_the_c_locale(tmp_path):
    rows = reviews("films", 900).to_pandas()
    rows = rows.assign(user="Zoë " + rows.user, item="映画 " + rows.item)
    rows.to_csv(tmp_path / "критики.csv", index=False)
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def run(*arguments):
        line = [sys.executable, *arguments]
        return subprocess.check_output(line, cwd=tmp_path, env=locale, encoding="utf-8")

    assert "données" in run("-m", "raytrain", "prepare", "критики.csv", "--out", "données")
    assert "modèle" in run("-m", "raytrain", "train", "bias", "données", "--out", "modèle")
    lists = run("-m", "raytrain", "recommend", "modèle", "--user", rows.user[0])
    assert rows.user[0] in lists and "映画 " in lists

    (tmp_path / "modèle").rename(tmp_path / "run")
    program = f"""
import raytrain
raytrain.recommend("run", user={rows.user[0]!a}, out="lists.csv")
raytrain.report("run", "page.html")
try:
    raytrain.inspect({"критики.csv"!a})
except raytrain.RaytrainError as error:
    print(error)
"""
    assert "PYTHONUTF8=1" in run("-c", program)
    assert set(pd.read_csv(tmp_path / "lists.csv").user) == {rows.user[0]}


def test_no_escape_code_reaches_the_terminal(tmp_path, monkeypatch, capsys):
    code = "\x1b]0;title\x07\x9b2J"
    rows = reviews("films", 900).to_pandas()
    rows = rows.assign(user=rows.user + code, item=rows.item + code, **{f"extra{code}": 1})
    rows = rows.rename(columns={"text": f"text{code}"})
    with zipfile.ZipFile(tmp_path / f"in{code}.zip", "w") as archive:
        archive.writestr(f"films{code}.csv", rows.to_csv(index=False) + f"broken{code}\n")
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        archive.writestr(f"other{code}.csv", f"a{code},b\nx,y\n")
    rows.to_csv(tmp_path / "pairs.csv")
    (tmp_path / "aspects.txt").write_text(f"plot{code}: plot\n")
    pair = f"--user {rows.user[0]} --item {rows.item[0]}"
    lines = {
        f"inspect in{code}.zip": 0,
        f"inspect in{code}.zip --json": 0,
        f"inspect in{code}.zip --column rating=absent": 2,
        f"inspect in{code}.zip --where extra{code}=2": 0,
        "inspect odd.zip": 2,
        f"inspect absent{code}": 2,
        f"prepare in{code}.zip --out data{code} --aspects aspects.txt --buckets 1": 0,
        f"train rb-jtf data{code} --out run{code} --set epochs=1": 0,
        f"predict run{code} in{code}.zip --out out{code}.csv": 2,
        f"predict run{code} pairs.csv --out out{code}.csv": 0,
        f"recommend run{code} --user {rows.user[0]}": 0,
        f"recommend run{code} --user nobody{code}": 2,
        f"recommend run{code} --reviews in{code}.zip --out lists{code}.csv": 0,
        f"explain run{code} {pair}": 0,
        f"report run{code} --out page{code}.html": 0,
        f"evaluate run{code} extra{code}": 2,
    }
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(COMMAND_LINE, "1")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for line, status in lines.items():
        monkeypatch.setattr(sys, "argv", ["raytrain", *line.split(" ")])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = "".join(capsys.readouterr())
        assert ended.value.code == status, (line, printed)
        assert "title" in printed, line
        assert printed.replace("\n", "").isprintable(), (line, printed)


def test_predict_and_recommend_take_an_encoding(command, films, trained, tmp_path):
    run = trained("mf", films)
    (tmp_path / "in.csv").write_text("user,item,rating\nZoë,F000000001,5\n", encoding="cp1252")
    assert "--encoding" in command("predict", run, "in.csv", "--out", "out.csv").stderr
    command("predict", run, "in.csv", "--out", "out.csv", "--encoding", "cp1252")
    assert pd.read_csv(tmp_path / "out.csv").user.tolist() == ["Zoë"]
    assert "Zoë" in command("recommend", run, "--reviews", "in.csv", "--encoding", "cp1252").stdout


def test_the_version_is_the_project_s(command):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert command("--version").stdout == f"{declared}\n"


def imported_by(program):
    output = subprocess.check_output(
        [sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)"], text=True
    )
    return set(output.split())


def test_nothing_heavy_is_imported_before_it_is_needed(films, tmp_path):
    assert not imported_by("import raytrain.cli.main") & {"torch", "ray", "numpy", "pyarrow"}
    train = f"import raytrain; raytrain.train(%r, '{films}', '{tmp_path}/%s')"
    assert "ray" not in imported_by(train % ("stack", "stack"))
    use = f"""
raytrain.evaluate('{tmp_path}/stack')
model = raytrain.load('{tmp_path}/stack')
model.predict(model.recommend())
model.with_reviews(model.test_rows).recommend()
raytrain.report(model, '{tmp_path}/page.html')
"""
    assert not imported_by(train % ("rb-jtf", "rb-jtf") + use) & {"ray", "torch._dynamo"}


def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet"]
    pip += ["--no-deps", "--no-index", "--no-build-isolation"]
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
