"""MET's equations and Algorithm 1, each against a small calculation of its own."""

import copy
import runpy
from dataclasses import replace

import pytest
import torch

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows
from masklab.methods import find_method
from masklab.methods.met_presets import PRESETS
from masklab.nn.masking import count_visible
from masklab.runs.bundle import Bundle
from masklab.runs.spec import model_folder
from masklab.training.world import Draws, World
from support import ROOT, fit_small, small_job

N_ROWS, N_VISIBLE = 6, 3  # of 5 columns, at a mask ratio of 0.5


def build(dataset, **settings):
    job = small_job(dataset, "met", mask_ratio=0.5, **settings)
    method = find_method("met").configure(job.spec.config)
    torch.manual_seed(0)
    network = method.build(Preprocessor.load(job.encoded.folder))
    return method, network, next(MemoryRows(job.encoded.read("train")).batches(N_ROWS))


def draws():
    return Draws(World(), seed=1, n_rows=N_ROWS)


def reconstruct(parts, x, shown):
    """Eq. 1 for one row, in the columns' own order."""
    codes = parts.positions
    encoded = parts.encoder(torch.stack([torch.cat([x[j, None], codes[j]]) for j in shown])[None])[
        0
    ]
    tokens = [
        encoded[shown.index(j)] if j in shown else torch.cat([parts.mask_token, codes[j]])
        for j in range(len(x))
    ]
    return parts.project(parts.decoder(torch.stack(tokens)[None]))[0, :, 0]


@pytest.mark.parametrize(("epsilon", "binds"), [(0.3, True), (6.0, False)])
def test_loss_and_gradients_follow_algorithm_1(dataset, epsilon, binds):
    method, network, batch = build(
        dataset, epsilon=epsilon, adv_steps=2, adv_lr=0.4, adv_weight=0.7
    )
    assert batch.missing.any()
    plain, source = copy.deepcopy(network.autoencoder), draws()
    orders, starts = source.uniform(5).argsort(dim=1), source.normal(N_VISIBLE) / 5**0.5
    total = 0
    for x, gaps, order, delta in zip(
        network.values(batch), batch.missing, orders, starts, strict=True
    ):
        shown = order[:N_VISIBLE]

        def error(delta, x=x, gaps=gaps, shown=shown):
            guess = reconstruct(plain, x.index_add(0, shown, delta), shown.tolist())
            return (x - guess)[~gaps].square().sum()

        for _ in range(2):
            gradient = torch.func.grad(error)(delta).detach()
            delta = delta + 0.4 * gradient / gradient.norm()
            delta = delta / delta.norm() * min(delta.norm(), epsilon)
        total = total + (error(torch.zeros(N_VISIBLE)) + 0.7 * error(delta)) / N_ROWS
    total.backward()

    losses = method.reconstruction_loss(network, batch, draws())
    sum(losses.terms.values()).backward()
    torch.testing.assert_close(sum(losses.terms.values()), total)
    for ours, theirs in zip(network.autoencoder.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-3)
    assert (losses.notes["projection_rate"] > 0.5) == binds


def test_a_masked_value_cannot_reach_the_decoder_and_the_encoder_sees_no_mask_token(dataset):
    method, network, batch = build(dataset, adv_steps=0, adv_weight=0)
    shown = torch.zeros(N_ROWS, 5, dtype=torch.bool).scatter(
        1, draws().uniform(5).argsort(dim=1)[:, :N_VISIBLE], True
    )
    outputs, lengths = [], []
    network.autoencoder.register_forward_hook(lambda _, __, output: outputs.append(output))
    network.autoencoder.encoder.register_forward_pre_hook(
        lambda _, x: lengths.append(x[0].shape[1])
    )
    for edit in (torch.zeros_like(shown), ~shown, shown):
        edited = replace(batch, num=batch.num + 5 * edit[:, :3], cat=batch.cat + edit[:, 3:])
        method.reconstruction_loss(network, edited, draws())
    assert torch.equal(outputs[1], outputs[0])
    assert not torch.allclose(outputs[2], outputs[0])
    assert set(lengths) == {N_VISIBLE}


@pytest.mark.parametrize(
    ("n_columns", "ratio", "n_visible"),
    [(14, 0.8, 3), (90, 0.7, 27), (3, 0.1, 2), (2, 0.99, 1), (1, 0.5, 1)],
)
def test_the_floor_of_ratio_times_columns_is_masked(n_columns, ratio, n_visible):
    assert count_visible(n_columns, ratio) == n_visible


def test_the_head_trains_on_a_frozen_flattened_encoder(dataset):
    def trained(name, **settings):
        record = fit_small(dataset, name, **settings)
        return Bundle.load(model_folder(dataset.store, record)).model.network

    _, untrained, _ = build(dataset)
    control = trained("met-r")
    assert control.head[0].in_features == 5 * 16
    torch.testing.assert_close(control.autoencoder.state_dict(), untrained.autoencoder.state_dict())
    assert not torch.equal(control.head[0].weight, untrained.head[0].weight)
    slow, fast = trained("met", head_lr=1e-4), trained("met", head_lr=1e-2)
    torch.testing.assert_close(slow.autoencoder.state_dict(), fast.autoencoder.state_dict())
    assert not torch.equal(slow.autoencoder.positions, untrained.autoencoder.positions)


def test_runs_record_that_the_papers_radius_never_binds_and_a_tied_one_does(dataset):
    assert (
        fit_small(dataset, "met", epochs=1, epsilon=6, adv_lr=0.1).diagnostics["projection_rate"]
        == 0
    )
    assert (
        fit_small(dataset, "met", epochs=1, epsilon=6, adv_lr="tied").diagnostics["projection_rate"]
        > 0.9
    )
    assert "projection_rate" not in fit_small(dataset, "met-s", epochs=1).diagnostics


def test_presets_follow_the_dataset_and_yield_to_settings():
    met = find_method("met")
    income = met.configure({"epsilon": "2"}, dataset="adult").config
    assert (income.n_encoder_blocks, income.n_decoder_blocks, income.mask_ratio) == (3, 6, 0.8)
    assert (income.adv_steps, income.adv_lr, income.epsilon) == (1, 0.1, 2)
    assert met.configure({"preset": "obesity"}, dataset="adult").config.n_heads == 3
    for name in PRESETS:  # obesity has three heads on a width of 64
        config = met.configure({"preset": name}).config
        assert config.blocks(1)(torch.zeros(1, 2, config.d_token)).shape == (1, 2, config.d_token)


def test_the_toy_result_reproduces(store):
    """The benchmark's measurement on one seed, at a third of its length."""
    measure = runpy.run_path(str(ROOT / "benchmarks" / "toy.py"))["measure"]
    accuracy, n_neighbours = measure(store, "met", 0, pretrain_epochs=10, decay="constant")
    assert accuracy >= 0.93
    assert accuracy >= measure(store, "met-r", 0)[0] + 0.02
    assert n_neighbours >= 8
