"""The manual's examples run, and what it names exists."""

import re
import shlex

import pytest
import yaml
from typer.main import get_command

from raytrain.cli.main import app
from raytrain.tuning.experiments import plan_experiments
from raytrain.tuning.spec import read_spec
from tests.support import ROOT, code_blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code_blocks("docs/python.md", "python")), {})
    assert "share x rating" in capsys.readouterr().out


def test_the_example_sweep_is_valid():
    [example] = code_blocks("docs/sweeps.md", "yaml")
    experiments = plan_experiments(read_spec(yaml.safe_load(example)), ["60%", "80%"])
    assert sum(experiment.n_trials for experiment in experiments) == 12


@pytest.mark.parametrize("page", ["architecture.md", "extending.md"])
def test_the_source_files_that_are_named_exist(page):
    source = ROOT / "raytrain"
    paths = [f"/{path.relative_to(ROOT)}" for path in source.rglob("*")]
    named = re.findall(
        r"`((?!tests|my_|test_)[\w/]+(?:\.py|/))`", (ROOT / "docs" / page).read_text()
    )
    assert named
    for name in named:
        assert any(path.endswith(f"/{name.rstrip('/')}") for path in paths), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_options_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists()
    commands = get_command(app).commands
    code = "\n".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    for name, rest in re.findall(r"(?:^|`|\$ |/)raytrain ([a-z]+)([^`\n#']*)", code, re.M):
        known = {option for parameter in commands[name].params for option in parameter.opts}
        words = shlex.split(re.sub(r"[][()]", " ", rest))
        assert {word for word in words if word.startswith("--")} <= known
