"""What every method must do. The tables are synthetic, and take a small model a second to learn."""

import copy
import pickletools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows
from masklab.data.schema import ROW_ID
from masklab.experiments.scoring import score_test_rows
from masklab.experiments.spaces import load_space
from masklab.methods import find_method
from masklab.methods.neural import NeuralMethod
from masklab.nn.inputs import FlatInputs
from masklab.runs.bundle import Bundle
from masklab.runs.fit import Job, fit_here, make_job
from masklab.runs.spec import RunRecord, artifacts, model_folder
from masklab.storage import Location
from masklab.testing.tables import signal_frame, store_frame
from masklab.training.stage import Network
from masklab.training.step import Stepper
from masklab.training.world import Draws, World

ODD_COLUMNS = [["amount"], ["colour", "shape"], ["amount", "empty", "constant", "id"]]


@dataclass(frozen=True)
class Bench:
    """A method with small settings, and a throwaway store."""

    name: str
    settings: Mapping[str, Any]
    folder: Path

    def table(self, frame: pd.DataFrame, **options: Any) -> PreparedDataset:
        return store_frame(Location(str(self.folder / "store")), frame, self.folder, **options)

    def job(self, dataset: PreparedDataset, seed: int = 0, **changes: Any) -> Job:
        """`changes` to settings that the method lacks are left out."""
        method = find_method(self.name)
        own = {key: value for key, value in changes.items() if key in method.setting_names()}
        return make_job(dataset, method.configure({**self.settings, **own}), seed=seed, threads=1)

    def fit(self, dataset: PreparedDataset, seed: int = 0, **changes: Any) -> RunRecord:
        record = fit_here(self.job(dataset, seed, **changes))
        assert record.status == "done", record.error
        return record

    def net(self, frame: pd.DataFrame) -> tuple[NeuralMethod[Any], Network, MemoryRows]:
        job = self.job(self.table(frame))
        method = find_method(self.name).configure(job.spec.config)
        if not isinstance(method, NeuralMethod):
            pytest.skip(f"{self.name} is no net")
        rows = MemoryRows(job.encoded.read("train"))
        torch.manual_seed(0)
        network = method.build(Preprocessor.load(job.encoded.folder))
        network.attach(rows, World())
        return method, network, rows


def _validation(dataset: PreparedDataset, record: RunRecord) -> pd.DataFrame:
    folder = artifacts(dataset.store, record.spec, record.attempt)
    return (folder / "validation.parquet").read_table().to_pandas()


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    """All that a module holds, registered or not."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, torch.nn.Module):
        yield from _tensors(vars(value))
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tensors(part)


class MethodContract:
    """Subclass it as `Test...`, and give `method` and `settings`."""

    method: ClassVar[str]
    settings: ClassVar[Mapping[str, Any]] = {}  # that learn 500 rows quickly
    is_random: ClassVar[bool] = True  # whether another seed gives another model

    @pytest.fixture
    def bench(self, tmp_path: Path) -> Bench:
        return Bench(self.method, self.settings, tmp_path)

    @pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
    def test_it_learns_and_its_saved_model_predicts_the_same(self, bench: Bench, task: str) -> None:
        dataset = bench.table(signal_frame(task))
        record = bench.fit(dataset)
        for scores in (record.validation, score_test_rows(dataset, record, "cpu", 1)):
            if task == "regression":
                assert scores["rmse"] < 4.5  # the target's deviation is 12
            else:
                assert scores[dataset.schema.metric] > (0.95 if task == "binary" else 0.75)
        folder = model_folder(dataset.store, record)
        bundle, val = Bundle.load(folder), next(dataset.shards("val"))
        kept = _validation(dataset, record)
        again = bundle.predict(val).to_arrow(dataset.schema).to_pandas()
        np.testing.assert_allclose(again, kept, rtol=1e-5, atol=1e-6)
        for rows in (slice(1), slice(40, 47)):  # a prediction does not depend on its batch
            apart = bundle.predict(val[rows]).to_arrow(dataset.schema).to_pandas()
            np.testing.assert_allclose(apart, kept[rows], rtol=1e-4, atol=1e-5)
        content = (folder / bundle.method.model_file).read_bytes()
        assert not content.startswith(b"PK"), "torch.save writes a zip of pickles"
        with pytest.raises(ValueError):  # noqa: PT011 (its words depend on the bytes)
            list(pickletools.genops(content))

    def test_a_seed_repeats_and_another_differs(self, bench: Bench) -> None:
        dataset = bench.table(signal_frame())
        chance = {"epochs": 2, "dropout": 0.1, "subsample": 0.7, "bagging_fraction": 0.7}
        first, same, other = (
            _validation(dataset, bench.fit(dataset, seed, **chance)) for seed in (0, 0, 1)
        )
        assert first.equals(same)
        assert first.equals(other) != self.is_random

    @pytest.mark.parametrize("columns", ODD_COLUMNS, ids="-".join)
    def test_odd_tables_and_odd_rows_give_finite_predictions(
        self, bench: Bench, columns: list[str]
    ) -> None:
        frame = signal_frame(n_rows=201)
        frame = frame.assign(empty=None, constant=1, id=[f"r{i}" for i in range(201)])
        frame["amount"] = frame.amount.where(frame.index % 5 > 2)  # 60% missing
        frame.loc[[3, 4], "amount"] = [np.inf, -np.inf]
        dataset = bench.table(frame[[*columns, "y"]])
        assert dataset.rows["train"] % 64 == 1  # a last batch of one row
        record = bench.fit(dataset, batch_size=64, epochs=2)
        bundle = Bundle.load(model_folder(dataset.store, record))
        rows: dict[str, list[Any]] = {n: [None, np.inf, 1e30] for n in dataset.schema.numeric}
        rows |= {name: [None, "unseen", ""] for name in dataset.schema.categorical}
        assert np.isfinite(bundle.predict(pa.table({**rows, ROW_ID: [0, 1, 2]})).values).all()

    def test_rows_of_no_weight_teach_nothing_and_count_for_nothing(self, bench: Bench) -> None:
        frame, lying = signal_frame(n_rows=1600), np.arange(1600) % 2 == 0
        frame["y"] = np.where(lying, frame.y.map({"yes": "no", "no": "yes"}), frame.y)
        dataset = bench.table(frame.assign(w=np.where(lying, 0, 2.5)), weight="w")
        record = bench.fit(dataset, epochs=5)
        assert record.validation["auc"] > 0.93
        assert score_test_rows(dataset, record, "cpu", 1)["auc"] > 0.93

    def test_a_class_first_seen_after_the_cut_counts_as_wrong(self, bench: Bench) -> None:
        frame = signal_frame("multiclass").assign(day=range(800))
        frame.loc[600:719, "y"] = "new"  # a third of validation, half of test
        dataset = bench.table(frame, time="day")
        record = bench.fit(dataset)
        assert 0.45 < record.validation["accuracy"] < 0.7
        assert 0.3 < score_test_rows(dataset, record, "cpu", 1)["accuracy"] <= 0.5

    def test_a_deadline_ends_a_long_run_with_a_model_that_says_so(self, bench: Bench) -> None:
        endless = {"patience": 10**6, "epochs": 10**6, "rounds": 10**5}
        job = bench.job(bench.table(signal_frame()), 0, **endless)
        if not endless.keys() & job.spec.config.keys():
            pytest.skip(f"{bench.name} has no epochs or rounds to cut")
        record = fit_here(replace(job, deadline=time.time() + 0.5, optional=False))
        assert (record.status, record.stopped_by) == ("done", "clock")

    @pytest.mark.parametrize("on_gpu", [False, True])
    def test_its_search_space_is_valid_at_its_bounds(self, bench: Bench, on_gpu: bool) -> None:
        method = find_method(bench.name)
        space = load_space(method, dataset="signal", on_gpu=on_gpu)
        assert space.start.keys() == space.dimensions.keys()
        for key, values in space.dimensions.items():
            for value in values if isinstance(values, list) else (values.low, values.high):
                config = method.configure(space.fixed | space.start | {key: value}).config
                assert getattr(config, key) == value

    def test_every_tensor_of_a_net_follows_to(self, bench: Bench) -> None:
        _, network, rows = bench.net(signal_frame())
        network.eval().predict(next(rows.batches(8)))  # which may leave something behind
        assert {tensor.device.type for tensor in _tensors(network.to("meta"))} == {"meta"}

    @pytest.mark.parametrize("columns", [*ODD_COLUMNS[:2], ["gappy", "shape"]], ids="-".join)
    def test_a_stage_reaches_all_that_it_trains_and_leaves_the_rest(
        self, bench: Bench, columns: list[str]
    ) -> None:
        """Else several workers would wait for ever for a gradient."""
        method, network, rows = bench.net(signal_frame()[[*columns, "y"]])
        for stage in method.stages():
            batch = next(rows.batches(32))
            batch = replace(batch, y=None) if stage.with_unlabelled else batch
            before, stepper = copy.deepcopy(network), Stepper(network, stage, World())
            stepper.step(batch, seed=0, lr=0.01)
            for name, weight in network.named_parameters():
                assert (weight.grad is not None) == weight.requires_grad, (stage.name, name)
            stepper.close()
            for name, tensor in network.state_dict().items():
                if not any(f"{name}.".startswith(f"{p}." if p else "") for p in stage.trains):
                    assert tensor.equal(before.state_dict()[name]), (stage.name, name)

    def test_a_rowwise_stage_counts_a_weight_of_two_as_a_row_given_twice(
        self, bench: Bench
    ) -> None:
        method, network, rows = bench.net(signal_frame())
        if not (stages := [stage for stage in method.stages() if stage.rowwise]):
            pytest.skip(f"no stage of {bench.name} claims to take its rows one by one")
        batch, draws = next(rows.batches(3)), Draws(World(), seed=0, n_rows=3)

        def loss(stage: Any, rows: slice, weight: list[float]) -> float:
            weighted = replace(batch.take(rows), weight=torch.tensor(weight))
            terms = stage.loss(network.eval(), weighted, draws.piece(rows)).terms
            return sum(term.item() for term in terms.values())

        for stage in stages:
            first, second, third = (loss(stage, slice(i, i + 1), [1.0]) for i in range(3))
            together = loss(stage, slice(3), [1.5, 0.75, 0.75])
            assert together == pytest.approx((2 * first + second + third) / 4, rel=1e-4)

    def test_a_vocabulary_of_criteos_size_does_not_widen_a_net(self, bench: Bench) -> None:
        """It may cost a vector for each category, but no layer may grow with it."""
        frame = signal_frame(n_rows=9000).assign(word=[f"w{i % 1500}" for i in range(9000)])
        method, network, rows = bench.net(frame)
        assert rows.arrays["cat"].max() > 1000
        widths = [m.in_features for m in network.modules() if isinstance(m, torch.nn.Linear)]
        widths += [m.width for m in network.modules() if isinstance(m, FlatInputs)]
        assert max(widths, default=0) < 1000
        stepper = Stepper(network, method.stages()[0], World())
        assert stepper.step(next(rows.batches(32)), seed=0, lr=0.01).isfinite().all()
