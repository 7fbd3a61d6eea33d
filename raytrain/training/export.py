"""Writing a RUN. Each worker writes the files of its own buckets, and the leader the rest."""

import time

import pyarrow as pa
import torch

from raytrain.data import layout as data_layout
from raytrain.data.shard import Shard
from raytrain.io import layout
from raytrain.io.manifest import Checksums, write_manifest
from raytrain.io.paths import StoragePath, storage_errors
from raytrain.io.tensorboard import write_curves
from raytrain.io.weights import Weights
from raytrain.models.common.statistics import item_counts
from raytrain.training.baselines import fit_baselines
from raytrain.training.job import Job
from raytrain.training.trainer import Trainer
from raytrain.training.worker import Worker


class RunWriter:
    """Writes the RUN of a job into `folder`, in two steps: before training, and after it."""

    def __init__(self, folder: StoragePath, job: Job, worker: Worker) -> None:
        self.folder = folder
        self.job = job
        self.worker = worker
        self.started = time.perf_counter()
        self.checksums: Checksums = {}

    def copy_from_data(self, shard: Shard) -> None:
        """Write all that comes from DATA. After this, DATA may be replaced or removed."""
        worker = self.worker
        with storage_errors(f"write {self.folder}"):
            own = self._write_buckets(shard)
            if worker.is_leader:
                self.checksums |= self._write_catalogue()
        buckets = range(len(self.job.data.buckets))
        names = [layout.users_file(bucket) for bucket in buckets]
        if not self.job.data.all_rows:
            names += [layout.test_file(bucket) for bucket in buckets]
        self.checksums |= worker.gather_checksums(own, names)

    def _write_buckets(self, shard: Shard) -> Checksums:
        """Write each user's id and items, and the test rows, which only `evaluate` looks at."""
        data = self.job.data
        all_users = shard.users_table()
        checksums = {}
        start = 0
        for bucket, size in self.worker.bucket_sizes.items():
            users = all_users.slice(start, size)
            start += size
            tested = data.read_test_items(bucket, users["user"].combine_chunks())
            tables = {layout.users_file(bucket): users.append_column("tested", tested)}
            if not data.all_rows:
                tables[layout.test_file(bucket)] = data.read_test_rows(bucket)
            for name, table in tables.items():
                checksums[name] = (self.folder / name).write_parquet(table)
        return checksums

    def _write_catalogue(self) -> Checksums:
        data = self.job.data
        items = self.folder / data_layout.ITEMS
        checksums = {data_layout.ITEMS: items.write_parquet(data.read_items())}
        for name in data_layout.LEXICON_FILES:
            checksums[name] = (self.folder / name).write_parquet(data.folder.read_parquet(name))
        return checksums

    def finish(self, trainer: Trainer) -> None:
        """Finish the model, fit the baselines, and write the weights and then the manifest."""
        worker = self.worker
        weights = trainer.finish().with_prefix("model") | _review_counts(trainer.shard, worker)
        if trainer.task.predicts_ratings:
            weights |= fit_baselines(trainer.shard, worker.group)
        written = worker.write_weights(self.folder / layout.WEIGHTS, weights)
        self.checksums |= {f"{layout.WEIGHTS}/{name}": each for name, each in written.items()}
        if worker.is_leader:
            with storage_errors(f"write {self.folder}"):
                self._write_manifest(trainer)

    def _write_manifest(self, trainer: Trainer) -> None:
        history = trainer.state.history
        (self.folder / layout.HISTORY).write_parquet(pa.Table.from_pylist(history))
        write_curves(self.folder / layout.TENSORBOARD, history)
        data = self.job.data
        device = self.worker.device
        facts = {
            "best_epoch": trainer.state.best_epoch,
            trainer.task.valid_key: trainer.best_value,
            "workers": self.worker.group.size,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
            "seconds": time.perf_counter() - self.started,
            "scales": data.info.scales,
            "n_words": data.info.n_words,
            "buckets": len(data.buckets),
            "data": data.origin,
            "all_rows": data.all_rows,
        }
        write_manifest(self.folder, "run", self.job.description | facts, self.checksums)


def _review_counts(shard: Shard, worker: Worker) -> Weights:
    of_items = Weights(by_item={"item_reviews": item_counts(shard, worker.group)})
    return (Weights(shard.user_counts()) | of_items).with_prefix("counts")
