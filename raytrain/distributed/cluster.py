"""Getting a Ray to run on: the user's cluster, or a private one that talks to nobody."""

import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from raytrain.errors import COMMAND_LINE, RaytrainError, argument

_QUIET = {
    # Ray Train's default adds 2 s to every start and end. A shorter one takes time from workers.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.4",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name: listen on loopback, and look up no route.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # One process fewer to start; nobody preempts this machine.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_AUTH_MODE": "token",
    # Otherwise Ray leaves a token in the user's home, and says so.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
_FOR_WORKERS = (
    *_QUIET,
    COMMAND_LINE,
    *("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
)


def is_named(address: str | None) -> bool:
    """Return whether the user has chosen a cluster, or started Ray already."""
    return bool(address or os.environ.get("RAY_ADDRESS")) or _running()


def _running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def connect(address: str | None = None, *, cpus: int | None = None) -> Iterator[None]:
    """Have Ray running inside the block. A Ray that was running before is left alone."""
    address = address or os.environ.get("RAY_ADDRESS")
    private = not _running() and address in (None, "", "local")
    with patch.dict(os.environ, {**_QUIET, **os.environ, **(_PRIVATE if private else {})}):
        import ray
        from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader

        if ray.is_initialized():
            yield
            return
        # Ray remembers the token of the last cluster that this process used.
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            with _own_sigterm_handler():
                if private:
                    _start_private(cpus)
                else:
                    _join(str(address))
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def _own_sigterm_handler() -> Iterator[None]:
    """Keep the program's handler, if it has one. `ray.init` sets its own, which aborts."""
    handler = signal.getsignal(signal.SIGTERM)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    with patch("ray._private.utils.set_sigterm_handler"):
        yield
    signal.signal(signal.SIGTERM, handler)


def _start_private(cpus: int | None) -> None:
    import ray
    from ray._private import node, ray_constants

    # The dashboard's process asks cloud metadata services where it runs, and no setting stops that.
    # One node needs neither it, the autoscaler nor the relay of logs, and starts sooner without
    # them. The constant covers a `ray` that was imported earlier.
    with (
        patch.object(
            node.Node, "start_api_server", lambda self, **_: setattr(self, "_webui_url", "")
        ),
        patch.object(node.Node, "start_monitor"),
        patch.object(node.Node, "start_log_monitor"),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        ray.init(
            address="local",
            num_cpus=cpus,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def _join(address: str) -> None:
    import ray
    from ray.exceptions import RayError

    if address.startswith(("http://", "https://", "ray://")):
        raise RaytrainError(
            f"{address} is a dashboard or Ray Client address; send the command to the cluster with "
            "`ray job submit -- raytrain ...`, or run it on one of its nodes with "
            f"{argument('address', 'auto')}"
        )
    variables = {name: os.environ[name] for name in _FOR_WORKERS if name in os.environ}
    try:
        # A submitted job may set the same variables.
        with patch.dict(os.environ, RAY_OVERRIDE_JOB_RUNTIME_ENV="1"):
            ray.init(
                address,
                runtime_env={"env_vars": variables},
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
    except (ConnectionError, ValueError, RuntimeError, RayError) as error:
        raise RaytrainError(f"cannot join the Ray cluster at {address}: {error}") from None
