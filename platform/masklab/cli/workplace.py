"""What `train` and the sweeps do alike, before their work and while it lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from masklab.cluster.site import Site
from masklab.data.prepared import PreparedDataset
from masklab.outages import patience
from masklab.runs.curves import experiment_name, mlflow_experiment, mlflow_uri
from masklab.runs.presence import using
from masklab.runs.tracking import checkpoint_seconds
from masklab.storage import Location


def check_before_work(site: Site, store: Location, dataset: str) -> None:
    """Refuse now what would else fail on the workers."""
    patience()
    checkpoint_seconds()
    if site.address:
        site.check_store(store)
    if uri := mlflow_uri():
        mlflow_experiment(uri, experiment_name(dataset))


@contextmanager
def at_work_on(dataset: PreparedDataset) -> Iterator[PreparedDataset]:
    """The dataset on a store that is waited for, and whose cache of it is not freed meanwhile."""
    with using(dataset.store, dataset.info.fingerprint):
        yield replace(dataset, store=dataset.store.with_patience(patience()))
