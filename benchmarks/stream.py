"""How fast Ray Data feeds a Ray Train worker from a large dataset's encoded shards.

Usage: python benchmarks/stream.py STORE [--dataset criteo] [--stages encode,deliver,epoch]

STORE is one that benchmarks/scale.py has filled. Each stage runs in processes of its own:
encode writes the shards, deliver only takes shuffled batches, and epoch trains a small net on them.
"""

import argparse
import json
import sys
import time

import torch
from memory import measure
from torch import Tensor, nn

from masklab.cluster.placement import place
from masklab.cluster.site import open_site
from masklab.data.catalog import open_dataset
from masklab.data.encoded import encode
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch, Rows, TuningData
from masklab.methods import find_method
from masklab.methods.neural import NetConfig, NeuralMethod
from masklab.nn.blocks import mlp
from masklab.runs.fit import Job, make_job
from masklab.storage import Location
from masklab.training.context import Context
from masklab.training.stage import Losses, Network, Stage
from masklab.training.world import Draws, World

BATCH_SIZE, D_CATEGORY, D_HIDDEN = 4096, 4, 64


class SmallNetwork(Network):
    def __init__(self, preprocessor: Preprocessor) -> None:
        schema, n_codes = preprocessor.schema, torch.tensor(preprocessor.n_codes)
        super().__init__(schema)
        self.offsets = n_codes.cumsum(0) - n_codes
        self.categories = nn.Embedding(int(n_codes.sum()), D_CATEGORY)
        d_input = len(schema.numeric) + D_CATEGORY * len(schema.categorical)
        self.head = mlp([d_input, D_HIDDEN, self.d_output], dropout=0.0)

    def forward(self, batch: Batch) -> Tensor:
        categories = self.categories(batch.cat + self.offsets).flatten(1)
        return self.head(torch.cat([batch.num, categories], dim=1))


class SmallNet(NeuralMethod[NetConfig]):
    def build(self, preprocessor: Preprocessor) -> Network:
        return SmallNetwork(preprocessor)

    def stages(self) -> list[Stage]:
        def loss(network: Network, batch: Batch, _: Draws) -> Losses:
            return Losses({"task": network.task_loss(network(batch), batch)})

        trains = ("categories", "head")
        return [Stage(name="task", loss=loss, trains=trains, schedule=self.config.schedule())]


def deliver(job: Job, rows: list[Rows], world: World) -> int:
    return sum(len(batch) for batch in rows[0].batches(BATCH_SIZE, shuffle_seed=0))


def epoch(job: Job, rows: list[Rows], world: World) -> int:
    """With one pass over the validation rows at its end."""
    n_rows = job.dataset.rows
    data = TuningData(
        preprocessor=Preprocessor.load(job.encoded.folder),
        train=rows[0],
        val=rows[1],
        n_train=n_rows["train"],
        n_val=n_rows["val"],
    )
    config = NetConfig(batch_size=BATCH_SIZE, epochs=1, check_every=10**9, lr=1e-3)
    _, outcome = SmallNet(config).fit(data, Context(seed=0, world=world))
    return min(n_rows["train"], outcome.steps * BATCH_SIZE)


def run_stage(store: Location, name: str, stage: str) -> dict[str, float]:
    dataset, method = (
        open_dataset(store, name),
        find_method("met").configure({"scaling": "quantile"}),
    )
    with open_site(trains=stage != "encode") as site:
        if stage == "encode":
            (store / "cache").remove_folder()
            encode(dataset, method.encoding(), site.pool)
            return {}
        from masklab.cluster.train import run_on_workers

        job = make_job(dataset, method, seed=0, threads=1)
        placement = place(
            site.capacity, distributed=True, n_cells=dataset.n_cells, n_runs=1, workers=1, gpus=0
        )
        with site.ray(store, [placement]) as (scratch, _):

            def work(rows: list[Rows], world: World) -> None:
                started = time.monotonic()
                n_rows = {"deliver": deliver, "epoch": epoch}[stage](job, rows, world)
                figures = {"rows": n_rows, "rows/s": n_rows / (time.monotonic() - started)}
                (scratch / "figures.json").write_bytes(json.dumps(figures).encode())

            run_on_workers(work, job, placement, scratch)
            return dict(json.loads((scratch / "figures.json").read_bytes()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Location.parse)
    parser.add_argument("--dataset", default="criteo")
    parser.add_argument("--stages", default="encode,deliver,epoch")
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stage:
        print(json.dumps(run_stage(arguments.store, arguments.dataset, arguments.stage)))
        return
    for stage in arguments.stages.split(","):
        measured = measure([sys.executable, *sys.argv, "--stage", stage])
        figures = json.loads(measured.output.splitlines()[-1])
        print(f"{stage}: {measured}", *(f"{n:,.0f} {key}" for key, n in figures.items()), sep=", ")


if __name__ == "__main__":
    main()
