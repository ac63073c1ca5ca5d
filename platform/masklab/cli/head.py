"""The `head` command."""

import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from masklab.cli.console import say, show_json
from masklab.cluster.connect import local_capacity, local_ray
from masklab.errors import ConfigError
from masklab.storage import open_store


def serve(port: int, *, store: str | None, as_json: bool) -> None:
    location = open_store(store)
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise ConfigError(f"Port {port} is in use, perhaps by another head. Choose a --port.")
    # Jobs inherit this environment. One sent with --working-dir runs in a copy that has no data/.
    os.environ["MASKLAB_STORE"] = location.uri
    os.environ["MASKLAB_DATA"] = str(Path(os.environ.get("MASKLAB_DATA") or "data").absolute())
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    os.environ.pop("RAY_ADDRESS", None)
    capacity = local_capacity()
    say(f"Starting a Ray head on this machine ({capacity}), with the store {location}.")
    with suppress(KeyboardInterrupt), local_ray(capacity, dashboard=True, port=port) as dashboard:
        say(f"Ready at {dashboard}. Ctrl-C stops it. From another terminal:")
        say(f"  ray job submit --address {dashboard} -- python jobs/compare.py adult")
        if as_json:
            show_json({"address": dashboard, "store": location.uri})
            sys.stdout.flush()
        while True:
            signal.pause()
