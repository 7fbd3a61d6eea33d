"""Getting a Ray to run on: the user's cluster, or a private one that talks to nobody."""

import logging
import os
import secrets
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from raytrain.distributed import ray_compat
from raytrain.errors import COMMAND_LINE, RaytrainError, argument
from raytrain.io.process import environment, mortal_process_group, restoring_handler

PRIVATE_LABEL = "raytrain-private"  # On the one node of a Ray that we have started.

# The user's own values of these come first.
_DEFAULTS = {
    # Ray Train's default adds 2 s to every start and end. A shorter one takes time from workers.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.4",
    # After so long without all its workers, a run goes on with those that it can get.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "30",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_ON_A_CLUSTER = {
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "1",  # The dashboard's list of runs needs it.
}
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name: listen on loopback, and look up no route.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # One process fewer to start; nobody preempts this machine.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",  # There is no dashboard to show it.
    # Workers stay in the group that is killed when the command ends. Left to themselves, they can
    # wait for ever after a `kill -9`: in many containers nothing reaps their dead parent.
    "RAY_process_group_cleanup_enabled": "0",
    "RAY_AUTH_MODE": "token",
    # Otherwise Ray leaves a token in the user's home, and says so.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
_FOR_WORKERS = (
    *_DEFAULTS,
    *_ON_A_CLUSTER,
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
    is_private = not _running() and address in (None, "", "local")
    if is_private:
        variables = {**_DEFAULTS, **os.environ, **_PRIVATE}
    else:
        variables = {**_DEFAULTS, **_ON_A_CLUSTER, **os.environ}
    with environment(variables):
        import ray

        if ray.is_initialized():
            yield
            return
        ray_compat.forget_token()
        with ExitStack() as stack:
            process_group = stack.enter_context(mortal_process_group()) if is_private else None
            stack.callback(ray.shutdown, wait_for_processes=True)
            with restoring_handler(signal.SIGTERM), ray_compat.keeping_sigterm_handler():
                if process_group:
                    _start_private(cpus, process_group)
                else:
                    _join(str(address))
            yield


def _start_private(cpus: int | None, process_group: int) -> None:
    import ray

    with ray_compat.starting_alone(process_group):
        ray.init(
            address="local",
            num_cpus=cpus,
            labels={PRIVATE_LABEL: "true"},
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
        with environment({"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}):
            ray.init(
                address,
                runtime_env={"env_vars": variables},
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
    except (ConnectionError, ValueError, RuntimeError, RayError) as error:
        raise RaytrainError(f"cannot join the Ray cluster at {address}: {error}") from None
