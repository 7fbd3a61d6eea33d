"""Running a function on a group of workers with Ray Train."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar
from uuid import uuid4

import ray
import ray.train
import torch
from ray._private.worker import get_dashboard_url
from ray.exceptions import RayError
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from raytrain.distributed import shared_memory
from raytrain.distributed.group import ProcessGroup
from raytrain.distributed.rendezvous import join_process_group
from raytrain.distributed.resources import Placement, cores, set_threads
from raytrain.errors import RaytrainError, argument
from raytrain.io import progress
from raytrain.io.paths import StoragePath
from raytrain.io.polling import every
from raytrain.ops.allocator import tune_allocator

T = TypeVar("T")
RESTARTS = 5
_PATIENCE_SECONDS = 5.0


class _InterruptibleTrainer(DataParallelTrainer):
    """A trainer that stops its workers on Ctrl-C or SIGTERM, and lets the interrupt through.

    Ray Train's own handler turns Ctrl-C into exit status 0, and ignores SIGTERM.
    """

    controller: Any = None

    def _register_sigint_handler(self, controller: Any) -> None:
        self.controller = controller

    def _create_default_callbacks(self) -> list[Any]:
        unused: tuple[type, ...] = (DatasetsCallback,)  # It starts an actor that nothing needs.
        if not get_dashboard_url():
            unused += (PlacementGroupCleanerCallback,)  # It would stall the end by 12 s.
        callbacks = super()._create_default_callbacks()
        return [callback for callback in callbacks if not isinstance(callback, unused)]

    def fit(self) -> Any:
        """Run the workers to their end."""
        try:
            return super().fit()
        except (KeyboardInterrupt, SystemExit):
            if self.controller:
                with suppress(RayError):  # It answers by exiting.
                    ray.get(self.controller.abort.remote(), timeout=_PATIENCE_SECONDS)
            raise


class _CudaBackend(Backend):
    # NCCL links a machine's GPUs directly only if each worker sees them all.
    share_cuda_visible_devices = True


class _CudaBackendConfig(BackendConfig):
    backend_cls = _CudaBackend


def run_on_workers(
    function: Callable[[ProcessGroup, torch.device], T],
    placement: Placement,
    scratch: StoragePath,
    reviews: int,
) -> T:
    """Call `function` on every worker, and return the result of rank 0.

    When a worker or its node dies, all start `function` again. `reviews` is the size of the whole
    job, from which each worker's number of threads follows.
    """
    mount = shared_memory.SHARED_MEMORY

    def on_worker() -> T | RaytrainError:
        device = _set_up_worker(placement, reviews)
        try:
            with join_process_group(device, mount) as group:
                return function(group, device)
        except RaytrainError as error:
            return error  # As a value it is not retried, and reaches the user without a traceback.

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    resources = {"CPU": placement.cpus} | ({"GPU": placement.gpus} if placement.gpus else {})
    # TorchTrainer would open its rendezvous on every interface.
    trainer = _InterruptibleTrainer(
        on_worker,
        backend_config=_CudaBackendConfig() if placement.gpus else BackendConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.gpus > 0,
            resources_per_worker=resources,
        ),
        run_config=ray.train.RunConfig(
            name=uuid4().hex,
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
    )
    try:
        with _announce_missing_nodes(placement):
            result: T | RaytrainError = trainer.fit().return_value
    except ray.train.TrainingFailedError as error:
        cause = str(error).strip().splitlines()[-1]
        raise RaytrainError(
            f"the workers failed repeatedly; the same command resumes. Last: {cause}"
        ) from error
    if isinstance(result, RaytrainError):
        raise result
    return result


def _set_up_worker(placement: Placement, reviews: int) -> torch.device:
    """Set this worker's threads and allocator, and return its device."""
    tune_allocator()
    share_of_cores = cores() // ray.train.get_context().get_local_world_size()
    set_threads(min(placement.cpus, share_of_cores), reviews // placement.workers)
    if not placement.gpus:
        return torch.device("cpu")
    from ray.train.torch import get_device

    device: torch.device = get_device()
    torch.cuda.set_device(device)
    return device


def _announce_missing_nodes(placement: Placement) -> AbstractContextManager[None]:
    """Say when the cluster is too small for the job. Ray Train would wait in silence, for ever."""
    was_short = False

    def check() -> None:
        nonlocal was_short
        available = ray.cluster_resources()
        lacks_cpus = available.get("CPU", 0) < placement.workers * placement.cpus
        lacks_gpus = available.get("GPU", 0) < placement.workers * placement.gpus
        is_short = lacks_cpus or lacks_gpus
        if is_short and not was_short:
            progress.say(
                f"Waiting for nodes with room for {placement.workers} worker(s). If none will "
                f"come, interrupt this and repeat it with fewer {argument('workers')}"
            )
        was_short = is_short

    return every(_PATIENCE_SECONDS, check)
