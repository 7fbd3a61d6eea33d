"""The `raytrain` command: its subcommands, and how it sets up and ends its process."""

import io
import os
import signal
import sys
from typing import Annotated

import typer

import raytrain
from raytrain.cli import data, models, use
from raytrain.errors import COMMAND_LINE, RaytrainError, printable
from raytrain.ops.allocator import tune_allocator

_COMMANDS = (
    models.demo,
    data.fetch,
    data.inspect,
    data.prepare,
    models.defaults,
    models.train,
    models.evaluate,
    use.predict,
    use.recommend,
    use.explain,
    models.tune,
    models.report,
)

app = typer.Typer(
    help="Recommenders that learn from review text, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in _COMMANDS:
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(raytrain.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command. A problem that the user can mend is one message and exit status 2."""
    if sys.getfilesystemencoding() == "ascii":
        # Under LC_ALL=C, ids and paths outside ASCII could be neither read nor printed.
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ[COMMAND_LINE] = "1"
    tune_allocator()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    try:
        app(prog_name="raytrain")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RaytrainError, OSError) as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
