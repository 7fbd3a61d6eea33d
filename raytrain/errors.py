"""The errors that raytrain raises on purpose, and how their messages are spelt."""

import os
import re
import shlex
from collections.abc import Mapping

# The command line sets this variable, and hands it on to Ray's workers.
COMMAND_LINE = "RAYTRAIN_COMMAND_LINE"
_FLAGS = {"columns": "--column", "settings": "--set"}
_USER_AND_PASSWORD = re.compile(r"(?<=://)(?:[^\s/@:]*:\S*|[^\s/@]+)@")


class RaytrainError(Exception):
    """A problem that the user can mend.

    The command line prints it as one message and exits with status 2. The message may quote
    users' files, so its control characters are spelt out.
    """

    def __str__(self) -> str:
        return printable(without_passwords(super().__str__()))


class DivergedError(RaytrainError):
    """Training produced a loss or a prediction that is not a finite number."""


class NoRoomError(RaytrainError):
    """A job needs more memory than its workers have."""


class StorageError(RaytrainError):
    """Storage failed. That says nothing about the settings, so the work is worth repeating."""


class DamagedError(StorageError):
    """A stored file is missing, or is no longer what was written."""


class WorkerError(Exception):
    """An exception on a worker that no one foresaw. Its note holds the worker's traceback."""


def argument(name: str, value: object = None) -> str:
    """Spell an argument for a message: as a flag in a command, and as a keyword in Python.

    `argument("train_share", 0.5)` is `--train-share 0.5` or `train_share=0.5`, and
    `argument("columns", {"time": "NAME"})` is `--column time=NAME` or `columns={'time': 'NAME'}`.
    Without a value, only the name is spelt.
    """
    if COMMAND_LINE not in os.environ:
        return f"`{name}`" if value is None else f"{name}={value!r}"
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    if value is None or value is True:
        return flag
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {shlex.quote(f'{key}={each}')}" for key, each in value.items())
    return f"{flag} {shlex.quote(str(value))}"


def command(name: str) -> str:
    """Spell a command for a message: `raytrain prepare`, or `raytrain.prepare` in Python."""
    return f"`raytrain {name}`" if COMMAND_LINE in os.environ else f"`raytrain.{name}`"


def printable(text: object) -> str:
    """Return `text` with its control characters, line breaks included, spelt out as escapes."""
    whole = str(text)
    if whole.isprintable():
        return whole
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in whole
    )


def without_passwords(text: str) -> str:
    """Return `text` with the `user:password@` of every address hidden."""
    return _USER_AND_PASSWORD.sub("***@", text)
