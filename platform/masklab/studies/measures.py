"""What is measured on one trained model. These run on a worker, and give plain JSON."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from masklab.data.arrays import Arrays
from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import GAP, target_values
from masklab.data.rows import Batch
from masklab.experiments.heldout import THIRDS, HeldOut, Part, keep, kept_file
from masklab.experiments.scoring import score_test_rows
from masklab.methods.met import MetNetwork
from masklab.methods.neural import NeuralModel
from masklab.runs.bundle import Bundle
from masklab.runs.importance import n_rows_to_shuffle, permutation_importance
from masklab.runs.spec import RunRecord, model_folder
from masklab.storage import Location
from masklab.training.stage import in_pieces
from masklab.training.world import World

ALL_ROWS = "all"
RECONSTRUCTED_ROWS = 1000


@dataclass(frozen=True)
class Measure:
    kind: str  # one of `Probe`'s methods
    dataset: PreparedDataset
    record: RunRecord
    part: Part = "val"
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def file(self) -> Location:
        return kept_file(self.dataset, [self.kind, self.record.key, self.part, self.arguments])

    def __call__(self, world: World) -> Any:
        if world.rank:
            return None
        probe = Probe(HeldOut(self.dataset, self.part), self.record, str(world.device))
        keep(self.file, figures := getattr(probe, self.kind)(**self.arguments))
        return figures


@dataclass(frozen=True)
class Probe:
    rows: HeldOut
    record: RunRecord
    device: str

    @cached_property
    def _bundle(self) -> Bundle:
        folder = model_folder(self.rows.dataset.store, self.record)
        return Bundle.load(folder, device=self.device, threads=torch.get_num_threads())

    @cached_property
    def _values(self) -> np.ndarray:
        if self.rows.part == "test" and not self.rows.predictions_file(self.record).exists():
            score_test_rows(self.rows.dataset, self.record, self.device, torch.get_num_threads())
        return self.rows.predictions(self.record)

    def scores(self, metric: str) -> dict[str, Any]:
        return {ALL_ROWS: self.rows.resample(metric, self._values).to_json()}

    def missingness(self, metric: str) -> dict[str, Any]:
        return {
            name: self.rows.resample(metric, self._values, self.rows.third == index).to_json()
            for index, name in enumerate(THIRDS)
        }

    def importance(self) -> list[float]:
        dataset = self.rows.dataset
        sample = dataset.sample("val", n_rows_to_shuffle(len(dataset.schema.features)))
        arrays, y = (
            self._bundle.preprocessor.transform(sample),
            target_values(dataset.schema, sample),
        )
        return list(permutation_importance(self._bundle.predict_arrays, arrays, y))

    def outage(self, metric: str, outages: dict[str, float | list[str]]) -> dict[str, Any]:
        """Each outage is a share of the cells, or some columns. All models lose the same cells."""
        dataset, features = self.rows.dataset, self.rows.dataset.schema.features
        pieces: dict[str, list[np.ndarray]] = {name: [] for name in outages}
        for index, shard in enumerate(dataset.shards(self.rows.part)):
            arrays = self._bundle.preprocessor.transform(shard)
            lots = np.random.default_rng(index).random((len(shard), len(features)), np.float32)
            for name, lost in outages.items():
                hidden = np.isin(features, lost)[None] if isinstance(lost, list) else lots < lost
                pieces[name].append(self._bundle.predict_arrays(hide(arrays, hidden)))
        return {
            name: self.rows.resample(metric, np.concatenate(own)[self.rows.order]).to_json()
            for name, own in pieces.items()
        }

    @property
    def _met(self) -> MetNetwork:
        model = self._bundle.model
        assert isinstance(model, NeuralModel)
        assert isinstance(model.network, MetNetwork)
        return model.network

    @torch.no_grad()
    def positions(self, columns: list[int]) -> list[list[float]]:
        """The cosines between the columns' position codes."""
        codes = torch.nn.functional.normalize(self._met.autoencoder.positions[columns], dim=1)
        return list((codes @ codes.T).tolist())

    @torch.no_grad()
    def reconstruction(self, columns: list[int]) -> list[list[float]]:
        """The mean absolute error of each column (second index) when one (first) alone is shown.

        It is over that of the column's median, so 1 means that nothing was learned.
        """
        network, sample = self._met, self.rows.dataset.sample("val", RECONSTRUCTED_ROWS)
        batch = Batch.of(self._bundle.preprocessor.transform(sample)).to(torch.device(self.device))
        x, errors = network.values(batch).masked_fill(batch.missing, np.nan), []
        for shown in columns:
            order = torch.arange(x.shape[1], device=x.device).roll(-shown)

            def rebuild(rows: Batch, order: torch.Tensor = order) -> torch.Tensor:
                visible = network.values(rows)[:, order[:1]]
                return network.autoencoder(visible, order.expand(len(rows), -1))

            rebuilt = in_pieces(rebuild, batch, widest=network.widest).roll(shown, dims=1)
            errors.append((rebuilt - x)[~batch.missing[:, shown]].abs().nanmean(dim=0))
        plain = (x - x.nanmedian(dim=0).values).abs().nanmean(dim=0)
        return list((torch.stack(errors) / plain)[:, columns].tolist())


def hide(arrays: Arrays, hidden: np.ndarray) -> Arrays:
    """With gaps where `hidden` (B, C) says."""
    n_numeric = arrays["num"].shape[1]
    return arrays | {
        "num": np.where(hidden[:, :n_numeric], np.float32(np.nan), arrays["num"]),
        "cat": np.where(hidden[:, n_numeric:], GAP, arrays["cat"]),
    }
