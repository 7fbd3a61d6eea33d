"""Every use of Ray's internals, each for a promise that no public setting can keep.

tests/distributed/test_ray_compat.py fails when a release of Ray moves or changes one of them.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

_ABORT_SECONDS = 5.0


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


@contextmanager
def starting_alone(process_group: int) -> Iterator[None]:
    """Make `ray.init` start a node that contacts nothing, listens on loopback, and can be ended.

    - The dashboard's process asks cloud metadata services where it runs, even when the dashboard
      and usage statistics are off.
    - The autoscaler's process opens a port for metrics, and one node has no use for it.
    - Ray decides when it is imported whether to listen on every interface, and the user's program
      may have imported it before we could set the variable.
    - Ray's processes would join the program's own process group. In `process_group`, they can be
      killed together without it.
    """
    from ray._private import ray_constants, services
    from ray._private.node import Node

    start_in_group = partial(services.ConsolePopen, process_group=process_group)

    def start_no_dashboard(node: Node, **options: Any) -> None:
        node._webui_url = ""

    with (
        _replaced(Node, "start_api_server", start_no_dashboard),
        _replaced(Node, "start_monitor", _do_nothing),
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        _replaced(services, "ConsolePopen", start_in_group),
    ):
        yield


def forget_token() -> None:
    """Make Ray read its token anew. Each private Ray has its own, but Ray keeps the first."""
    from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader

    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def keeping_sigterm_handler() -> Iterator[None]:
    """Keep `ray.init` from replacing the program's handler with one that aborts.

    Putting ours back afterwards would leave the seconds of the start uncovered, and a SIGTERM in
    them would leave Ray's processes behind.
    """
    from ray._private import utils

    if not callable(signal.getsignal(signal.SIGTERM)):
        yield
        return
    with _replaced(utils, "set_sigterm_handler", _do_nothing):
        yield


def trainer_class() -> Any:
    """Return a TorchTrainer that lets an interrupt through, and doesn't wait for a dashboard.

    - Ray Train's handler of Ctrl-C exits the program, with a status that says nothing of it.
    - Ray Train starts an actor that watches the run through the dashboard's API. With no
      dashboard, that holds up the end of every run by 12 seconds.
    """
    import ray
    from ray._private.worker import get_dashboard_url
    from ray.train.torch import TorchTrainer
    from ray.train.v2._internal.callbacks.placement_group_callback import (
        PlacementGroupCleanerCallback,
    )

    class InterruptibleTorchTrainer(TorchTrainer):
        controller: Any = None

        def _register_sigint_handler(self, controller: Any) -> None:
            self.controller = controller

        def _create_default_callbacks(self) -> list[Any]:
            callbacks: list[Any] = super()._create_default_callbacks()  # type: ignore[misc]
            if get_dashboard_url():
                return callbacks
            return [each for each in callbacks if type(each) is not PlacementGroupCleanerCallback]

        def fit(self) -> Any:
            try:
                return super().fit()
            except (KeyboardInterrupt, SystemExit):
                if self.controller:
                    with suppress(ray.exceptions.RayError):  # It answers by exiting.
                        ray.get(self.controller.abort.remote(), timeout=_ABORT_SECONDS)
                raise

    return InterruptibleTorchTrainer
