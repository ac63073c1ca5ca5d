"""One attempt at a run, as a worker is told of it, and the writing of its record."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from masklab.config import slug
from masklab.data.encoded import PARTS, POOLED, Encoded, encode
from masklab.data.prepared import PreparedDataset
from masklab.errors import (
    OUT_OF_MEMORY,
    Diverged,
    Interruption,
    MaskLabError,
    StoreError,
    StoreOutage,
    first_line,
    is_out_of_memory,
)
from masklab.methods.base import Method
from masklab.runs.curves import experiment_name
from masklab.runs.spec import RunRecord, RunSpec, Status, new_attempt, record_file, run_id
from masklab.runs.tracking import Tracking

PROCESS_DIED = "its process died, perhaps for lack of memory"


@dataclass(frozen=True, kw_only=True)
class Job:
    spec: RunSpec
    dataset: PreparedDataset
    encoded: Encoded
    parts: tuple[str, ...] = PARTS  # of `encoded`, in the order in which `fit` takes them
    threads: int = 1
    deadline: float | None = None  # as time.time()
    n_rows_after: int = 0
    optional: bool = True  # if so, and it starts after its deadline, it does not train at all
    attempt: str = field(default_factory=new_attempt)
    max_rows: int | None = None  # the training rows that the method reads, if not all
    tracking: Tracking | None = None

    @property
    def n_labelled(self) -> int:
        """The training rows that keep their label."""
        n_rows = self.dataset.rows["train"]
        return min(n_rows, max(2, round(self.spec.config.get("label_fraction", 1) * n_rows)))

    @property
    def title(self) -> str:
        plain = f"{self.spec.method} on {split_label(self.dataset)}"
        return self.tracking.title if self.tracking else plain

    def tracked(self, *, name: str, role: str, lineage: str) -> "Job":
        """`role` is such as "trial 3". Attempts of one `lineage` continue one another."""
        dataset, run = self.dataset, self.spec.run_id
        table = slug(f"{dataset.info.name}-{dataset.split}").removesuffix("-default")
        tracking = Tracking(
            title=f"{name} on {split_label(dataset)}, {role}",
            checkpoints=dataset.store / "checkpoints" / f"{run}.{lineage}",
            curves=dataset.store / "tensorboard" / table / name / f"{slug(role)}-{run}",
            experiment=experiment_name(dataset.info.name),
        )
        return replace(self, tracking=tracking)

    def commit(self, status: Status, **fields: Any) -> RunRecord:
        record = RunRecord(
            spec=self.spec,
            attempt=self.attempt,
            dataset=split_label(self.dataset),
            status=status,
            **fields,
        )
        record_file(self.dataset.store, self.spec, self.attempt).write_document(record)
        if self.tracking and record.is_final:
            with suppress(StoreError):  # `masklab storage --free` would get them later
                self.tracking.checkpoints.with_patience(0).remove_folder()
        return record

    def settle(self, status: Status, **fields: Any) -> RunRecord:
        """The worker's record, or the given one if it was stopped or lost before it wrote any."""
        file = record_file(self.dataset.store, self.spec, self.attempt)
        return file.read_document(RunRecord) if file.exists() else self.commit(status, **fields)

    def settle_failure(self, error: BaseException | None = None, **fields: Any) -> RunRecord:
        """Without an error, its process died."""
        error = error or Interruption(PROCESS_DIED)
        return self.settle("failed", error=explain(error), stopped_by=_kind_of(error), **fields)


def _kind_of(error: BaseException) -> str | None:
    if isinstance(error, Diverged):
        return "divergence"
    # The memory may have gone to something else on the node.
    is_lost = isinstance(error, Interruption | StoreOutage) or is_out_of_memory(error)
    return "interruption" if is_lost else None


def explain(error: BaseException) -> str:
    if not isinstance(error, MaskLabError) and is_out_of_memory(error):
        return OUT_OF_MEMORY
    return str(error) if isinstance(error, MaskLabError) else _with_type(error)


def _with_type(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"


def split_label(dataset: PreparedDataset) -> str:
    """The label of one split, which says which fold it is."""
    return f"{dataset.label}, {dataset.split}" if len(dataset.info.splits) > 1 else dataset.label


def make_job(dataset: PreparedDataset, method: Method[Any], *, seed: int, threads: int) -> Job:
    """Runs on the driver, which alone preprocesses and loads text models."""
    identity = run_id(
        fingerprint=dataset.info.fingerprint,
        split=dataset.split,
        method=method.name,
        version=method.version,
        changed=method.config.model_dump(mode="json", exclude_defaults=True),
        seed=seed,
    )
    spec = RunSpec(
        run_id=identity,
        fingerprint=dataset.info.fingerprint,
        split=dataset.split,
        method=method.name,
        method_version=method.version,
        config=method.config.model_dump(mode="json"),
        seed=seed,
    )
    pools = method.uses_unlabelled and dataset.rows["unlabelled"]
    job = Job(
        spec=spec,
        dataset=dataset,
        encoded=encode(dataset, method.encoding()),
        parts=(*PARTS, POOLED) if pools else PARTS,
        threads=threads,
        max_rows=method.max_rows,
    )
    if job.n_labelled == dataset.rows["train"]:
        return job
    parts = (job.encoded.labelled_part(job.n_labelled), *job.parts[1:])
    if method.uses_unlabelled and not pools:
        parts += (job.encoded.unlabelled_part(),)
    return replace(job, parts=parts)
