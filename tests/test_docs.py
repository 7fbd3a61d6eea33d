"""The manual's examples run, and what it names exists."""

import re
import shlex

import pytest
import yaml
from typer.main import get_command

import raytrain
from raytrain.cli import app
from raytrain.models import MODELS, registry
from raytrain.tuning.points import count_trials
from raytrain.tuning.spec import read_spec
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("docs/python.md", "python")), {})
    assert "share x rating" in capsys.readouterr().out


def test_the_example_model_trains(films, tmp_path, monkeypatch):
    defined = {}
    exec(*blocks("docs/architecture.md", "python"), defined)
    monkeypatch.setitem(MODELS, "item-mean", "registry:ItemMean")
    monkeypatch.setattr(registry, "ItemMean", defined["ItemMean"], raising=False)
    found = raytrain.evaluate(raytrain.train("item-mean", films, tmp_path / "run"))
    assert found.overall.baselines["mean"].difference.verdict == "better"


def test_the_example_sweep_is_valid():
    assert (
        count_trials(read_spec(yaml.safe_load(*blocks("docs/sweeps.md", "yaml"))), variants=2) == 12
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_options_exist(page):
    text, commands = page.read_text(), get_command(app).commands
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists()
    for name, rest in re.findall(
        r"(?:^|`|\$ |/)raytrain ([a-z]+)([^`\n#']*)",
        "\n".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)),
        re.M,
    ):
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert {
            word for word in shlex.split(re.sub(r"[][()]", " ", rest)) if word.startswith("--")
        } <= known
