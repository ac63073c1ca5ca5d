import pytest
from hypothesis import given
from hypothesis import strategies as st

from masklab.cli.placing import place_method
from masklab.cluster.data import deal_rows
from masklab.cluster.placement import (
    Capacity,
    choose_gpus,
    cluster_capacity,
    gpu_share,
    live_capacity,
    place,
)
from masklab.errors import ConfigError
from masklab.methods import find_method
from support import ROOT

LAPTOP = Capacity(cpus=2, gpus=0, node_cpus=2)


def placed(capacity=LAPTOP, **changes):
    usual = {"distributed": True, "n_cells": 10**5, "n_runs": 20, "workers": None, "gpus": 0}
    return place(capacity, **usual | changes)


def test_only_a_small_table_on_one_cpu_machine_stays_in_trial_actors():
    assert (placed().workers, placed().slots) == (0, 2)
    assert placed(workers=1).workers == placed(n_cells=10**9).workers == 1
    assert placed(Capacity(cpus=4, gpus=0, node_cpus=2, n_nodes=2)).workers == 1
    assert placed(Capacity(cpus=8, gpus=1, node_cpus=8, cpus_per_gpu=8), gpus=0.25).slots == 4
    assert placed(distributed=False, workers=2).workers == 0
    assert [placed(n_cells=160_019 * 986, n_runs=n).workers for n in (1, 2)] == [0, 1]


@given(st.integers(1, 64), st.integers(1, 64), st.integers(1, 30))
def test_workers_always_leave_a_cpu_for_ray_data(cpus, workers, n_runs):
    found = placed(
        Capacity(cpus=cpus, gpus=0, node_cpus=cpus), workers=min(workers, cpus), n_runs=n_runs
    )
    assert found.slots >= 1
    assert found.slots * found.workers * found.cpus <= max(0.5, cpus - 1) + 1e-9


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6), st.integers(1, 5), st.booleans())
def test_rows_are_dealt_once_each_and_equally_if_they_are_to_train_on(sizes, n_workers, equally):
    shares = deal_rows(sizes, n_workers, equally=equally)
    dealt = [[(block, row) for block, rows in share for row in rows] for share in shares]
    every = [(block, row) for block, size in enumerate(sizes) for row in range(size)]
    n_kept = len(every) - len(every) % n_workers * equally
    assert [row for share in dealt for row in share] == every[:n_kept]
    assert max(map(len, dealt)) - min(map(len, dealt)) <= (not equally)


def test_xgboost_and_lightgbm_take_ray_train_with_several_workers(dataset):
    def found(method, workers):
        options = {"pooled": False, "n_runs": 5, "workers": workers, "gpus": None}
        placement = place_method(find_method(method), dataset, LAPTOP, **options)
        return placement.workers, placement.trainer

    assert [found(name, 2) for name in ("xgboost", "lightgbm", "catboost", "met")] == [
        *((2, "xgboost"), (2, "lightgbm"), (0, None), (2, None))
    ]
    assert found("xgboost", 1) == found("xgboost", None) == (0, None)


def test_slots_follow_the_cluster_up_to_what_the_search_can_use():
    def gpus(n_nodes):
        return live_capacity([{"CPU": 8, "GPU": 1}] * n_nodes)

    short, long = (placed(gpus(2), gpus=1, n_runs=n_runs) for n_runs in (20, 200))
    assert [short.slots_on(gpus(n)) for n in (0, 2, 5, 100)] == [0, 2, 5, 8]
    assert long.slots_on(gpus(100)) == 50
    assert placed(gpus(2), gpus=1, workers=2).slots_on(gpus(5)) == 2


def test_the_shipped_cluster_counts_nodes_that_are_scaled_to_zero(monkeypatch):
    monkeypatch.setenv("MASKLAB_GPUS", "1")
    with pytest.raises(ConfigError, match="MASKLAB_GPUS is 1, and there is no GPU"):
        choose_gpus(cluster_capacity([{"CPU": 8}]), workers=None, gpus=None)
    monkeypatch.setenv("MASKLAB_CLUSTER_FILE", str(ROOT / "cluster.yaml"))
    capacity = cluster_capacity([{"memory": 1}])
    assert (capacity.gpus, capacity.cpus, capacity.n_nodes) == (8, 128, 13)
    assert choose_gpus(capacity, workers=8, gpus=None) == 1
    with pytest.raises(ConfigError, match="Lower it to 8"):
        choose_gpus(capacity, workers=9, gpus=None)
    found = placed(capacity, gpus=1, workers=2)
    assert (found.slots, found.cpus) == (4, 7)  # a worker fits on a GPU node


def test_small_trials_share_a_gpu_unless_the_user_has_said(dataset, monkeypatch):
    machine = Capacity(cpus=8, gpus=1, node_cpus=8, cpus_per_gpu=8)

    def found(method, **changes):
        usual = {"pooled": False, "n_runs": 20, "workers": None, "gpus": None}
        placement = place_method(find_method(method), dataset, machine, **usual | changes)
        assert placement.slots * placement.cpus <= 8
        return placement.gpus, placement.slots

    assert found("masktab") == found("catboost") == (0.25, 4)
    assert (found("masktab", n_runs=3), found("met", n_runs=1)) == ((0.33, 3), (1, 1))
    assert found("lightgbm") == found("catboost", gpus=0) == (0, 8)
    assert found("masktab", gpus=1) == found("catboost", gpus=1) == (1, 1)
    monkeypatch.setenv("MASKLAB_GPUS", "1")
    assert found("masktab") == (1, 1)
    assert gpu_share(machine, n_cells=10**6, n_columns=696, n_runs=20, workers=None) == 1
