"""The parts of masktab-plus against their definitions, and what its masking is for."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from masklab import MaskLabRegressor
from masklab.methods.masktab import MaskTab
from masklab.methods.masktab_plus import MaskTabPlus
from masklab.nn.binned import BIN_SCALE, bin_edges
from masklab.nn.masking import hide_at_mixed_rates
from masklab.training.average import WeightAverage
from masklab.training.loop import Plan
from masklab.training.muon import Muon
from masklab.training.world import Draws, World
from support import SMALL, small_net


def test_muon_is_pytorchs_for_matrices_and_adamw_for_the_rest():
    torch.manual_seed(0)
    start = torch.nn.Sequential(torch.nn.Linear(4, 12), torch.nn.Linear(12, 3))
    ours, theirs = copy.deepcopy(start), copy.deepcopy(start)
    matrices = [layer.weight for layer in ours]
    optimizer = Muon(list(ours.parameters()), matrices, weight_decay=0.3, factor=5)
    optimizer.lr.fill_(0.02)
    references = [
        torch.optim.Muon([layer.weight for layer in theirs], lr=0.1, weight_decay=0.3),
        torch.optim.AdamW([layer.bias for layer in theirs], lr=0.02, weight_decay=0.3),
    ]
    for _ in range(3):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = b.grad = torch.randn_like(a)
        for each in (optimizer, *references):
            each.step()
    for a, b, first in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (a - b).norm() < 0.04 * (b - first).norm()  # theirs is in bfloat16


def test_the_average_follows_its_formula_and_training_goes_on_from_the_weights():
    weight = torch.nn.Parameter(torch.zeros(1))
    average, expected = WeightAverage([weight], decay=0.5), 0.0
    for step in range(1, 20):
        weight.data.fill_(step)
        average.update()
        expected += max(0.5, 9 / (10 + step)) * (step - expected)
        with average.in_place():
            assert weight.item() == pytest.approx(expected)
        assert weight.item() == step


def test_rows_hide_cells_at_rates_from_none_to_twice_the_ratio():
    draws = torch.rand(4000, 1001, generator=torch.Generator().manual_seed(0))
    rates = hide_at_mixed_rates(draws, mask_prob=0.5, mask_ratio=0.2).float().mean(dim=1)
    assert np.quantile(rates, [0.45, 0.75, 0.95]) == pytest.approx([0, 0.2, 0.36], abs=0.02)
    assert not hide_at_mixed_rates(draws, mask_prob=0, mask_ratio=0.2).any()


def test_a_number_is_embedded_by_lines_between_its_bins_edges(dataset):
    _, network, batch = small_net(dataset, "masktab-plus")
    cells, bends = network.cells, network.cells.bends.data.normal_()
    edges = torch.cat([cells.starts[0], cells.starts[0, -1:] + 1 / cells.steepness[0, -1:]])
    heights, x = np.append(0, BIN_SCALE * bends[0, :, 0].cumsum(0)), batch.num[:, 0].numpy()
    expected = np.interp(x, edges, heights) - np.interp(0, edges, heights)
    found = cells(batch.num, batch.cat, batch.missing & False)[:, 0, 0].detach().numpy()
    np.testing.assert_allclose(found - x * cells.slope[0, 0].item(), expected, atol=1e-5)
    assert bin_edges(np.array([0.0, 1, 2]), 128).tolist() == [0, 1, 2]


def test_a_large_batch_gives_what_its_rows_give_in_small_ones(dataset):
    _, network, batch = small_net(dataset, "masktab-plus")
    network.shortcut[0].data.normal_()
    parts = [network(batch.take(slice(start, start + 8))) for start in range(0, len(batch), 8)]
    torch.testing.assert_close(network(batch), torch.cat(parts))


def test_shrinkage_grows_with_the_noise_and_fades_with_the_rows(dataset):
    method, network, batch = small_net(dataset, "masktab-plus", shrinkage=6)
    network.n_train, cells = 300, network.cells
    cells.bends.data.fill_(0.5)
    terms = method.loss(network, batch, Draws(World(), seed=0, n_rows=len(batch))).terms
    terms["detail"].backward()
    pull = 2 * 6 * terms["task"].item() / 300
    for weight in (cells.bends, cells.table):
        torch.testing.assert_close(weight.grad, pull * weight.data)
    assert network.task_head.weight.grad is None


def test_a_fit_shrinks_the_categories_that_say_nothing():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"code": random.integers(60, size=600).astype(str)})
    y, sizes = random.normal(size=600), []
    for shrinkage in (0, 50):
        config = SMALL["masktab-plus"] | {"shrinkage": shrinkage, "epochs": 1, "batch_size": 8}
        model = MaskLabRegressor("masktab-plus", config, 0).fit(rows, y).model_
        sizes.append(model.model.members[0].model.network.cells.detail())
    assert sizes[1] < sizes[0] / 2


@pytest.mark.parametrize(
    ("n_rows", "rows_per_step", "patience"),
    [(1000, 256, 16), (26_000, 512, 6), (65_000, 1024, 5), (40_000_000, 1024, 3)],
)
def test_a_large_table_gets_larger_batches_and_less_patience(n_rows, rows_per_step, patience):
    data = SimpleNamespace(train=None, n_train=n_rows)
    plan = Plan.of(MaskTabPlus.configure({}).stages()[0], data, World())
    assert (plan.rows_per_worker, plan.patience) == (rows_per_step, patience)
    plan = Plan.of(MaskTab.configure({}).stages()[0], data, World())
    assert (plan.rows_per_worker, plan.patience) == (128, 16)
    chosen = MaskTabPlus.configure({"batch_size": 32, "patience": 50})
    plan = Plan.of(chosen.stages()[0], data, World())
    assert (plan.rows_per_worker, plan.patience) == (32, 50)


def test_a_missing_cell_is_neither_read_nor_rebuilt(dataset):
    method, network, batch = small_net(dataset, "masktab-plus", mask_ratio=0.5)
    gaps = batch.missing[:, : batch.num.shape[1]]
    one, other = (
        method.loss(network, rows, Draws(World(), seed=0, n_rows=len(batch))).terms
        for rows in (batch, replace(batch, num=batch.num + 3 * gaps))
    )
    assert gaps.any()
    assert one["cells"] > 0
    assert one == other


@pytest.mark.filterwarnings("ignore::masklab.errors.DataWarning")
def test_it_fills_gaps_and_its_masking_lets_it_do_without_its_key_column():
    random = np.random.default_rng(0)
    key = random.normal(size=1500)
    rows = pd.DataFrame({"key": key, "echo": key + random.normal(size=1500) / 2})
    rows = rows.assign(side=np.where(key > 1, "high", "low"))
    train, later, errors = slice(1000), slice(1000, None), []
    for mask_prob in (0, 1):
        config = SMALL["masktab-plus"] | {"mask_prob": mask_prob, "epochs": 25, "patience": 25}
        model = MaskLabRegressor("masktab-plus", config, 0).fit(rows[train], key[train])
        misses = model.predict(rows[later].assign(key=np.nan)) - key[later]
        errors.append(np.sqrt(np.mean(misses**2)))
    assert errors[1] < 0.5 < 0.8 < errors[0]  # the echo alone allows 0.45, and a constant 1
    filled = model.model_.impute(rows[later].assign(echo=np.nan, side=None))
    assert np.corrcoef(filled.echo, rows.echo[later])[0, 1] > 0.8
    assert (filled.side == rows.side[later]).mean() > 0.9
