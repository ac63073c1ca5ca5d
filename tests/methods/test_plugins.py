"""The manual's own example, installed as a package, and packages that are broken."""

import re
import sys

import pytest

from masklab.methods import METHODS, find_method
from support import ROOT, command, environment, run_process

FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S))


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """Its folder, and an environment in which it is installed."""
    folder = tmp_path_factory.mktemp("example")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    # The metadata of an editable install. pip itself would fetch a build backend.
    script = "import sys, setuptools.build_meta as b; b.prepare_metadata_for_build_editable('.')"
    built = run_process([sys.executable, "-c", script], cwd=folder)
    assert built.status == 0, built.err
    for stray in folder.glob("*.egg-info"):
        stray.rename(stray.with_suffix(".unused"))
    return folder, environment(PYTHONPATH=f"{ROOT / 'platform'}:{folder}")


def test_the_example_is_short_and_passes_the_contract(example):
    folder, env = example
    assert sum(text.count("\n") for text in FILES.values()) < 40
    ended = run_process([sys.executable, "-m", "pytest", "-q"], cwd=folder, env=env)
    assert ended.status == 0, ended.out
    assert int(re.search(r"(\d+) passed", ended.out)[1]) > 10


@pytest.mark.ray
def test_the_example_is_listed_swept_and_ranked(example, dataset):
    _, env = example
    listed = run_process(command("list", "methods", "--json"), env=env).json
    summaries = {entry["name"]: entry["summary"] for entry in listed}
    assert summaries["gated-mlp"] == "MLP with one gated layer (from gated-mlp)"
    words = command(
        *("compare", "signal", "--methods", "gated-mlp,cm2", "--trials", 10**6, "--seeds", 1),
        *("--search-minutes", 0.05, "--set", "text_model=hash", "--set", "patience=3"),
        *("--set", "cm2.epochs=2", "--store", dataset.store, "--json"),
    )
    rows = {r["method"]: r for r in run_process(words, env=env).json["datasets"]["signal"]["rows"]}
    assert rows["gated-mlp"]["test"] > 0.95
    assert "without its authors' cross-table weights" in rows["cm2"]["remarks"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, name, source=FILES["gated_mlp.py"]):
        (info := tmp_path / f"{package}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[masklab.methods]\n{name} = {package}:GatedMlp")
        (tmp_path / f"{package}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("gated-mlp", "import absent", "cannot be imported: ModuleNotFoundError"),
        ("gated-mlp", "GatedMlp = 1", "no subclass of Method"),
        ("gated-mlp", FILES["gated_mlp.py"].replace("def build", "def make"), "Give it build"),
        ("other", FILES["gated_mlp.py"], "name = 'other'"),
        ("a/b", FILES["gated_mlp.py"], "unfit for a path"),
        ("gated-mlp", FILES["gated_mlp.py"], "has no search space"),
    ],
    ids=lambda text: text[:20],
)
def test_a_broken_package_is_named_only_when_used(masklab, install, name, source, message):
    install("mine", name, source)
    assert "From mine" in masklab("list", "methods").out
    ended = masklab("sweep", name, "adult")
    assert (ended.status, message in ended.err) == (2, True), ended.err


def test_a_name_that_two_packages_offer_is_refused(masklab, install):
    install("mine", "gated-mlp")
    install("theirs", "gated-mlp")
    assert "offered twice" in masklab("train", "gated-mlp", "adult").err


def test_no_package_replaces_a_built_in_method(masklab, install):
    install("mine", "mlp")
    assert find_method("mlp").__module__ == "masklab.methods.mlp"
    names = [entry["name"] for entry in masklab("list", "methods", "--json").json]
    assert names == [*METHODS, "ensemble"]
