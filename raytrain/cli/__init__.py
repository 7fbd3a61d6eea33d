"""The command line: argument parsing and printing only."""

import os
import signal
import sys

import typer

from raytrain.cli import data, models, use
from raytrain.errors import RaytrainError

app = typer.Typer(
    help="Recommenders that learn from review text, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(models.demo, data.fetch, data.inspect, data.prepare, models.train, models.evaluate),
    *(use.predict, use.recommend, use.explain, models.tune, models.report),
):
    app.command()(command)


def main() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages for large tensors: far fewer page faults.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    try:
        app(prog_name="raytrain")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RaytrainError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
