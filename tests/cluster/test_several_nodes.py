"""A head and two nodes of one CPU each, with the store on S3."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import drill
import psutil
import pytest
import requests
from drill_case import wait_for
from rig import BUCKET, in_session, open_rig, sealed_environment

from browser import CHROMIUM, open_page
from masklab import storage
from masklab.experiments.results import SweepResult
from masklab.storage import Location
from support import ROOT, command, run_process, set_flags, signal_frame, store_frame

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    env = sealed_environment(tmp_path_factory.mktemp("home"))
    with open_rig(env) as rig, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", env["AWS_ENDPOINT_URL"])
        yield rig
    storage._bucket.cache_clear()


def get(rig, url):
    return requests.get(url, headers={"Authorization": f"Bearer {rig.token}"})


def api(rig, path):
    return get(rig, rig.dashboard + path).json()


def job(rig, name, *words):
    submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", rig.dashboard]
    submit += ["--runtime-env-json", json.dumps({"env_vars": {"MASKLAB_CHECKPOINT_SECONDS": "0"}})]
    return [*submit, "--submission-id", name, "--", "python", *map(str, words)]


def exported(rig):
    text = "".join(get(rig, f"http://127.0.0.1:{port}").text for port in rig.do("metrics_ports"))
    return dict(
        re.findall(r'^ray_masklab_(\w+)\{.*method="masktab".*\} (\S+)$', text, re.MULTILINE)
    )


def look_at_the_dashboard(rig, folder, dataset="signal"):
    """As docs/cluster.md tells a user to."""
    with open_page(folder / "profile") as page:
        size = {"width": 1300, "height": 1250, "deviceScaleFactor": 1, "mobile": False}
        page.send("Emulation.setDeviceMetricsOverride", **size)
        cookie = {"name": "ray-authentication-token", "value": rig.token}
        page.send("Network.setCookie", url=rig.dashboard, **cookie)
        page.send("Page.navigate", url=f"{rig.dashboard}/#/jobs/masktab-{dataset}")
        page.wait_for(f"jobs/sweep.py masktab {dataset}", "RUNNING", "Hide finished")
        page.unfold(r"^\d+ / \d+$")
        page.unfold(f"^masktab on {dataset}, slot 1$")
        page.unfold(r"slot 1\.warm_up$")
        page.wait_for(f"masktab on {dataset}, trial 1", f"Train run: masktab on {dataset}, slot 1")
        page.screenshot(folder / "dashboard.png")


def test_a_submitted_sweep_can_be_watched_and_the_leaderboard_job_ranks_it(rig, tmp_path):
    store = Location(f"s3://{BUCKET}/masklab")
    store_frame(store, signal_frame(), tmp_path)
    # The second trial learns nothing. The rerun after it needs the workers that it held.
    (tmp_path / "space.yaml").write_text("space: {lr: [0.008, 1e-9]}\nstart: {lr: 0.008}")
    settings = {"d_token": 16, "n_blocks": 1, "batch_size": 32, "epochs": 25, "patience": 25}
    words = ["jobs/sweep.py", "masktab", "signal", "--seeds", 2, "--store", store]
    words += ["--space", tmp_path / "space.yaml", *set_flags(settings | {"text_model": "hash"})]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(job(rig, "masktab-signal", *words), env=rig.env, **pipes) as submitter:
        wait_for(lambda: submitter.poll() is not None or has_validated(store), "a trial")
        with ExitStack() as paused:  # so that there is time to look
            for worker in named(rig, "ray::RayTrainWorker"):
                worker.suspend()
                paused.callback(worker.resume)
            figures = wait_for(lambda: len(found := exported(rig)) == 4 and found, "the metrics")
            if CHROMIUM:
                look_at_the_dashboard(rig, tmp_path)
            (run,) = api(rig, "/api/train/v2/runs/v1")["train_runs"]
            assert (run["name"][:17], run["status"]) == ("masktab-on-signal", "RUNNING")
            (status,) = run_process(command("status", "--store", store, "--json"), env=rig.env).json
            assert (status["state"], status["trials"]) == ("running", 2)
        log, _ = submitter.communicate(timeout=400)
    assert submitter.returncode == 0, log
    assert figures.keys() == {"loss", "validation_score", "rows_per_second", "wait_seconds"}
    assert float(figures["rows_per_second"]) > 0
    assert "1 Ray Train worker" in log
    told = api(rig, "/api/jobs/masktab-signal/logs")["logs"]
    assert ("trial 2: pruned after" in told, "\x1b" in told, "\r" in told) == (True, False, False)
    ((result,), _) = (store / "results").read_documents(SweepResult)
    assert [trial.status for trial in result.trials] == ["done", "pruned"]
    assert [scores["auc"] > 0.85 for scores in result.test_scores] == [True, True]
    assert requests.get(f"{rig.dashboard}/api/jobs/").status_code == 401

    words = ["jobs/leaderboard.py", "--store", store, "--out", store / "report"]
    assert run_process(job(rig, "leaderboard", *words), env=rig.env).status == 0
    assert b"masktab" in (store / "report" / "leaderboard.csv").read_bytes()


def named(rig, title):
    found = []
    for process in in_session(rig.pid):
        try:
            found += [process] if " ".join(process.cmdline()).startswith(title) else []
        except psutil.Error:
            continue
    return found


def has_validated(store):
    return any(len(run.files("")) > 1 for run in (store / "checkpoints").folders())


def test_two_workers_on_two_nodes_match_one_though_they_hold_every_cpu(rig, tmp_path):
    store_frame(Location(store := f"s3://{BUCKET}/two"), signal_frame(), tmp_path)
    script = ROOT / "tests" / "cluster" / "two_nodes.py"
    env = rig.env | {"PYTHONPATH": f"{ROOT / 'platform'}:{ROOT / 'tests'}"}
    ended = run_process([sys.executable, script, store], env=env)
    assert ended.status == 0, ended.err
    found = json.loads(ended.out.splitlines()[-1])
    assert (found["nodes"], found["rows"]) == (2, [512, 128])
    for method in ("masktab", "met"):
        one, two = found[method]
        assert max(one) - min(one) > 0.02
        assert two == pytest.approx(one, abs=2e-4)


def test_a_folder_that_the_nodes_do_not_share_is_refused_with_the_fix(rig, tmp_path):
    # Each process finds a folder of its own at this path.
    words = command("train", "lightgbm", "toy", "--store", "/proc/self/cwd/unshared")
    ended = run_process(words, cwd=tmp_path, env=rig.env)
    assert (ended.status, "Give --store an s3:// address" in ended.err) == (2, True), ended.err
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_the_quick_fault_drill(rig, tmp_path):
    assert "resumed at step" in drill.run(drill.QUICK, 0, tmp_path, rig.env, rig)
