"""A model behind HTTP, on Ray Serve."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from ray import serve
from ray._common.network_utils import build_address
from ray.util import get_node_ip_address
from starlette.requests import Request
from starlette.responses import JSONResponse

from masklab.errors import RunError, first_line
from masklab.runs.threads import limit_threads_with_torch
from masklab.shipping.folders import Packed
from masklab.shipping.predictor import Predictor
from masklab.shipping.requests import Question, Refusal

APPLICATION = "masklab"
REQUESTS_PER_BATCH = 64
ON_THE_LOOP = 256  # rows, which are quicker to score than to hand to a thread
ROUTES = {"/predict": "POST", "/health": "GET"}


def _keep_to_this_node() -> None:
    """A replica opens a port of its own on every interface. Only the node's address needs it."""
    from ray.serve._private import replica

    address, add_port = build_address(get_node_ip_address(), 0), replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


class Model:
    def __init__(self, files: Packed, device: str, most_bytes: int, absent_as_gaps: bool) -> None:
        _keep_to_this_node()
        limit_threads_with_torch(1)
        self._predictor = Predictor.of_packed(files, device=device)
        self._most_bytes, self._absent_as_gaps = most_bytes, absent_as_gaps
        self._predictor.model.predict(self._predictor.parser.parse(pa.table({"": [None]})))  # warm

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            if (verb := ROUTES.get(path := request.url.path.rstrip("/"))) is None:
                raise Refusal(404, "There is no such route. Use POST /predict or GET /health.")
            if request.method != verb:
                raise Refusal(405, f"{path} takes {verb}.")
            return JSONResponse(await self._predict(request) if verb == "POST" else self._health())
        except Refusal as refusal:
            message = str(refusal).encode(errors="replace").decode()
            return JSONResponse({"error": message}, refusal.status)

    def _health(self) -> dict[str, Any]:
        predictor = self._predictor
        return {
            "status": "ok",
            "method": predictor.model.spec.method,
            "target": predictor.schema.target,
            "columns": predictor.columns,
        }

    async def _predict(self, request: Request) -> dict[str, list]:
        too_large = Refusal(
            413, f"The body is over the limit of {self._most_bytes:,} bytes. Send less."
        )
        if int(request.headers.get("content-length", 0)) > self._most_bytes:
            raise too_large
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._most_bytes:
                raise too_large
        question = Question(self._predictor, bytes(body), absent_as_gaps=self._absent_as_gaps)
        return question.answer(await self._score(question.rows))

    # It waits for none: a batch is whatever has arrived while the last one was scored.
    @serve.batch(max_batch_size=REQUESTS_PER_BATCH, batch_wait_timeout_s=0)
    async def _score(self, tables: list[pa.Table]) -> list[np.ndarray]:
        rows, predict = pa.concat_tables(tables), self._predictor.model.predict
        # A long batch must leave the replica free to answer its health checks.
        values = (
            predict(rows) if len(rows) <= ON_THE_LOOP else await asyncio.to_thread(predict, rows)
        )
        return np.split(values, np.cumsum([len(table) for table in tables])[:-1])


@contextmanager
def serving(
    files: Packed,
    *,
    host: str,
    port: int,
    n_replicas: int,
    gpus: float,
    most_bytes: int,
    absent_as_gaps: bool,
) -> Iterator[None]:
    """Ray must be up."""
    quiet = {"log_level": "WARNING", "enable_access_log": False}
    deployment = serve.deployment(
        Model,
        num_replicas=n_replicas,
        max_ongoing_requests=2 * REQUESTS_PER_BATCH,
        ray_actor_options={"num_cpus": 1, "num_gpus": gpus},
        logging_config=quiet,
    )
    model = deployment.bind(files, "cuda" if gpus else "cpu", most_bytes, absent_as_gaps)
    logging.getLogger("ray.serve").disabled = True
    try:
        try:
            serve.start("HeadOnly", http_options={"host": host, "port": port}, logging_config=quiet)
            serve.run(model, name=APPLICATION)
        except RuntimeError as error:
            raise RunError(f"The server did not start: {first_line(error)}") from error
        yield
    finally:
        serve.delete(APPLICATION, _blocking=False)
