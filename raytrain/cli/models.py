"""Commands that fit and judge models."""

from typing import Annotated, Any

from typer import Argument, Option

import raytrain
from raytrain.cli import options as o
from raytrain.errors import RaytrainError
from raytrain.models import MODELS

Model = Annotated[str, Argument(help=", ".join(MODELS))]
Preset = Annotated[str | None, Option(help="`paper` follows the publication.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One that `defaults` lists.")
]


def _parsed(settings: list[str] | None) -> dict[str, Any]:
    """Values stay text, which each setting reads as its own type."""
    pairs = [setting.partition("=") for setting in settings or ()]
    if broken := [key for key, sign, _ in pairs if not sign]:
        raise RaytrainError(f"--set {broken[0]}: write KEY=VALUE, such as epochs=20")
    return {key.strip(): value for key, _, value in pairs}


def demo(
    out: Annotated[str | None, Option(help="Keep the demo's files in this new folder.")] = None,
) -> None:
    """Run everything once, on generated reviews."""
    raytrain.demo(out)


def defaults(model: Model, preset: Preset = None) -> None:
    """Print a model's settings, as a file for `train --config`."""
    import yaml

    print(yaml.safe_dump(raytrain.defaults(model, preset=preset), sort_keys=False), end="")


def train(
    model: Model,
    data: o.Data,
    out: o.Out,
    preset: Preset = None,
    config: Annotated[str | None, Option(metavar="F.yaml", help="The model's settings.")] = None,
    settings: Settings = None,
    workers: Annotated[int, Option(help="Each takes a share of the users.")] = 1,
    gpus_per_worker: Annotated[
        float | None, Option(help="0 or 1. Default: 1 if there are GPUs.")
    ] = None,
    cpus_per_worker: Annotated[int | None, Option(help="Default: as many as fit.")] = None,
    seed: o.Seed = 0,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Fit on the test rows too, for deployment.")
    ] = False,
    checkpoint_seconds: Annotated[
        float | None, Option(help="Time between checkpoints; 0 is every epoch.")
    ] = None,
    address: o.Address = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Fit a model. Repeat the command to resume it."""
    print(raytrain.train(**dict[str, Any](locals(), settings=_parsed(settings))))


def evaluate(
    run: o.Run,
    top: Annotated[int, Option(help="The length of the lists that are judged.")] = 10,
    ranking_users: Annotated[
        int | None, Option(help="Judge the lists of this many users; 0 for none.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Score a run on its test rows, beside baselines."""
    o.show(raytrain.evaluate(run, top=top, ranking_users=ranking_users), as_json)


def tune(
    config: Annotated[
        str, Argument(metavar="CONFIG.yaml", help="A sweep's file, or the name of a built-in one.")
    ],
    data: o.Data,
    out: o.Out,
    address: o.Address = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Sweep settings on Ray Tune. Repeat the command to resume it."""
    print(raytrain.tune(**locals()))


def report(
    sources: Annotated[list[str], Argument(metavar="(RUN | SWEEP)...")],
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    overwrite: o.Replace = False,
) -> None:
    """Write one self-contained HTML page about runs and sweeps."""
    print(raytrain.report(**locals()))
