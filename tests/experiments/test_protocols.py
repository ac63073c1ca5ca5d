import pytest

from masklab.cli.sweeping import Ask
from masklab.experiments.protocols import TABRED
from masklab.methods import METHODS, find_method


def space(method, dataset="maps", **settings):
    return TABRED.space(find_method(method), dataset=dataset, file=None, settings=settings)


@pytest.mark.parametrize(
    ("method", "dataset", "trials"),
    [
        ("xgboost", "maps", 200),
        ("mlp", "maps", 100),
        ("ft-transformer", "maps", 25),
        ("tabr", "maps", 25),
        ("tabr", "homesite", 100),
    ],
)
def test_tabreds_trial_counts(method, dataset, trials):
    assert space(method, dataset).trials == trials


def test_its_spaces_are_full_size_on_any_hardware_and_yield_to_set():
    assert max(space("mlp").dimensions["d_block"]) == 2048
    assert [space("mlp", name).fixed["batch_size"] for name in ("maps", "sberbank")] == [1024, 256]
    assert "d_block" not in space("mlp", d_block=8).dimensions


@pytest.mark.parametrize("method", METHODS)
def test_each_method_has_a_first_trial(method):
    own = space(method)
    assert find_method(method).configure(own.fixed | own.start).name == method


def test_it_has_15_seeds_unless_told():
    def n_seeds(**given):
        unset = dict.fromkeys(("trials", "minutes", "seeds", "workers", "gpus"))
        return Ask(**unset | given, settings=[]).n_seeds

    assert (n_seeds(), n_seeds(protocol="tabred")) == (3, 15)
    assert n_seeds(protocol="tabred", seeds=2) == 2
