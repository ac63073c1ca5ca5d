"""Which runner a method gets, and with what share of the machines."""

import math
import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import yaml

from masklab.errors import ConfigError, first_line

LARGE_TABLE_CELLS = 50_000_000  # above this, no copy of the table in every trial's memory
KEPT_CELLS = 250_000_000  # a Ray Train worker keeps a share of up to about 1 GB in memory
# With more trials at once, Optuna would have too few results to learn from.
MAX_SLOTS, LEAST_WAVES = 8, 4
MAX_THREADS = 8
TRIALS_PER_GPU = 4  # of those that are small
SMALL_TRIAL_COLUMNS = 32  # a step over so few tokens leaves most of a GPU idle


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """The most that the cluster can have, with every node that it may scale to."""

    cpus: int
    gpus: int
    node_cpus: int  # of its largest node
    cpus_per_gpu: float = 0.0  # on the GPU node that has the fewest
    n_nodes: int = 1

    def __str__(self) -> str:
        nodes = f"up to {self.n_nodes} nodes, " if self.n_nodes > 1 else ""
        return f"{nodes}{_count(self.cpus, 'CPU')}, {_count(self.gpus, 'GPU')}"


def live_capacity(nodes: list[dict[str, float]]) -> Capacity:
    return _add_up([(resources, 1) for resources in nodes])


def cluster_capacity(live_nodes: list[dict[str, float]]) -> Capacity:
    """From the nodes' resources, or from the launcher's file if the cluster can grow past them."""
    # Ray's autoscaler tells its limits to no one, but the launcher leaves its file on the head.
    file = Path(os.environ.get("MASKLAB_CLUSTER_FILE", "~/ray_bootstrap_config.yaml")).expanduser()
    capacity = live_capacity(live_nodes)
    if file.is_file() or "MASKLAB_CLUSTER_FILE" in os.environ:
        at_most = _add_up(_node_types(file))
        capacity = max(capacity, at_most, key=lambda option: (option.gpus, option.cpus))
    if not capacity.cpus:
        raise ConfigError(
            "The Ray cluster has no CPUs. Start a worker node or, if it autoscales, "
            "describe its node types in the file that MASKLAB_CLUSTER_FILE names."
        )
    return capacity


def _node_types(file: Path) -> list[tuple[dict[str, float], int]]:
    try:
        cluster = yaml.safe_load(file.read_text())
        head, limit = cluster.get("head_node_type"), cluster.get("max_workers", 0)
        return [
            (kind.get("resources", {}), kind.get("max_workers", 0) + 1)
            if name == head
            else (kind.get("resources", {}), kind.get("max_workers", limit))
            for name, kind in cluster.get("available_node_types", {}).items()
        ]
    except (OSError, yaml.YAMLError, AttributeError) as error:
        raise ConfigError(
            f"Cannot read the node types in {file}: {first_line(error)}. "
            "Write them as cluster.yaml does."
        ) from error


def _add_up(kinds: list[tuple[dict[str, float], int]]) -> Capacity:
    """`kinds` are each one node's resources, and how many such nodes there are."""
    cpus, gpus = ([(int(node.get(key, 0)), n) for node, n in kinds if n] for key in ("CPU", "GPU"))
    return Capacity(
        cpus=sum(each * n for each, n in cpus),
        gpus=sum(each * n for each, n in gpus),
        node_cpus=max((each for each, _ in cpus), default=0),
        cpus_per_gpu=min(
            (c / g for (c, _), (g, _) in zip(cpus, gpus, strict=True) if g), default=0
        ),
        n_nodes=sum(n for _, n in kinds),
    )


@dataclass(frozen=True, kw_only=True)
class Placement:
    workers: int  # Ray Train workers for each run; with 0, a run stays inside its trial's actor
    cpus: float  # for each worker or actor
    gpus: float
    slots: int  # runs at a time
    keeps_rows: bool = True  # or has them streamed anew on every pass
    trainer: str | None = None  # Ray Train's for a GBDT
    most_slots: int = field(default=0, compare=False)  # that could be of use on a larger cluster

    def slots_on(self, capacity: Capacity) -> int:
        """How many runs of this size go at once."""
        cpus = _usable_cpus(capacity) if self.workers else capacity.cpus
        n_processes = int(cpus / max(1, self.cpus))
        if self.gpus:
            n_processes = min(n_processes, capacity.gpus * int(1 / self.gpus))
        return min(self.most_slots, n_processes // (self.workers or 1))

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def can_keep(self, n_cells: int) -> bool:
        """Whether the workers together may hold so many in memory."""
        return n_cells <= KEPT_CELLS * self.workers

    def __str__(self) -> str:
        if not self.workers:
            gpus = f" and {_count(self.gpus, 'GPU')}" if self.gpus else ""
            return f"in a worker process with {_count(self.cpus, 'CPU')}{gpus}"
        resource = _count(self.gpus, "GPU") if self.gpus else _count(self.cpus, "CPU")
        workers = _count(self.workers, "Ray Train worker")
        return f"on {workers} ({resource} per worker), fed by Ray Data"


def _count(number: float, noun: str) -> str:
    return f"{number:.3g} {noun}{'s' * (number != 1)}" if number else f"no {noun}"


def choose_gpus(capacity: Capacity, *, workers: int | None, gpus: float | None) -> float:
    """GPUs per worker. Refuses a request that the cluster could never meet."""
    flag = "--gpus"
    if gpus is None and (text := os.environ.get("MASKLAB_GPUS")):
        flag = "MASKLAB_GPUS"
        try:
            gpus = float(text)
        except ValueError:
            raise ConfigError(f"MASKLAB_GPUS is {text!r}. Set it to a number, such as 1.") from None
    if gpus is None:
        gpus = min(1, capacity.gpus)
    if not (gpus == 0 or 0.01 <= gpus <= 1):
        raise ConfigError(
            f"{flag} is {gpus:g}, and a worker uses one GPU or a share of one. "
            "Give 0, or 0.01 to 1; for several GPUs, raise --workers."
        )
    workers = workers or 1
    if gpus and not capacity.gpus:
        raise ConfigError(f"{flag} is {gpus:g}, and there is no GPU ({capacity}). Pass --gpus 0.")
    if gpus and workers > 1 and gpus < 1:
        raise ConfigError("Workers of one run cannot share a GPU. Pass --gpus 1, or --workers 1.")
    if workers > (most := capacity.gpus if gpus else capacity.cpus):
        raise ConfigError(
            f"--workers {workers} needs a {'GPU' if gpus else 'CPU'} for each, and Ray can have at "
            f"most {capacity}. Lower it to {most}, or use a larger cluster."
        )
    return gpus


def gpus_are_given(gpus: float | None) -> bool:
    return gpus is not None or bool(os.environ.get("MASKLAB_GPUS"))


def gpu_share(
    capacity: Capacity, *, n_cells: int, n_columns: int, n_runs: int, workers: int | None
) -> float:
    """For each run, where the user has not said: a whole GPU, unless more small runs could go."""
    if (workers or 1) > 1 or n_cells > LARGE_TABLE_CELLS or n_columns > SMALL_TRIAL_COLUMNS:
        return 1
    wanted = math.ceil(min(n_runs, MAX_SLOTS) / capacity.gpus)
    fed = int(capacity.cpus_per_gpu - 1)  # each needs a CPU to launch its kernels
    return math.floor(100 / max(1, min(TRIALS_PER_GPU, wanted, fed))) / 100


def place(
    capacity: Capacity,
    *,
    distributed: bool,
    n_cells: int,
    n_runs: int,
    workers: int | None,
    gpus: float,
    boosts_on_gpu: bool = False,
    trainer: str | None = None,
) -> Placement:
    """`n_runs` is how many runs could go at once. `gpus` comes from choose_gpus or gpu_share.

    `trainer` is Ray Train's for a GBDT, which it takes only with several workers.
    """
    # For a lone run, Ray Train's processes would take more memory than the one copy of the table.
    is_large = n_cells > (KEPT_CELLS if n_runs == 1 else LARGE_TABLE_CELLS)
    most_slots = min(n_runs, max(MAX_SLOTS, n_runs // LEAST_WAVES))
    placed = partial(Placement, most_slots=most_slots)
    trainer = trainer if (workers or 1) > 1 else None
    gpus = gpus if distributed or boosts_on_gpu else 0
    if not (distributed or trainer) and gpus:
        slots = min(most_slots, capacity.gpus * int(1 / gpus))
        per_gpu = math.ceil(slots / capacity.gpus)
        cpus = _rounded_down(min(capacity.cpus_per_gpu / per_gpu, MAX_THREADS))
        return placed(workers=0, cpus=cpus, gpus=gpus, slots=slots)
    if not (distributed or trainer) or not (workers or gpus or is_large or capacity.n_nodes > 1):
        most_threads = min(capacity.node_cpus, MAX_THREADS)
        threads = (
            most_threads if is_large else min(most_threads, max(1, capacity.cpus // most_slots))
        )
        return placed(
            workers=0, cpus=threads, gpus=0, slots=min(most_slots, capacity.cpus // threads)
        )

    workers, usable = workers or 1, _usable_cpus(capacity)
    slots = min(most_slots, max(1, int(usable) // workers))
    if gpus:
        slots = min(slots, capacity.gpus * int(1 / gpus) // workers)
    share = usable / (slots * workers)
    # A worker's CPUs must lie on one node, beside those of the node's other GPUs.
    on_node = capacity.cpus_per_gpu * gpus if gpus else capacity.node_cpus
    cpus = _rounded_down(min(share, max(on_node / 2, on_node - 1), MAX_THREADS))
    # A GBDT makes a copy of its own, so it gains nothing from kept rows but a second one.
    keeps_rows = n_cells / workers <= (LARGE_TABLE_CELLS if trainer else KEPT_CELLS)
    return placed(
        workers=workers, cpus=cpus, gpus=gpus, slots=slots, keeps_rows=keeps_rows, trainer=trainer
    )


def _usable_cpus(capacity: Capacity) -> float:
    """The rest is for Ray Data, and for the actors that lead the workers."""
    return max(0.5, capacity.cpus - max(1, capacity.cpus // 8))


def _rounded_down(cpus: float) -> float:
    return math.floor(cpus) if cpus >= 1 else math.floor(cpus * 100) / 100
