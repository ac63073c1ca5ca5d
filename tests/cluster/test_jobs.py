"""`ray job submit` against a head started as the README says."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from masklab.experiments.results import SweepResult
from masklab.storage import Location
from support import ROOT, command, environment, free_port, run_process, write_tabred

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    folder = tmp_path_factory.mktemp("head")
    write_tabred(folder / "data" / "homecredit-default")
    words = command("head", "--port", free_port(), "--store", folder / "store", "--json")
    env = environment(MASKLAB_DATA=str(folder / "data"))
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=env) as process:
        try:
            yield json.loads("".join(process.stdout.readline() for _ in range(4)))
            started = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.terminate()
            rest, _ = process.communicate(timeout=60)
    assert (process.returncode, rest) == (0, "")
    assert not [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def submit(head, *words, options=()):
    ray = Path(sys.executable).with_name("ray")
    return run_process(
        [ray, "job", "submit", "--address", head["address"], *options, "--", *map(str, words)],
        cwd=ROOT,
    )


def sweep(head, name, *flags, options=()):
    words = ["python", "jobs/sweep.py", "masktab", "homecredit", "--name", name, *flags]
    ended = submit(head, *words, "--set", "text_model=hash", options=options)
    assert ended.status == 0, ended.out + ended.err
    assert "homecredit (partial)" in ended.out
    results, _ = (Location(head["store"]) / "results").read_documents(SweepResult)
    return next(result for result in results if result.name == name), ended.out


def test_a_job_sweeps_in_trial_actors_from_an_uploaded_copy(head):
    result, _ = sweep(
        head, "actors", "--trials", 3, "--set", "epochs=12", options=["--working-dir", "."]
    )
    assert (len(result.trials), len(result.test_scores)) == (3, 3)
    assert result.test["auc"] > 0.85


def test_a_job_asking_for_too_many_workers_is_refused(head):
    ended = submit(head, "python", "jobs/train.py", "met", "toy", "--workers", 9999)
    assert ended.status != 0
    assert "Lower it to" in ended.out
    assert not (Location(head["store"]) / "datasets" / "toy.json").exists()
