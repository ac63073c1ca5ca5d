"""Joining a Ray cluster, or starting a private one that stays on loopback and leaves nothing."""

import json
import logging
import os
import signal
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

import masklab
from masklab.cluster.placement import Capacity, cluster_capacity
from masklab.errors import ConfigError, first_line

_PACKAGE = Path(masklab.__file__).parent

# For the driver and its workers, on any cluster.
TUNING = {
    # Else glibc returns every activation to the kernel and faults it in again: a fifth of a step.
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "RAY_COLOR_PREFIX": "0",  # for job logs, in which Ray tells of a lost node
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # a trainer ends or fails only at the next check
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # a slot outlives each trial's folder
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),  # nothing resumes from Tune's snapshots
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would turn Ctrl-C into a normal end of the search
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failed trial has no score
}
# For a local Ray only. The first would keep other nodes from ever joining a real cluster.
LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_GRAFANA_HOST": "DISABLED",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one process fewer for each run
    "RAY_worker_niceness": "0",  # trials run against a clock
}
_LISTS_TRAIN_RUNS = "RAY_TRAIN_ENABLE_STATE_TRACKING"  # in the dashboard's API
_IDLE_LIFETIME = "RAY_idle_worker_killing_time_threshold_ms"


def cluster_address() -> str | None:
    """Ray sets it inside a job."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def local_capacity(*, with_gpus: bool = True) -> Capacity:
    """Counting GPUs costs the import of torch."""
    os.environ.update(LOCAL | TUNING)  # Ray reads some of these as it is imported
    from ray._private.utils import get_num_cpus  # respects a container's limit

    cpus = max(1, int(get_num_cpus(override_docker_cpu_warning=True)))
    gpus = import_module("torch").cuda.device_count() if with_gpus else 0
    if hasattr(os, "sched_getaffinity"):
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    return Capacity(cpus=cpus, gpus=gpus, node_cpus=cpus, cpus_per_gpu=cpus / max(1, gpus))


@contextmanager
def local_ray(
    capacity: Capacity, *, dashboard: bool, port: int | None = None
) -> Iterator[str | None]:
    """Start Ray on this machine, and yield its dashboard's address. Call local_capacity first."""
    import ray

    if str(_PACKAGE.parent) != sysconfig.get_path("purelib"):  # workers do not get sys.path
        paths = [str(_PACKAGE.parent), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if not dashboard:  # so that Ray Data's workers keep their imports between its steps
        os.environ[_IDLE_LIFETIME] = str(10**9)
    earlier = set(psutil.Process().children(recursive=True))
    with tempfile.TemporaryDirectory(prefix="masklab-") as home:
        try:
            with _dashboard_without_cloud_probes(Path(home)), _keeping_sigterm():
                context = ray.init(
                    address="local",
                    num_cpus=capacity.cpus,
                    num_gpus=capacity.gpus,
                    include_dashboard=dashboard,
                    dashboard_port=port,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                )
            yield f"http://{context.dashboard_url}" if dashboard else None
        finally:
            started = set(psutil.Process().children(recursive=True)) - earlier
            try:
                ray.shutdown()
            finally:
                _kill(started)


@contextmanager
def _dashboard_without_cloud_probes(home: Path) -> Iterator[None]:
    """Ray's dashboard process asks three clouds' metadata servers where it is, even when hidden.

    Only a cluster file in its home folder stops it. So that process alone gets a home of its own,
    and workers keep the user's, with its credentials and caches.
    """
    from ray._private import ray_constants, services

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before LOCAL was set
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    (home / ".ray").symlink_to(Path.home() / ".ray")  # the authentication token
    environment = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
    start = services.start_api_server

    def start_elsewhere(*arguments: Any, **options: Any) -> Any:
        with mock.patch.dict(os.environ, environment):
            return start(*arguments, **options)

    with mock.patch.object(services, "start_api_server", start_elsewhere):
        yield


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """ray.init installs a handler that prints a native stack trace and exits with 15."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


def _kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(list(processes), timeout=1)


@contextmanager
def joined_cluster(address: str) -> Iterator[Capacity]:
    os.environ.update({key: os.environ.get(key, value) for key, value in TUNING.items()})
    import ray

    # Ray refuses a key that the job's submitter has set as well.
    submitted = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get(
        "runtime_env", {}
    )
    os.environ.setdefault(_LISTS_TRAIN_RUNS, "1")
    variables = {key: os.environ[key] for key in (*TUNING, _LISTS_TRAIN_RUNS)}
    variables = {k: v for k, v in variables.items() if k not in submitted.get("env_vars", {})}
    code = {} if "py_modules" in submitted else {"py_modules": [str(_PACKAGE)]}
    try:
        with _keeping_sigterm():
            ray.init(
                runtime_env={"env_vars": variables, **code},
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise ConfigError(
            f"Cannot join the Ray cluster at {address}: {first_line(error)} "
            "Correct RAY_ADDRESS, or unset it to run on this machine."
        ) from error
    try:
        yield cluster_capacity(live_nodes())
    finally:
        ray.shutdown()


def live_nodes() -> list[dict[str, float]]:
    """Their resources."""
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def session_folder() -> str:
    """On this node, beside Ray's logs."""
    from ray._private import worker

    assert worker._global_node is not None
    return os.path.join(worker._global_node.get_session_dir_path(), "masklab")
