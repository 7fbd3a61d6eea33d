"""How the reports and the errors of a stage's functions get from Ray's tasks to the driver."""

import pickle
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import ray
from ray.exceptions import RayError

from raytrain.distributed.stages import ClusterError, Stage, Step
from raytrain.errors import RaytrainError

_POLL_SECONDS = 0.1
# How long a failed stage waits for its running calls. One on a lost node never ends.
_DRAIN_SECONDS = 20


class _Finished(NamedTuple):
    """The message of a call that succeeded. One that failed sends its exception."""

    step: int
    key: int
    report: Any
    rows_in: int
    rows_out: int
    schema: pa.Schema


class _StoppedError(Exception):
    """Fails a task, so that Ray Data ends the stage. The driver knows the reason already."""


def _call(index: int, step: Step, key: int, block: Any) -> tuple[pa.Table, _Finished]:
    rows, report = step(key, block)
    rows_in = len(block) if index else 0
    return rows, _Finished(index, key, report, rows_in, len(rows), rows.schema)


@dataclass(frozen=True)
class Sender:
    """The tasks' end of the mailbox."""

    mailbox: Any
    stage: int

    def call(self, index: int, step: Step, key: int, block: Any) -> pa.Table:
        """Apply the step with this index, send its report, and return its rows."""
        while ray.get(self.mailbox.is_full.remote()):
            time.sleep(_POLL_SECONDS)
        call = secrets.token_hex(8)
        if not ray.get(self.mailbox.begin.remote(self.stage, call)):
            raise _StoppedError
        message = None
        try:
            rows, finished = _call(index, step, key, block)
            message = pickle.dumps(finished)
            return rows
        except (RaytrainError, OSError) as error:
            message = pickle.dumps(error)
            raise _StoppedError from None
        finally:
            # Waited for, so that the message has arrived when Ray Data sees the task finish.
            ray.get(self.mailbox.end.remote(call, message))

    def fail(self, error: Exception) -> None:
        """Send an error that arose outside any step."""

        def raise_error(key: int, block: None) -> None:
            raise error

        self.call(0, Step("fail", raise_error), 0, None)


class Receiver:
    """The driver's end of the mailbox. It gives each report to its step's `on_report` once."""

    def __init__(self, sender: Sender, stage: Stage, update: Callable[[int, str], None]) -> None:
        self._sender = sender
        self._stage = stage
        self._update = update
        self._finished: set[tuple[int, int]] = set()
        self._schemas: dict[int, pa.Schema] = {}
        self._rows_in: Counter[int] = Counter()
        self._rows_out: Counter[int] = Counter()
        self._error: Exception | None = None

    @contextmanager
    def receiving(self) -> Iterator[None]:
        """Receive while the block runs a Dataset. Raise the first error of a call or a report."""
        ray.get(self._sender.mailbox.open.remote(self._sender.stage))
        is_over = threading.Event()
        thread = threading.Thread(target=self._poll, args=[is_over], daemon=True)
        thread.start()
        try:
            try:
                yield
            finally:
                is_over.set()
                thread.join()
        except BaseException as error:
            self._wait_for_running_calls()
            if not self._error or not isinstance(error, Exception):
                raise
        if self._error:
            raise self._error from None

    def check_no_row_is_lost(self) -> None:
        """Raise unless each step got as many rows as the step before it gave."""
        for index in range(1, len(self._stage.steps)):
            sent = self._rows_out[index - 1]
            received = self._rows_in[index]
            if sent != received:
                raise ClusterError(
                    f"in the stage {self._stage.title!r}, Ray passed on {received:,} of "
                    f"{sent:,} rows; repeat the command"
                )

    def run_empty_blocks(self) -> None:
        """Call each step for the keys that it hasn't seen, as Ray Data drops empty blocks."""
        for index, step in enumerate(self._stage.steps):
            for key in self._stage.keys(index):
                if (index, key) not in self._finished:
                    _, finished = _call(index, step, key, self._schemas[index - 1].empty_table())
                    self._accept(finished)

    def _poll(self, is_over: threading.Event) -> None:
        try:
            is_last_round = False
            while not is_last_round:
                is_last_round = is_over.wait(_POLL_SECONDS)
                for message in ray.get(self._sender.mailbox.take.remote()):
                    self._accept(pickle.loads(message))
        except Exception as error:
            self._error = error
            self._sender.mailbox.close.remote()

    def _accept(self, message: _Finished | Exception) -> None:
        if isinstance(message, Exception):
            raise message
        if (message.step, message.key) in self._finished:
            return  # Ray has repeated a task whose rows were lost.
        self._finished.add((message.step, message.key))
        self._schemas[message.step] = message.schema
        self._rows_in[message.step] += message.rows_in
        self._rows_out[message.step] += message.rows_out
        if on_report := self._stage.steps[message.step].on_report:
            on_report(message.report)
        self._update(len(self._finished), "")

    def _wait_for_running_calls(self) -> None:
        """Ray Data doesn't, and they would write into a folder that is being removed."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        with suppress(RayError):
            while ray.get(self._sender.mailbox.close.remote()) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
