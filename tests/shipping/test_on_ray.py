"""The tutorial's own commands, Ray Data, and `masklab.compare`."""

import json
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import polars as pl
import psutil
import pytest
import requests

from masklab import compare, load
from masklab.errors import MaskLabError
from support import ROOT, environment, free_port, run_process, set_flags, signal_frame

pytestmark = pytest.mark.ray

BRIEFLY = [
    "--trials=1",
    "--seeds=1",
    *set_flags({"max_steps": 30, "rounds": 30, "text_model": "hash"}),
]


@pytest.mark.skipif(not shutil.which("curl"), reason="no curl on PATH")
def test_the_tutorial_goes_from_a_csv_file_to_a_server_that_holds_50_clients(store, tmp_path):
    text = (ROOT / "docs" / "tutorial.md").read_text().replace("8000", port := str(free_port()))
    *steps, serve, health, ask = re.findall(r"```sh\n(.*?)\n```", text, re.DOTALL)
    path = f"{Path(sys.executable).parent}:{environment()['PATH']}"
    place = {"cwd": tmp_path, "env": environment(PATH=path, MASKLAB_STORE=store.uri)}
    for step in steps:
        ended = run_process(
            ["sh", "-ec", " ".join([step, *BRIEFLY * ("compare" in step)])], **place
        )
        assert ended.status == 0, ended.err
    new, scores, reasons, filled = (
        pd.read_csv(tmp_path / f"{name}.csv") for name in ("new", "scores", "reasons", "filled")
    )
    assert list(scores.person) == list(reasons.person) == list(new.person)
    assert (new.isna().any(axis=None), filled.isna().any(axis=None)) == (True, False)
    assert "ensemble" in (tmp_path / "report" / "leaderboard.md").read_text()

    words = ["sh", "-c", f"exec {serve} --max-mb 0.1"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, **place) as server:
        try:
            assert any("Ready" in line for line in server.stderr)
            assert json.loads(run_process(["sh", "-c", health]).out)["status"] == "ok"
            (answer,) = json.loads(run_process(["sh", "-c", ask]).out)["predictions"]
            assert (answer["person"], answer["prediction"]) == (1, ">50K")
            check_server(
                f"http://127.0.0.1:{port}", json.loads(new.to_json(orient="records")), scores
            )
            own = psutil.Process(server.pid).children(recursive=True)
            heard = {c.laddr.ip for p in own for c in p.net_connections() if c.status == "LISTEN"}
            assert heard <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
            server.send_signal(signal.SIGTERM)
            assert server.wait(60) == 0
            assert not psutil.wait_procs(own, timeout=10)[1]
        finally:
            server.kill()


def check_server(address, records, scores):
    def ask(first):
        if first % 100 == 0:  # a bad request in the same batch must harm no other
            return requests.post(
                f"{address}/predict", json=[records[0] | {"age": "old"}]
            ).status_code
        answer = requests.post(
            f"{address}/predict", json={"rows": records[first : first + 4]}
        ).json()
        pd.testing.assert_frame_equal(
            pd.DataFrame(answer["predictions"]),
            scores[first : first + 4].reset_index(drop=True),
            atol=1e-5,
        )
        return 200

    with ThreadPoolExecutor(50) as clients:
        assert sorted(clients.map(ask, range(0, 1000, 4))) == [200] * 240 + [422] * 10
    large = json.dumps(records).encode()
    for body, status, told in (
        (b"{", 400, "not JSON"),
        (b'[{"age": 3}]', 422, "Row 1 lacks the columns 'fnlwgt'"),
        (large, 413, "over the limit"),
        (iter([large]), 413, "over the limit"),  # in chunks, with no length
    ):
        reply = requests.post(f"{address}/predict", data=body)
        assert (reply.status_code, told in reply.json()["error"]) == (status, True)
    assert [requests.get(f"{address}/{path}").status_code for path in ("predict", "x")] == [
        405,
        404,
    ]


def test_a_frame_is_compared_and_its_ensemble_scores_alike_through_ray_data(store, tmp_path):
    frame = signal_frame().rename(columns={"noise": "<b>"}).assign(key=range(800))
    with pytest.raises(MaskLabError, match="there is no column 'z'"):
        compare(frame, target="z", store=store.uri)
    result = compare(
        pl.from_pandas(frame),
        target="y",
        id="key",
        methods=["mlp", "lightgbm", "ensemble"],
        trials=1,
        seeds=1,
        config={"epochs": 5, "rounds": 20},
        store=store.uri,
    )
    assert set(result.table.method) == {"mlp", "lightgbm", "ensemble"}
    assert (result.verdict in repr(result), result._repr_html_().count("<table")) == (True, 2)
    wanted = result.export(tmp_path / "model", "ensemble").predict(frame)

    frame.iloc[:, ::-1].to_csv(tmp_path / "rows.csv.gz", index=False)
    as_if_large = (
        "from masklab.data.sources import files, pieces; files.LARGE_ROWS = 0\n"
        "pieces.PIECE_BYTES = 4000; import masklab.cli; masklab.cli.main()"
    )
    words = [
        sys.executable,
        "-c",
        as_if_large,
        "predict",
        "model",
        "rows.csv.gz",
        "--out",
        "out.parquet",
    ]
    ended = run_process(words, cwd=tmp_path)
    assert (ended.status, "Ray Data scores it with 2 workers" in ended.err) == (0, True), ended.err
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet").astype({"key": int}), wanted, atol=1e-5
    )
    assert len(load(tmp_path / "model").model.members) == 2
