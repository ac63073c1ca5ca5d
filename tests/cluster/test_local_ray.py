"""Whole commands, each starting and stopping its own Ray."""

import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

from masklab.cluster.connect import LOCAL
from masklab.runs.spec import RunRecord
from masklab.storage import Location
from support import (
    SMALL,
    command,
    environment,
    free_port,
    run_process,
    set_flags,
    signal_frame,
    store_frame,
)

pytestmark = pytest.mark.ray


def marked(mark):
    """Live processes that inherited this test's mark. Ray's workers overwrite part of theirs."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if mark in process.environ().values() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.cmdline())
    return found


def test_compare_ranks_a_file_in_reused_trial_actors(store, tmp_path):
    signal_frame("regression").to_csv(tmp_path / "my prices.csv", index=False)
    mark = uuid.uuid4().hex
    settings = {"text_model": "hash", "epochs": 2, "rounds": 30}
    words = command(
        *("compare", "my prices.csv", "--target", "y", "--trials", 3, "--seeds", 2),
        *("--minutes", 20, "--out", "out", "--store", store, "--json", *set_flags(settings)),
    )
    ended = run_process(words, cwd=tmp_path, env=environment(TEST_MARK=mark))
    rows = ended.json["datasets"]["my-prices"]["rows"]
    assert ended.err.startswith(
        "Sweeping masktab-plus, masktab, met, xgboost, lightgbm, catboost on my-prices, on this"
    )
    assert sorted((row["trials"], row["seeds"]) for row in rows) == [(1, 2), *[(3, 2)] * 6]
    assert [row["rank"] for row in rows][-3:] == [5, 6, 7]
    assert rows[0]["test"] < 4 < rows[-1]["test"]
    assert [entry["method"] for entry in ended.json["overall"]] == [row["method"] for row in rows]
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        "index.html",
        "leaderboard.csv",
        "leaderboard.md",
        "leaderboard.tex",
    }
    assert not marked(mark)
    assert not list(Path(store.path, "scratch").iterdir())


def test_poor_trials_are_pruned_and_failed_ones_recorded(dataset, tmp_path):
    # Two good trials start together, so that one has set the bar before any poor one starts.
    (tmp_path / "space.yaml").write_text(
        "space: {lr: [0.008, 0.009, 1e-9, 2e-9, 3e-9, 4e-9, 5e-9, 1e30]}\nstart: {lr: 0.008}"
    )
    settings = {key: value for key, value in SMALL["masktab"].items() if key != "lr"}
    words = command(
        *("sweep", "masktab", "signal", "--space", tmp_path / "space.yaml", "--seeds", 1),
        *("--no-test", "--store", dataset.store, "--json", *set_flags(settings)),
    )
    result = run_process(words).json
    status = {trial["config"]["lr"]: trial["status"] for trial in result["trials"]}
    assert (len(status), status[1e30]) == (8, "failed")
    assert "pruned" in status.values()
    timed = [trial for trial in result["trials"] if trial["status"] != "failed"]
    assert all(0 < trial["fit_seconds"] <= trial["seconds"] for trial in timed)
    assert result["best"]["config"]["lr"] in (0.008, 0.009)
    assert (result["test"], len(result["models"])) == (None, 1)
    assert len((dataset.store / "records").files(".json")) == 8
    assert not (dataset.store / "scores").exists()
    records, _ = (dataset.store / "records").read_documents(RunRecord)
    assert all("cpu" in record.environment for record in records)


def test_minutes_end_a_trial_that_would_run_for_days(dataset):
    settings = SMALL["masktab"] | {"epochs": 10**7, "max_steps": 10**9, "patience": 10**7}
    words = command(
        "sweep", "masktab", "signal", "--minutes", 0.3, "--store", dataset.store, "--json"
    )
    result = run_process([*words, *set_flags(settings)]).json
    assert result["best"]["stopped_by"] == "clock"
    assert result["test"]["auc"] > 0.9


@pytest.mark.skipif(not shutil.which("strace"), reason="no strace on PATH")
def test_two_streaming_workers_score_each_row_once_and_stay_on_loopback(
    store, tmp_path, monkeypatch
):
    monkeypatch.setattr("masklab.data.prepared.CELLS_PER_SHARD", 1000)
    frame = signal_frame(n_rows=805)
    frame = frame.iloc[[*range(805), *range(402)]].reset_index(drop=True)
    frame.loc[805:, "y"] = None  # without these rows, a pass of pretraining would end after 9 steps
    dataset = store_frame(store, frame, tmp_path)
    assert dataset.rows["train"] % 2 == dataset.rows["val"] % 2 == 1
    # In a network of its own, so that a fault here could still reach nothing.
    sealed = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]
    if not shutil.which("unshare") or run_process([*sealed, "true"]).status:
        pytest.skip("cannot make a network namespace")
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind", "-o", tmp_path / "trace"]
    as_if_large = (
        "import masklab.cli, masklab.cluster.placement as p; p.KEPT_CELLS = 0; masklab.cli.main()"
    )
    words = [
        sys.executable,
        "-c",
        as_if_large,
        "train",
        "met",
        "signal",
        "--workers",
        "2",
        "--json",
    ]
    settings = SMALL["met"] | {"pretrain_epochs": 1, "max_steps": 13}  # both stages end mid-pass
    words += ["--store", store.uri, *set_flags(settings)]
    plain = {key: value for key, value in environment().items() if key not in LOCAL}
    result = run_process([*sealed, *trace, *words], env=plain).json
    assert result["validation"]["auc"] > 0.9
    assert result["steps"] == 26
    assert result["wait_seconds"] > 0
    scored = (Location(str(Path(result["model"]).parent)) / "validation.parquet").read_table()
    assert scored["masklab_row"] == pa.concat_tables(dataset.shards("val"))["masklab_row"]
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text())
    assert len(addresses) > 20
    assert set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_ctrl_c_leaves_no_process_and_no_traceback(dataset):
    settings = SMALL["met"] | {"epochs": 10**7, "max_steps": 10**9, "patience": 10**7}
    words = command("sweep", "met", "signal", "--store", dataset.store, *set_flags(settings))
    # Started in the background, a process inherits an ignored SIGINT, and no terminal's does.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        words, stderr=subprocess.PIPE, text=True, env=environment(), preexec_fn=listen
    ) as driver:
        try:
            for line in driver.stderr:
                if "searching" in line:
                    break
            started = psutil.Process(driver.pid).children(recursive=True)
            driver.send_signal(signal.SIGINT)
            _, rest = driver.communicate(timeout=90)
        finally:
            driver.terminate()
    assert len(started) > 4
    assert (driver.returncode, alive(started)) == (1, [])
    assert "Interrupted" in rest
    assert "Traceback" not in rest


@pytest.fixture
def s3(monkeypatch):
    import boto3

    port = free_port()
    words = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            for _ in range(300):
                if psutil.Process(server.pid).net_connections():
                    break
                time.sleep(0.1)
            client = boto3.client("s3")
            client.create_bucket(Bucket="lab")
            yield client
        finally:
            server.terminate()


def test_a_large_table_goes_from_s3_through_ray_data_to_a_store_on_s3(s3, tmp_path):
    frame = signal_frame()
    for key, rows in (
        ("in/1.csv", frame[:400]),
        ("in/2.csv", frame[400:]),
        ("in/old/3.csv", frame),
    ):
        s3.put_object(Bucket="lab", Key=key, Body=rows.to_csv(index=False).encode())
    as_if_large = (
        "import masklab.cli, masklab.cli.datasets as d; from masklab.data.sources import files, "
        "pieces; files.LARGE_ROWS = d.LARGE_TABLE_CELLS = 0; pieces.PIECE_BYTES = 9000; "
        "masklab.cli.main()"
    )
    words = (
        *(sys.executable, "-c", as_if_large),
        *("compare", "s3://lab/in/*.csv", "--target", "y", "--methods", "lightgbm"),
        *("--trials", 1, "--seeds", 1, "--minutes", 20),
        *("--store", "s3://lab/store", "--out", "s3://lab/out", "--json"),
    )
    ended = run_process([*map(str, words)], cwd=tmp_path)
    board = ended.json["datasets"]["in"]
    assert ("Ray Data prepares it" in ended.err, board["test_rows"]) == (True, 160)
    assert [row["test"] > 0.9 for row in board["rows"]] == [True]
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket="lab")["Contents"]]
    assert {"store/datasets/in.json", "out/index.html"} < set(keys)
    assert not [key for key in keys if key.startswith("store/scratch/") and key[-1] != "/"]
    assert not list(tmp_path.iterdir())
    absent = run_process(command("list", "runs", "--store", "s3://absent"))
    assert (absent.status, "does not exist" in absent.err) == (2, True)
