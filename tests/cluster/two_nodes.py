"""A driver for test_several_nodes: the same batches on one worker, and on two Ray Train workers."""

import json
import sys
from contextlib import closing
from dataclasses import dataclass, replace

from masklab.cluster.crew import Crew
from masklab.cluster.placement import Placement
from masklab.cluster.site import open_site
from masklab.data.prepared import find_dataset
from masklab.data.rows import MemoryRows
from masklab.runs.fit import fit
from masklab.runs.spec import artifacts, new_attempt
from masklab.storage import Location
from masklab.training.world import World
from support import small_job


@dataclass
class Dealt:
    rows: MemoryRows
    world: World

    def batches(self, size, *, shuffle_seed=None):
        for batch in self.rows.batches(size * self.world.size, shuffle_seed=shuffle_seed):
            yield batch.take(slice(self.world.rank, None, self.world.size))


def predictions(job, world):
    job = replace(job, attempt=new_attempt())
    rows = (Dealt(MemoryRows(job.encoded.read(part)), world) for part in job.parts)
    if fit(job, *rows, world=world, report=lambda _: None):
        folder = artifacts(job.dataset.store, job.spec, job.attempt)
        return (folder / "validation.parquet").read_table()["p_yes"].to_pylist()


def spread(parts, world):
    import ray

    ids = [[int(i) for batch in rows.batches(100) for i in batch.row_id] for rows in parts]
    return {
        "nodes": len(set(world.gather(ray.get_runtime_context().get_node_id()))),
        "rows": [len({i for share in world.gather(own) for i in share}) for own in ids],
    }


dataset = find_dataset(Location(sys.argv[1]), "signal")
placement = Placement(workers=2, cpus=1, gpus=0, slots=1)
with open_site(), closing(Crew(placement, dataset.store)) as crew:
    found = crew.call_with_rows(spread, small_job(dataset, "met"))
    for method in ("masktab", "met"):
        job = small_job(dataset, method, epochs=1, lr=0.002)
        found[method] = [predictions(job, World()), crew.call(lambda w, j=job: predictions(j, w))]
print(json.dumps(found))
