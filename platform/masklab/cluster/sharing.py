"""Finding out whether the nodes see the same folder as the driver, before it costs any work."""

import os
import socket
from typing import Any, cast

import ray

from masklab.errors import StoreError
from masklab.storage import Location

MARK = "seen-by-driver"
ANSWER_SECONDS = 60.0


def mark(scratch: Location) -> None:
    if scratch.is_local:
        (scratch / MARK).write_bytes(b"")


def check_nodes(scratch: Location) -> None:
    """Those that are up now. One that joins later is checked as a worker starts on it."""
    if not scratch.is_local:
        return
    look = cast(Any, ray.remote(num_cpus=0, max_retries=0)(check_this_node))
    others = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
    others.discard(ray.get_runtime_context().get_node_id())
    answers = [look.options(label_selector={"ray.io/node-id": n}).remote(scratch) for n in others]
    for answer in ray.wait(answers, num_returns=len(answers), timeout=ANSWER_SECONDS)[0]:
        try:
            ray.get(answer)
        except ray.exceptions.RayError as error:  # any other is a node that has just gone
            if isinstance(cause := getattr(error, "cause", None), StoreError):
                raise cause from None


def check_this_node(scratch: Location) -> None:
    if scratch.is_local and not os.path.exists((scratch / MARK).path):
        store = scratch.uri.rpartition("/scratch/")[0]
        raise StoreError(
            f"The node {socket.gethostname()} does not see the driver's folder {store}. "
            "Give --store an s3:// address, or mount one folder at that path on every node."
        )
