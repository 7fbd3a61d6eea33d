"""The command line: argument parsing and printing only."""

import os
import signal
import sys
from typing import Annotated

import typer

import raytrain
from raytrain.cli import data, models, use
from raytrain.errors import COMMAND_LINE, RaytrainError

app = typer.Typer(
    help="Recommenders that learn from review text, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(
        models.demo,
        data.fetch,
        data.inspect,
        data.prepare,
        models.defaults,
        models.train,
        models.evaluate,
    ),
    *(use.predict, use.recommend, use.explain, models.tune, models.report),
):
    app.command()(command)


def _version(asked: bool) -> None:
    if asked:
        print(raytrain.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    os.environ[COMMAND_LINE] = "1"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    try:
        app(prog_name="raytrain")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RaytrainError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
