"""The `serve` command."""

import signal
import socket
import sys
from contextlib import ExitStack, suppress

from masklab.cli.console import say, show_json, working
from masklab.cluster.placement import choose_gpus
from masklab.cluster.site import open_site
from masklab.errors import ConfigError
from masklab.shipping.folders import pack
from masklab.shipping.predictor import Predictor
from masklab.shipping.tasks import Predict
from masklab.storage import Location


def serve(
    model: str,
    *,
    host: str,
    port: int,
    workers: int,
    gpus: float | None,
    most_bytes: int,
    absent_as_gaps: bool,
    as_json: bool,
) -> None:
    Predict().check(predictor := Predictor.load(folder := Location.parse(model)))
    has_nets = any(member.method.distributed for member in predictor.model.members)
    _check_free(host, port)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with working():
            site = stack.enter_context(open_site(trains=has_nets))
            try:
                from masklab.cluster.serve import serving
            except ImportError as error:
                raise ConfigError(
                    "serve needs Ray Serve. In masklab's folder, run: pip install '.[serve]'"
                ) from error
            gpus = choose_gpus(site.capacity, workers=workers, gpus=gpus if has_nets else 0)
            say(f"Starting Ray Serve on {site}.")
            site.start_ray(dashboard=False)
            stack.enter_context(
                serving(
                    pack(folder, only_model=True),
                    host=host,
                    port=port,
                    n_replicas=workers,
                    gpus=gpus,
                    most_bytes=most_bytes,
                    absent_as_gaps=absent_as_gaps,
                )
            )
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        say(f"Ready at {address}: POST /predict, GET /health. Ctrl-C stops it.")
        if as_json:
            show_json({"address": address, "model": folder.uri})
            sys.stdout.flush()
        while True:
            signal.pause()


def _check_free(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {(error.strerror or '').partition(' (')[0]}. "
            "Choose another --port or --host."
        ) from error
