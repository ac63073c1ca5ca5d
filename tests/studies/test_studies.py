"""Studies, in this process but for the one that runs on Ray."""

import csv
from xml.etree import ElementTree

import numpy as np
import pytest

from masklab.experiments.heldout import HeldOut
from masklab.report.studies import finding_figures, finding_table, write_studies
from masklab.runs.fit import fit_here
from masklab.storage import Location
from masklab.studies.analysis import analyse
from masklab.studies.declared import Study, find_studies, shipped_studies
from masklab.studies.plan import Base, Plan
from masklab.studies.running import train
from masklab.training.world import World
from support import SMALL, command, run_process, set_flags, signal_frame, store_frame


class Inline:
    n_fits = 0

    def fit(self, jobs, on_end):
        self.n_fits += len(jobs)
        records = [fit_here(job) for job in jobs]
        list(map(on_end, records))
        return records

    def measure(self, measures):
        return [measure(World()) for measure in measures]


def run(dataset, study, settings, workers=None, part="test"):
    workers, plan = workers or Inline(), Plan.of(study, dataset.folds, Base(given=settings))
    return analyse(train([plan], workers)[0], part, workers)


def shipped(name, **changes):
    return find_studies(name)[0].model_copy(update={"seeds": 2} | changes)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_all_14_shipped_studies_have_valid_arms_that_differ(dataset, on_gpu):
    assert [len(find_studies(name)) for name in ("masktab", "met", "all")] == [5, 8, 14]
    for study in shipped_studies().values():
        plan = Plan.of(study, [dataset], Base(on_gpu=on_gpu, given={"lr": "0.01"}))
        models = {(method.name, method.config.model_dump_json()) for (method,) in plan.methods}
        assert len(models) == len(plan.arms), study.name
        assert {method.config.lr for (method,) in plan.methods} == {0.01}


def test_a_variant_wins_over_set_and_is_compared_within_its_point_of_the_grid(dataset):
    study = Study(
        name="own",
        method="lightgbm",
        seeds=2,
        variants={"stump": {"rounds": 1, "num_leaves": 2}, "whole": {}},
        grid={"label_fraction": [0.25, 1.0]},
        reference="whole",
    )
    workers = Inline()
    finding = run(dataset, study, SMALL["lightgbm"], workers)
    stumps, wholes = finding.rows[:2], finding.rows[2:]
    for stump, whole in zip(stumps, wholes, strict=True):
        assert (stump.point, stump.verdict, whole.is_reference) == (whole.point, "worse", True)
        assert stump.difference.value == pytest.approx(stump.score.value - whole.score.value)
    assert wholes[0].score.value < wholes[1].score.value
    assert finding.notes[0].endswith("met a cap before patience stopped them.")

    assert run(dataset, study, SMALL["lightgbm"], workers) == finding
    assert workers.n_fits == 8
    run(dataset, study.model_copy(update={"seeds": 3}), SMALL["lightgbm"], workers)
    assert workers.n_fits == 12


def test_the_grid_of_a_lone_variant_is_compared_with_its_reference_point():
    study = Study(name="own", method="met", grid={"lr": [0.1, "1e-2"]}, reference={"lr": 0.01})
    arms = study.arms()
    assert [study.reference_of(arm, arms) for arm in arms] == [arms[1]] * 2


def test_without_the_test_rows_a_study_still_runs(dataset):
    for part in ("test", "sealed"):
        (dataset.folder / part).remove_folder()
    finding = run(
        dataset, shipped("outage").with_methods(["lightgbm"]), SMALL["lightgbm"], part="val"
    )
    assert (finding.part, finding.n_rows) == ("validation", dataset.rows["val"])


def test_an_outage_hides_what_it_names_and_the_most_important_column_is_found(store, tmp_path):
    frame = signal_frame()
    frame["key"] = (frame.y == frame.y[0]) + 0.3 * np.random.default_rng(0).normal(size=800)
    frame["idle"] = 1.0
    dataset = store_frame(store, frame, tmp_path)
    study = shipped("outage", columns={"=main": ["KEY"], "idle": ["idle"]})
    finding = run(dataset, study.with_methods(["lightgbm", "xgboost"]), {"rounds": 20})
    lines = {line.condition: line for line in finding.rows if line.variant == "xgboost"}
    assert finding.notes[0].split(": ")[1].startswith("'key'")
    assert lines["top 1 column"].score == lines["group =main"].score
    assert lines["group =main"].change.high < 0 == lines["group idle"].change.value
    assert lines["50% of cells"].score.value < lines["10% of cells"].score.value
    write_studies([finding], Location(str(tmp_path / "out")))
    with (tmp_path / "out" / "study.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 16
    assert ElementTree.parse(tmp_path / "out" / "outage.signal.1.svg").findall("{*}circle")


def test_missingness_cuts_equal_thirds_and_contrasts_them(dataset):
    rows = HeldOut(dataset, "test")
    assert np.ptp(np.bincount(rows.third)) <= 1
    assert rows.gap_share[rows.third == 1].max() <= rows.gap_share[rows.third == 2].min()
    finding = run(dataset, shipped("missingness"), SMALL["masktab"] | {"epochs": 3, "rounds": 20})
    low, _, high, contrast = (line for line in finding.rows if line.variant == "MaskTab*")
    assert contrast.difference.value == pytest.approx(high.difference.value - low.difference.value)
    assert (len(finding_table(finding).rows), len(finding_figures(finding))) == (12, 2)


def test_twin_columns_get_like_codes_and_rebuild_each_other(store, tmp_path):
    frame, random = signal_frame()[["y"]], np.random.default_rng(0)
    for pair in "abc":
        frame[f"{pair}1"] = random.normal(size=800)
        frame[f"{pair}2"] = frame[f"{pair}1"] + 0.1 * random.normal(size=800)
    dataset = store_frame(store, frame, tmp_path)
    settings = {"pretrain_epochs": 60, "adv_weight": 0, "batch_size": 64, "patience": 1}
    workers = Inline()
    codes = run(dataset, shipped("position-codes"), settings, workers)
    assert [line.condition for line in codes.rows] == ["a2", "a1", "b2", "b1", "c2", "c1"]
    rebuilt = run(dataset, shipped("reconstruction"), settings, workers)
    assert np.nanargmin(np.array(rebuilt.errors, float), axis=0).tolist() == [1, 0, 3, 2, 5, 4]
    assert (rebuilt.rows[0].score.value < 0, workers.n_fits) == (True, 2)
    assert [len(finding_figures(each)) for each in (codes, rebuilt)] == [2, 1]


def test_a_run_that_fails_stays_visible(dataset):
    study = Study(name="own", method="mlp", seeds=1, variants={"sane": {}, "wild": {"lr": 1e30}})
    finding = run(dataset, study, SMALL["mlp"] | {"epochs": 2})
    assert (finding.n_failed, finding.rows[1].seeds, finding.rows[1].score) == (1, 0, None)
    assert finding.notes[0].startswith("1 of 2 runs failed")
    assert len(finding_figures(finding)) == 1


@pytest.mark.parametrize(
    ("text", "flags", "told"),
    [
        ("method: masktab\nvariant: {}", [], "Did you mean 'variants'?"),
        ("variants: {a: {}}", [], "name one method"),
        ("method: masktab\nvariants: {a: {mask_prob: {low: 0}}}", [], "one plain value"),
        ("method: masktab\nvariants: {a: {mask_probb: 1}}", [], "Did you mean 'mask_prob'?"),
        ("method: masktab\nvariants: {a: {mask_prob: [0.1, 7]}}", [], "cannot be 7"),
        ("method: masktab\nvariants: {a: , b: }\nreference: c", [], "no variant is the reference"),
        ("method: masktab\nanalysis: positions", [], "looks inside one MET model"),
        ("method: met\nvariants: {a: {lr: 1}}\ngrid: {lr: [2]}", [], "in both grid and a"),
        ("method: met\nvariants: {on: , off: }", [], "Quote it"),
        ("method: masktab\nseeds: many", [], "seeds is wrong"),
        (f"method: met\ngrid: {{lr: {[*range(40)]}, epochs: {[*range(40)]}}}", [], "over 1,000"),
        ("method: xgboost", ["--set", "d_token=8"], "no method studied has 'd_token'"),
        ("method: xgboost", ["--columns", "bureau=nope"], "there is no column 'nope'"),
        ("method: xgboost", ["--metric", "mae"], "does not apply"),
        ("method: xgboost", ["--tuned"], "Run: masklab sweep xgboost signal"),
    ],
    ids=range(15),
)
def test_a_wrong_study_is_refused_before_anything_trains(
    dataset, masklab, tmp_path, text, flags, told
):
    (tmp_path / "own.yaml").write_text(text)
    ended = masklab("study", tmp_path / "own.yaml", "signal", *flags)
    assert (ended.status, told in ended.err) == (2, True), ended.err
    assert not (dataset.store / "records").exists()


@pytest.mark.ray
def test_the_command_runs_on_ray_and_a_second_time_from_the_store(dataset, masklab, tmp_path):
    words = ["study", "objective", "signal", "--seeds", 2, "--json", "--out", tmp_path / "out"]
    words += set_flags(SMALL["masktab"] | {"epochs": 3})
    first = run_process(command(*words, "--store", dataset.store)).json
    (finding,) = first["studies"]
    assert [(row["variant"], row["seeds"]) for row in finding["rows"]] == [
        ("joint", 2),
        ("task only", 2),
        ("two-stage", 2),
    ]
    assert all(0.6 < row["score"]["low"] < row["score"]["high"] for row in finding["rows"])
    assert "masklab study objective signal --seeds 2" in (tmp_path / "out/index.html").read_text()
    again = masklab(*words)
    assert (again.json, "of which 6 are in the store" in again.err) == (first, True)
