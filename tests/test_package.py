"""What holds for the package as a whole."""

import ast
import inspect
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import raytrain
from raytrain import RaytrainError
from raytrain.inference.run import LoadedRun
from tests.support import ROOT, reviews

SOURCES = sorted((ROOT / "raytrain").rglob("*.py"))
FUNCTIONS = [name for name in raytrain.__all__ if name.islower()]
METHODS = ["predict", "recommend", "with_reviews", "explain"]

IMPORT_ALL = """
import importlib, json, logging, os, signal, sys, warnings

def state():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    levels = {each.name: each.level for each in loggers if getattr(each, "level", 0)}
    torch = sys.modules["torch"]
    return {
        "environment": dict(os.environ),
        "warnings": repr(warnings.filters),
        "loggers": [levels, logging.root.manager.disable, len(logging.root.handlers)],
        "signals": repr([signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]),
        "torch": [torch.get_num_threads(), torch.is_grad_enabled(), torch.initial_seed()],
    }

libraries, modules = json.loads(sys.argv[1])
for statement in libraries:
    exec(statement, {})
before = state()
for module in modules:
    importlib.import_module(module)
print(json.dumps([before, state()]))
"""


def parsed(source):
    return ast.parse(source.read_text(encoding="utf-8"))


@pytest.mark.slow
def test_importing_changes_nothing_that_the_libraries_do_not():
    sources = [source for source in SOURCES if source.stem != "__main__"]
    imports = {
        ast.unparse(node)
        for source in sources
        for node in parsed(source).body
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    libraries = sorted(line for line in imports if not re.match(r"\w+ raytrain\b", line))
    names = [".".join(source.relative_to(ROOT).with_suffix("").parts) for source in sources]
    modules = [name.removesuffix(".__init__") for name in names]
    # An empty environment, since this process has already run commands.
    output = subprocess.check_output(
        [sys.executable, "-c", IMPORT_ALL, json.dumps([libraries, modules])], cwd=ROOT, env={}
    )
    before, after = json.loads(output)
    assert after == before


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for source in SOURCES:
        for name in re.findall(r"^class (\w+)", source.read_text(encoding="utf-8"), re.MULTILINE):
            homes[name].append(source)
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_only_the_command_line_spells_a_flag():
    """Every other message takes its spelling from `errors.argument` and `errors.command`."""
    exempt = ("cli/", "errors.py", "evaluation/report/", "distributed/nodes.py")
    found = []
    for source in SOURCES:
        text = source.read_text(encoding="utf-8")
        if not source.relative_to(ROOT / "raytrain").as_posix().startswith(exempt):
            code = re.sub(r'""".*?"""|# .*?\n', "", text, flags=re.DOTALL)
            found += re.findall(r"(?<![\w-])--[a-z][\w-]+|`raytrain [a-z{]\w*", code)
    assert found == []


@pytest.fixture
def calls(films, trained, tmp_path):
    """Each public function and method, with the arguments that it needs."""
    run = trained("mf", films)
    rows = reviews("films", 100)
    out = tmp_path / "out"
    pair = {"user": "U000000001", "item": "F000000001"}
    needed = {
        "datasets": {"data": films},
        "defaults": {"model": "mf"},
        "demo": {},
        "evaluate": {"run": run},
        "explain": {"run": run, **pair},
        "fetch": {"name": "yelp"},
        "inspect": {"files": rows},
        "load": {"run": run},
        "predict": {"run": run, "pairs": rows},
        "prepare": {"files": rows, "out": out},
        "recommend": {"run": run, "reviews": rows},
        "report": {"sources": run, "out": tmp_path / "page.html"},
        "train": {"model": "mf", "data": films, "out": out},
        "tune": {"config": {"models": ["mf"]}, "data": films, "out": out},
    }
    of_methods = {"predict": {"pairs": rows}, "with_reviews": {"reviews": rows}, "explain": pair}
    model = raytrain.load(run)
    functions = {name: (getattr(raytrain, name), needed[name]) for name in FUNCTIONS}
    methods = {
        f"model.{name}": (getattr(model, name), of_methods.get(name, {})) for name in METHODS
    }
    return functions | methods


def test_every_method_that_takes_arguments_is_listed():
    public = {name: each for name, each in vars(LoadedRun).items() if not name.startswith("_")}
    takers = [name for name, each in public.items() if len(inspect.signature(each).parameters) > 1]
    assert takers == METHODS


@pytest.mark.parametrize("name", [*FUNCTIONS, *(f"model.{name}" for name in METHODS)])
def test_a_wrong_type_is_refused(name, calls, tmp_path):
    function, needed = calls[name]
    for keyword in inspect.signature(function).parameters:
        for wrong in (object(), 1j, b"bytes", [object()], {object()}, np.zeros((2, 2))):
            with pytest.raises(RaytrainError) as refusal:
                function(**needed | {keyword: wrong})
            assert re.search(rf"{keyword}|pass a path or a table", str(refusal.value))
            assert "--" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_natural_values_are_accepted(tmp_path):
    reviews("films", 600).to_pandas().to_csv(tmp_path / "films.csv", index=False)
    data = raytrain.prepare(
        (tmp_path / "films.csv",),
        tmp_path / "data",
        core=np.int64(1),
        scale=(np.int64(1), np.float32(5)),
        columns=("rating=rating",),
        where={"rating": (1, 2, 3, 4, 5)},
        aspects={"plot": "plot", "cast": ("actor", "cast")},
        train_share=np.float32(0.75),
        buckets=1,
        overwrite=np.True_,
    )
    assert data.aspects == {"target": ["plot", "cast"]}
    run = raytrain.train(
        "mf",
        data,
        str(tmp_path / "run"),
        settings={"rank": np.int64(2), "epochs": 1},
        gpus_per_worker=0,
        checkpoint_seconds=60,
    )
    model = raytrain.load(run)
    assert model.config.rank == 2
    user = np.str_(model.users[0].as_py())
    for given in (run, model, Path(run), run.run):
        assert len(raytrain.recommend(given, user=user, top=np.int32(2), popularity=0)) == 2
    assert Path(raytrain.report((run, model), tmp_path / "page.html")).exists()
