"""The figures and warnings of `describe`."""

import pickle
import runpy

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from masklab.data.catalog import prepare
from masklab.data.prepared import Draft, write_dataset
from masklab.data.profile import describe, find_leaks
from masklab.data.schema import Schema, TableOptions, TypedTable
from masklab.data.splits import fold_splits
from masklab.data.tally import FIGURES_FILE, Figures, Tally
from support import ROOT, real_data, signal_frame, store_frame

SCHEMA = Schema(numeric=("a", "b"), categorical=("c",), target="y", task="binary")
ROWS = pa.table(
    {
        "a": [1e308, 1e308, None, None, 1e308],
        "b": [1.0, None, None, None, -4.0],
        "c": ["x", "y", "x", None, "z"],
        "y": ["no", "no", "yes", "no", "no"],
    }
)


@pytest.mark.parametrize("cut", range(6))
@pytest.mark.parametrize("as_dictionary", [False, True])
def test_tallies_add_up_wherever_the_rows_are_cut(cut, as_dictionary):
    rows = ROWS.set_column(2, "c", ROWS["c"].dictionary_encode()) if as_dictionary else ROWS
    first, rest = (Tally.of(SCHEMA, part, sketch_size=4) for part in (rows[:cut], rows[cut:]))
    assert first.finish().columns["c"].n_distinct == [0, 1, 2, 2, 2, 3][cut]
    figures = (first + pickle.loads(pickle.dumps(rest))).finish()
    a, b, c = figures.columns.values()
    assert (a.n_gaps, a.mean, b.mean, b.lowest, b.highest) == (2, 1e308, -1.5, -4, 1)
    assert (c.n_gaps, c.n_distinct, c.is_estimate) == (1, 3, False)
    assert list(figures.rows_by_gaps.values()) == [2, 0, 1, 2]
    assert (figures.n_rows, figures.classes) == (5, {"no": 4, "yes": 1})
    for found in (figures, first.finish()):
        assert Figures.model_validate_json(found.model_dump_json()) == found


def test_a_sketch_estimates_many_distinct_values():
    rows = ROWS.take(np.zeros(30_000, int)).set_column(
        2, "c", pa.array(np.arange(30_000) % 20_000).cast(pa.string())
    )
    first, rest = (Tally.of(SCHEMA, part, sketch_size=1024) for part in (rows[:9000], rows[9000:]))
    column = (first + rest).finish().columns["c"]
    assert column.is_estimate
    assert column.n_distinct == pytest.approx(20_000, rel=0.1)
    assert Tally.of(SCHEMA, rows).finish().columns["c"].n_distinct == 20_000


@pytest.fixture
def warnings(store, tmp_path):
    """The warnings about a frame, as one text."""

    def warnings(frame, **options):
        dataset = store_frame(store, frame, tmp_path, **options)
        return "\n".join(describe(dataset)["warnings"][len(dataset.info.notes) :])

    return warnings


def test_describe_reads_stored_figures_and_no_test_row(dataset, masklab):
    for part in ("test", "sealed"):
        (dataset.folder / part).remove_folder()
    found = describe(dataset)
    assert sum(found["missing_by_row"].values()) == pytest.approx(1)
    assert found["missing_by_row"]["0%"] == pytest.approx(0.7 * 2 / 3, abs=0.05)
    figures = Tally.of(dataset.schema, dataset.sample("train"), sketch_size=2).finish()
    (dataset.folder / FIGURES_FILE).write_document(figures)
    assert not found["columns"][3]["distinct_is_estimate"]
    assert describe(dataset)["columns"][3]["distinct_is_estimate"]
    assert "~" in masklab("describe", "signal").out


def test_a_wide_table_in_folds_is_shown_briefly(store, masklab):
    columns = {f"x{j}": np.random.default_rng(j).normal(size=101) for j in range(70)}
    columns["x69"] = pa.array(columns["x69"], mask=np.arange(101) % 2 == 0)
    schema = Schema(numeric=tuple(columns), categorical=(), target="y", task="regression")
    table = TypedTable(rows=pa.table(columns | {"y": np.arange(101.0)}), schema=schema)
    first, *others = fold_splits(np.zeros(101), 5, "5 folds")
    dataset = write_dataset(store, Draft("wide", table, first, tuple(others)))
    shown = masklab("describe", "wide").out
    assert all(words in shown for words in ("from fold-0", "x69", "30 of 70 columns", "quartiles"))
    assert "x68" not in shown
    amounts = describe(dataset)["target_range"]
    assert [amounts["lowest"], *amounts["quartiles"], amounts["highest"]] == pytest.approx(
        np.quantile(dataset.sample("train")["y"], [0, 0.25, 0.5, 0.75, 1])
    )


def test_ids_are_told_from_amounts(warnings):
    random, frame = np.random.default_rng(1), signal_frame(n_rows=500)
    ids = {
        "counter": np.arange(500),
        "shuffled": random.permutation(500) + 7000,
        "ascending": random.integers(1, 9000, 500).cumsum(),
        "account": random.integers(10**9, 10**10, 500),
        "loanId": random.integers(1, 10**7, 500),
        "token": [f"t{row}" for row in range(500)],
    }
    amounts = {
        "paid": random.lognormal(16, 1, 500).round(),
        "salary": random.integers(100_000, 999_999, 500),
        "ranked": np.sort(random.lognormal(16, 1, 500).round()),
    }
    found = warnings(frame.assign(**ids, **amounts))
    assert found.count("\n") == 0
    assert [name for name in (*ids, *amounts, *frame) if repr(name) in found] == list(ids)


@pytest.mark.parametrize("n_rows", [60, 800])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_leaks_are_found_by_value_and_by_gap(warnings, task, n_rows):
    random, frame = np.random.default_rng(1), signal_frame(task, n_rows)[["noise", "shape", "y"]]
    rank = frame.y.rank(method="dense", pct=True)
    frame["many"] = [f"v{level}" for level in random.integers(0, n_rows // 2, n_rows)]
    assert warnings(frame) == ""
    frame["number"] = np.exp(9 * rank) + random.random(n_rows) / 100
    frame["word"] = [f"w{level}" for level in (rank * 5.9).astype(int)]
    frame["hole"] = frame.noise.where(rank <= 0.7)
    by_values, by_gaps = warnings(frame).splitlines()
    assert all(words in by_values for words in ("'number' (", "'word' (", "--drop"))
    assert "where it is empty: 'hole' (" in by_gaps
    assert "'many'" not in by_values


def test_a_rare_class_leaks_only_when_it_is_singled_out(warnings):
    random, y = np.random.default_rng(0), np.arange(4000) % 100 == 0
    frame = pd.DataFrame({"strong": random.normal(3.0 * y), "flat": random.random(4000) < 0.001})
    assert warnings(frame.assign(y=y)) == ""
    assert "'sure' (" in warnings(frame.assign(y=y, sure=random.normal(12.0 * y)))


@pytest.mark.parametrize("n_rows", [12, 30, 300])
def test_noise_under_a_random_split_warns_of_nothing(warnings, n_rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(n_rows, 200)).round(3)).add_prefix("x")
    frame = frame.mask(random.random(frame.shape) < 0.2)
    assert warnings(frame.assign(y=np.arange(n_rows) % 2)) == ""


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_drift_is_found_under_a_time_split_only(warnings, task):
    random, frame = np.random.default_rng(1), signal_frame(task, 3000)
    late = np.arange(3000) >= 1900
    frame["noise"] += late
    frame["shop"] = [f"s{shop}" for shop in random.integers(0, 200, 3000) + 100 * late]
    frame.loc[late & (random.random(3000) < 0.5), "gappy"] = np.nan
    frame.loc[late & (random.random(3000) < 0.4), "y"] = frame.y.min()
    assert warnings(frame) == ""
    values, gaps, target = warnings(frame.assign(day=np.arange(3000)), time="day").splitlines()
    assert [name for name in frame if repr(name) in values] == ["noise", "shop"]
    assert [name for name in frame if repr(name) in gaps] == ["gappy"]
    assert target.startswith("The target 'y' drifts")


def test_what_is_fixed_for_an_entity_neither_leaks_nor_drifts_under_a_group_split(warnings):
    entities = signal_frame(n_rows=60).assign(who=np.arange(60))[["noise", "who", "y"]]
    frame = entities.loc[entities.index.repeat(50)]
    assert warnings(frame, group="who") == ""
    assert "'noise' (100%)" in warnings(frame, drop=("who",))


def test_the_rain_tables_leak_is_its_only_one(store):
    options = TableOptions(target="RainTomorrow", time="Date")
    (leak,) = find_leaks(prepare(store, "r", real_data("weather-aus/weatherAUS.csv.zip"), options))
    assert ": 'RISK_MM' (100%). " in leak


def test_synthetic_tables_are_seeded_and_have_their_shape(tmp_path):
    synthetic = runpy.run_path(str(ROOT / "benchmarks" / "synthetic.py"))
    short, long, wide = (tmp_path / name for name in ("short.txt", "long.txt", "wide.parquet"))
    synthetic["write_criteo"](short, 10_000 / 45_840_617)
    synthetic["write_criteo"](long, 20_000 / 45_840_617)
    assert long.read_bytes().startswith(short.read_bytes())
    rows = pd.read_csv(short, sep="\t", header=None, dtype=str)
    assert rows.shape == (10_000, 40)
    assert rows[35].isna().mean() == pytest.approx(0.82, abs=0.02)
    assert rows[16].nunique() == pytest.approx(5520, rel=0.05)
    assert rows[14].str.fullmatch("[0-9a-f]{8}").all()

    synthetic["write_wide"](wide, 500, 30, 3)
    rows = pd.read_parquet(wide)
    assert (rows.shape, set(rows.target)) == ((500, 34), {0, 1})
    assert rows.isna().to_numpy().mean() == pytest.approx(0.3, abs=0.03)
