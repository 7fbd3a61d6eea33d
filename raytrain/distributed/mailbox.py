"""The actor through which the tasks of a stage report to the driver, and learn that it has stopped.

A Dataset carries only rows, and Ray Data returns what its writers return only at the very end.
"""

import ray

_FULL_BYTES = 256 << 20


@ray.remote(num_cpus=0)
class Mailbox:
    """Holds pickled messages until the driver takes them, and knows which calls are running."""

    def __init__(self) -> None:
        self._messages: list[bytes] = []
        self._running: set[str] = set()
        self._open_stage: int | None = None

    def open(self, stage: int) -> None:
        """Admit the calls of the stage with this number, and forget those of earlier ones."""
        self._messages = []
        self._running = set()
        self._open_stage = stage

    def close(self) -> int:
        """Admit no more calls, and return how many are still running."""
        self._open_stage = None
        return len(self._running)

    def is_full(self) -> bool:
        """Return whether the driver has fallen behind, so that no call should begin yet."""
        return self._open_stage is not None and sum(map(len, self._messages)) > _FULL_BYTES

    def begin(self, stage: int, call: str) -> bool:
        """Return whether a call may begin."""
        if stage != self._open_stage:
            return False
        self._running.add(call)
        return True

    def end(self, call: str, message: bytes | None) -> None:
        """Note the end of a call, and keep its message."""
        if call in self._running and message:
            self._messages.append(message)
        self._running.discard(call)

    def take(self) -> list[bytes]:
        """Hand over the messages that have arrived."""
        messages = self._messages
        self._messages = []
        return messages
