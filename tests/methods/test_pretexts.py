"""What the self-supervised baselines learn without labels."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from masklab.methods.cm2 import Cm2Config, mask_chances
from masklab.methods.dacl import DaclConfig, mix
from masklab.nn.phrases import GatedBlock
from masklab.nn.views import contrast, overlapping_windows
from masklab.training.step import Stepper
from masklab.training.world import Draws, World
from support import small_net, store_frame

PRETRAINED = ["transtab", "cm2", "vime", "dacl", "subtab"]


def draws(n_rows, seed=0):
    return Draws(World(), seed=seed, n_rows=n_rows)


def linked_table(store, folder, *, linked=True):
    """Six readings of one hidden number, and its sign. Unless `linked`, each of its own number."""
    random = np.random.default_rng(0)
    hidden = random.normal(size=(400, 1 if linked else 7)) + 0.1 * random.normal(size=(400, 7))
    frame = pd.DataFrame(hidden[:, :6], columns=list("abcdef"))
    frame = frame.assign(sign=np.where(hidden[:, 6] > 0, "up", "down"), y=np.arange(400) % 2)
    return store_frame(store, frame, folder)


def pretrained_terms(dataset, name, **settings):
    method, network, batch = small_net(dataset, name, **settings)
    stage, batch = method.stages()[0], replace(batch.take(slice(128)), y=None)
    stepper = Stepper(network, stage, World())
    for step in range(120):
        stepper.step(batch, seed=step, lr=0.01)
    stepper.close()
    terms = stage.loss(network, batch, draws(128, seed=999)).terms
    return {name: term.item() for name, term in terms.items()}


@pytest.mark.parametrize(
    ("name", "terms", "settings"),
    [
        ("vime", ["mask", "reconstruction"], {}),
        ("subtab", ["reconstruction"], {"overlap": 0.0, "contrast_weight": 0.0, "d_block": 8}),
        ("cm2", ["numeric", "categorical"], {}),
    ],
)
def test_a_pretext_is_solved_by_the_links_between_columns(store, tmp_path, name, terms, settings):
    """Were the answer in its input, unlinked columns would do as well."""
    linked, apart = (
        pretrained_terms(linked_table(store, tmp_path, linked=linked), name, **settings)
        for linked in (True, False)
    )
    for term in terms:
        assert linked[term] < 0.85 * apart[term], term


@pytest.mark.parametrize("name", ["transtab", "dacl", "subtab"])
def test_the_views_of_a_row_learn_to_find_each_other(store, tmp_path, name):
    dataset = linked_table(store, tmp_path)
    method, network, batch = small_net(dataset, name, temperature=0.1)
    untrained = method.stages()[0].loss(network, batch.take(slice(128)), draws(128)).terms
    trained = pretrained_terms(dataset, name, temperature=0.1)
    assert trained["contrast"] < untrained["contrast"].item() - 0.5


@pytest.mark.parametrize("name", PRETRAINED)
def test_pretraining_comes_first_and_moves_the_encoder_that_predicts(dataset, name):
    method, network, batch = small_net(dataset, name)
    pretrain, task = method.stages()
    before = network.eval().predict(batch)
    Stepper(network, pretrain, World()).step(replace(batch, y=None), seed=0, lr=0.01)
    assert np.abs(network.eval().predict(batch) - before).max() > 1e-4
    assert ("encoder" in task.trains) == (name in ("transtab", "cm2"))  # the others are probed


def test_contrast_is_nt_xent():
    views = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0))
    unit = F.normalize(views.flatten(0, 1), dim=-1)
    scores = (unit @ unit.T / 0.3).fill_diagonal_(-torch.inf)
    literal = F.cross_entropy(scores, torch.arange(10) ^ 1, reduction="none")
    torch.testing.assert_close(contrast(views, 0.3), literal.view(5, 2).mean(dim=1))


@given(st.integers(1, 200), st.integers(2, 8), st.floats(0, 1))
def test_windows_cover_every_column(n_columns, n_windows, overlap):
    windows = overlapping_windows(n_columns, n_windows, overlap)
    assert windows.unique().tolist() == list(range(n_columns))


def test_vime_swaps_a_share_of_cells_within_their_columns(store, tmp_path):
    method, _, batch = small_net(linked_table(store, tmp_path), "vime", mask_ratio=0.4)
    corrupted = method.corrupt(batch, draws(len(batch)))
    assert (corrupted.num != batch.num).float().mean().item() == pytest.approx(0.4, abs=0.04)
    for new, old in zip(corrupted.num.T, batch.num.T, strict=True):
        assert torch.isin(new, old).all()


@pytest.mark.parametrize(("mask_ratio", "disagrees"), [(0.5, True), (1e-9, False)])
def test_vimes_head_pays_for_disagreeing_on_corrupted_copies(dataset, mask_ratio, disagrees):
    method, network, batch = small_net(dataset, "vime", mask_ratio=mask_ratio)
    terms = method.stages()[1].loss(network, batch, draws(len(batch))).terms
    assert (terms["consistency"] > 1e-8) == disagrees


def test_dacl_mixes_rows_in_three_ways_and_mostly_keeps_their_own_part():
    x = torch.tensor([[0.0, 0.0, 0.0] * 20, [1.0, 3.0, 8.0] * 20]).repeat(600, 1)
    mixed = mix(x, DaclConfig(least_own=0.7, mask_ratio=0.2), draws(len(x)))
    shares = (mixed / x[1])[::2]  # of the other row, in the rows of zeros
    shares = shares[shares.amax(dim=1) > 1e-4]
    binary = (shares == 1).any(dim=1)
    linear = ~binary & (shares.std(dim=1) < 1e-6)
    geometric = ~binary & ~linear
    for way in (binary, linear, geometric):
        assert way.float().mean().item() == pytest.approx(1 / 3, abs=0.08)
    assert shares[binary].mean().item() == pytest.approx(0.2, abs=0.03)
    assert 0.28 < shares[linear].max() <= 0.3
    powers = (1 + shares[geometric] * x[1]).log() / (1 + x[1]).log()
    assert powers.std(dim=1).max() < 1e-4


def test_dacl_mixes_large_unscaled_numbers():
    x = 1.6e9 + 1000 * torch.arange(99.0)[:, None]
    assert mix(x, DaclConfig(), draws(99)).isfinite().all()


@pytest.mark.parametrize("noise", ["swap", "gaussian", "zero"])
def test_subtabs_noise_hits_its_share_of_cells(dataset, noise):
    method, _, _ = small_net(dataset, "subtab", noise=noise, mask_ratio=0.3)
    x = 1 + torch.arange(4000.0).view(500, 8)
    noisy = method.corrupt(x, draws(500))
    hit = noisy != x
    assert hit.float().mean().item() == pytest.approx(0.3, abs=0.03)
    expected = {"swap": (noisy - x) % 8 == 0, "gaussian": (noisy - x).abs() < 1, "zero": noisy == 0}
    assert expected[noise][hit].all()


def test_subtabs_distance_is_the_mean_over_pairs_of_subsets(dataset):
    method, network, batch = small_net(dataset, "subtab", mask_ratio=0.0)
    encoded = network.encoder(network.inputs(batch)[:, network.subsets])
    views = F.normalize(network.project(encoded), dim=-1).unbind(dim=1)
    pairs = torch.stack([(a - b).square().sum(dim=1) for a, b in combinations(views, 2)])
    terms = method.pretext_loss(network, batch, draws(len(batch))).terms
    torch.testing.assert_close(terms["distance"], pairs.mean())


def test_subtab_averages_one_encoder_over_subsets(dataset):
    _, network, batch = small_net(dataset, "subtab", aggregation="mean")
    x = network.inputs(batch)
    assert network.subsets.shape[1] < x.shape[1] / 2
    each = torch.stack([network.encoder(x[:, subset]) for subset in network.subsets])
    torch.testing.assert_close(network.represent(batch), each.mean(dim=0))


def test_a_transtab_view_reads_its_own_partition_alone(store, tmp_path):
    _, network, batch = small_net(linked_table(store, tmp_path), "transtab", overlap=0.0)
    other = replace(batch, num=batch.num + torch.eye(6)[0])
    moved = (network.views(other) - network.views(batch)).abs().amax(dim=(0, 2)) > 0
    assert moved.tolist() == [True, False, False]


def test_a_shut_gate_keeps_a_token_from_its_feed_forward_layer():
    torch.manual_seed(0)
    block, tokens = GatedBlock(d_token=8, n_heads=2, d_hidden=8, dropout=0), torch.randn(4, 3, 8)
    for logit, passes in ((50.0, True), (-50.0, False)):
        hook = block.gate.register_forward_hook(lambda _, __, out, logit=logit: 0 * out + logit)
        (gradient,) = torch.autograd.grad(block(tokens)[..., 0].sum(), block.widen.weight)
        assert (gradient.abs().max() > 1e-6) == passes
        hook.remove()


@pytest.mark.parametrize("name", ["transtab", "cm2"])
def test_columns_are_known_by_name_and_not_by_place(store, tmp_path, name):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.random(99), "pay": random.random(99), "y": [0, 1, 1] * 33})

    def predictions(table):
        _, network, batch = small_net(store_frame(store, table, tmp_path), name)
        return network.eval().predict(batch)[batch.row_id.argsort()]

    usual = predictions(frame)
    np.testing.assert_allclose(predictions(frame[["pay", "age", "y"]]), usual, atol=1e-5)
    assert np.abs(predictions(frame.rename(columns={"age": "height"})) - usual).max() > 1e-3


def test_cm2_prompts_a_hidden_cell_by_its_name_and_never_by_its_value(store, tmp_path):
    _, network, batch = small_net(linked_table(store, tmp_path), "cm2")
    hidden = torch.tensor([True, True, *[False] * 4, True]).expand(len(batch), -1)
    other = replace(batch, num=batch.num + hidden[:, :6], cat=batch.cat.flip(0))
    numbers, directions = network.rebuild(batch, hidden)
    torch.testing.assert_close(network.rebuild(other, hidden), (numbers, directions))
    assert (numbers[:, 0] - numbers[:, 1]).abs().mean() > 1e-3


@given(st.integers(0, 50), st.integers(1, 50), st.floats(0.01, 0.99))
def test_cm2_hides_its_share_of_any_table(n_numeric, n_categorical, ratio):
    chances = mask_chances(Cm2Config(mask_ratio=ratio), n_numeric, n_categorical)
    assert chances.mean().item() == pytest.approx(ratio, rel=1e-4)
    assert chances.max() <= max(ratio, 0.7) + 1e-6
