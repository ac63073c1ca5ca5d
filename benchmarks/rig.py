"""A Ray cluster of several nodes and an S3 server, on loopback, for the fault drill and the tests.

Both live in a process of their own, with a home folder of their own.
"""

import logging
import multiprocessing
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from masklab.cluster.connect import LOCAL

ROOT = Path(__file__).resolve().parents[1]
BUCKET = "lab"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def sealed_environment(home: Path) -> dict[str, str]:
    """One in which neither Ray nor an AWS client looks for anything outside this machine."""
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    foreign = ("AWS_", "MASKLAB_", "RAY_ADDRESS", "RAY_API_SERVER", "RAY_AUTH")
    kept = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    return (kept | LOCAL) | {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT / "platform"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        "NO_GCE_CHECK": "true",
    }


def in_session(leader: int) -> list[psutil.Process]:
    """The live processes that stem from one which was started in a session of its own."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


class _Host:
    def __init__(self, env: dict[str, str]) -> None:
        os.setsid()
        os.environ.clear()
        os.environ.update(env)
        os.chdir(ROOT)  # where jobs run
        import boto3
        from ray.cluster_utils import Cluster

        self.start_store()
        boto3.client("s3").create_bucket(Bucket=BUCKET)
        head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": free_port()}
        self.cluster = Cluster(initialize_head=True, head_node_args=head)

    def addresses(self) -> tuple[int, str, str]:
        return os.getpid(), self.cluster.address, f"http://{self.cluster.webui_url}"

    def start_store(self) -> None:
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
        self.server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
        self.server.start()

    def stop_store(self) -> None:
        """It keeps its objects."""
        self.server.stop()
        self.server._server.server_close()

    def add_node(self) -> None:
        self.cluster.add_node(num_cpus=1)

    def remove_node_of(self, pid: int) -> bool:
        """With no warning, as a spot instance goes. Returns whether a node had that process."""
        for node in self.cluster.worker_nodes:
            raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
            children = raylet.children(recursive=True)
            if pid in [child.pid for child in children]:
                for process in (raylet, *children):
                    with suppress(psutil.Error):
                        process.kill()
                self.cluster.remove_node(node, allow_graceful=False)
                return True
        return False

    def cpus_held(self) -> float:
        state = self.cluster.global_state
        free = state.available_resources_per_node().values()
        return float(state.cluster_resources().get("CPU", 0) - sum(n.get("CPU", 0) for n in free))

    def metrics_ports(self) -> list[int]:
        nodes = self.cluster.global_state.node_table()
        return [node["MetricsExportPort"] for node in nodes if node["Alive"]]


_host: _Host


def _open(env: dict[str, str]) -> None:
    global _host
    _host = _Host(env)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_host, method)(*arguments)


@dataclass(frozen=True)
class Rig:
    env: dict[str, str]  # in which a command joins the cluster, and finds the bucket
    dashboard: str
    pid: int
    _pool: ProcessPoolExecutor

    def do(self, method: str, *arguments: Any) -> Any:
        """One of _Host's."""
        return self._pool.submit(_call, method, *arguments).result()

    @property
    def token(self) -> str:
        return Path(self.env["HOME"], ".ray", "auth_token").read_text().strip()


@contextmanager
def open_rig(env: dict[str, str], n_nodes: int = 2) -> Iterator[Rig]:
    """A head without CPUs, and nodes of one CPU each."""
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        # In Ray's usual folder it would leave its address, for `ray job submit` to find later.
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        env = env | {"RAY_TMPDIR": folder}
        pool = stack.enter_context(ProcessPoolExecutor(1, context, _open, (env,)))
        pid, address, dashboard = pool.submit(_call, "addresses").result()
        try:
            rig = Rig(env | {"RAY_ADDRESS": address}, dashboard, pid, pool)
            for _ in range(n_nodes):
                rig.do("add_node")
            yield rig
        finally:
            for process in in_session(pid):
                with suppress(psutil.Error):
                    process.kill()
