"""Commands that fit and judge models."""

from typing import Annotated, Any

from typer import Argument, Option

import raytrain
from raytrain.cli import options
from raytrain.errors import RaytrainError, printable
from raytrain.models import MODELS

Model = Annotated[str, Argument(help=f"{', '.join(MODELS)}, or your own as module:Class.")]
Preset = Annotated[str | None, Option(help="`paper` follows the publication.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One that `defaults` lists.")
]


def _parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Split each KEY=VALUE. The value stays text, which the setting reads as its own type."""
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
    data: options.Data,
    out: options.Out,
    preset: Preset = None,
    config: Annotated[str | None, Option(metavar="F.yaml", help="The model's settings.")] = None,
    settings: Settings = None,
    workers: Annotated[int, Option(help="Each takes a share of the users.")] = 1,
    gpus_per_worker: Annotated[
        float | None, Option(help="0 or 1. Default: 1 if there are GPUs.")
    ] = None,
    cpus_per_worker: Annotated[int | None, Option(help="Default: as many as fit.")] = None,
    seed: options.Seed = 0,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Fit on the test rows too, for deployment.")
    ] = False,
    checkpoint_seconds: Annotated[
        float | None, Option(help="Time between checkpoints; 0 is every epoch.")
    ] = None,
    address: options.Address = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a model. Repeat the command to resume it."""
    trained = raytrain.train(
        model,
        data,
        out,
        preset=preset,
        config=config,
        settings=_parse_settings(settings),
        workers=workers,
        gpus_per_worker=gpus_per_worker,
        cpus_per_worker=cpus_per_worker,
        seed=seed,
        all_rows=all_rows,
        checkpoint_seconds=checkpoint_seconds,
        address=address,
        overwrite=overwrite,
    )
    print(trained)


def evaluate(
    run: options.Run,
    top: Annotated[int, Option(help="The length of the lists that are judged.")] = 10,
    ranking_users: Annotated[
        int | None, Option(help="Judge the lists of this many users; 0 for none.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Score a run on its test rows, beside baselines."""
    options.show(raytrain.evaluate(run, top=top, ranking_users=ranking_users), as_json)


def tune(
    config: Annotated[
        str, Argument(metavar="CONFIG.yaml", help="A sweep's file, or the name of a built-in one.")
    ],
    data: options.Data,
    out: options.Out,
    address: options.Address = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Sweep settings on Ray Tune. Repeat the command to resume it."""
    print(raytrain.tune(config, data, out, address=address, overwrite=overwrite))


def report(
    sources: Annotated[list[str], Argument(metavar="(RUN | SWEEP)...")],
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    overwrite: options.Replace = False,
) -> None:
    """Write one self-contained HTML page about runs and sweeps."""
    print(printable(raytrain.report(sources, out, overwrite=overwrite)))
