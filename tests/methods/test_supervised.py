"""Each supervised baseline's defining mechanism."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows
from masklab.methods import METHODS, find_method
from masklab.methods.dcnv2 import CrossNetwork
from masklab.methods.forest import ForestModel, export, rank_categories
from masklab.methods.trees import features
from masklab.runs.bundle import Bundle
from masklab.runs.spec import model_folder
from support import fit_small, signal_frame, small_job, small_net, store_frame


def test_snn_keeps_unit_variance_through_many_layers_and_dropout(dataset):
    _, network, _ = small_net(dataset, "snn", n_blocks=24, d_block=256, dropout=0.1)
    hidden = network.body[:-1](torch.randn(2000, network.inputs.width))
    assert hidden.mean().item() == pytest.approx(0, abs=0.1)
    assert hidden.var().item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("n_layers", [1, 2, 3])
def test_each_cross_layer_raises_a_polynomials_degree_by_one(n_layers):
    torch.manual_seed(0)
    line = torch.arange(8.0).double()[:, None] * torch.randn(3).double()
    crossed = CrossNetwork(3, n_layers).double()(line)
    assert crossed.diff(n_layers + 1, dim=0).abs().max() > 1e-3
    assert crossed.diff(n_layers + 2, dim=0).abs().max() < 1e-8


def test_dcnv2_passes_its_rows_through_the_cross_layers(dataset):
    _, network, batch = small_net(dataset, "dcnv2")
    network(batch).sum().backward()
    (cross,) = (m for m in network.modules() if isinstance(m, CrossNetwork))
    assert all(layer.weight.grad.any() for layer in cross.layers)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("mlp-plr", {"frequency_scale": 3.0, "n_frequencies": 16}),
        ("tabm", {"n_bins": 64}),
    ],
)
def test_embedded_numbers_show_a_ripple_that_a_plain_mlp_misses(store, tmp_path, method, settings):
    rank = np.random.default_rng(0).permutation(2400)
    dataset = store_frame(store, pd.DataFrame({"x": rank, "y": rank // 150 % 2}), tmp_path)
    assert fit_small(dataset, "mlp").validation["auc"] < 0.75
    assert fit_small(dataset, method, **settings).validation["auc"] > 0.95


def test_trompts_closed_form_is_the_papers_expansion(dataset):
    _, network, _ = small_net(dataset, "trompt", n_prompts=6)
    cell = network.cells[0].double()
    for parameter in cell.group_norm.parameters():
        torch.nn.init.normal_(parameter)
    importances, tokens = torch.rand(7, 6, 5).double().softmax(-1), torch.randn(7, 5, 16).double()
    expanded = tokens[:, None] + cell.group_norm(
        (cell.expand[:, None, None] * tokens[:, None]).relu()
    )
    literal = (importances[..., None] * expanded).sum(dim=2)
    torch.testing.assert_close(cell.pool(importances, tokens), literal)


def test_trompts_later_cells_weigh_the_columns_anew_for_each_row(dataset):
    _, network, batch = small_net(dataset, "trompt")
    spreads = []
    for cell in network.cells:
        cell.register_forward_pre_hook(
            lambda cell, given: spreads.append(cell.importances(given[1]).std(dim=0).max())
        )
    network(batch)
    assert spreads[0] < 1e-6 < 0.01 < spreads[1]


@pytest.mark.parametrize(("method", "parts"), [("trompt", "by_cell"), ("tabm", "by_member")])
def test_each_member_is_trained_on_its_own_loss(dataset, method, parts):
    _, network, batch = small_net(dataset, method)
    outputs = getattr(network, parts)(batch)
    each = [F.cross_entropy(output, batch.y).item() for output in outputs.unbind(dim=1)]
    loss = network.losses(batch).terms["task"].item()
    assert loss == pytest.approx(np.mean(each), rel=1e-5)
    assert loss > F.cross_entropy(network(batch), batch.y).item() + 1e-4


def test_tabm_averages_its_members_probabilities(dataset):
    _, network, batch = small_net(dataset, "tabm")
    mean = network.by_member(batch).softmax(dim=-1).mean(dim=1)
    np.testing.assert_allclose(network.predict(batch), mean.detach(), rtol=1e-5)


def test_tabnets_masks_drop_whole_columns_and_their_entropy_is_a_loss(dataset):
    _, network, batch = small_net(dataset, "tabnet", sparsity=0.5)
    masks = []
    for attention in network.encoder.att_transformers:
        attention.register_forward_hook(lambda _, __, mask: masks.append(mask))
    terms = network.losses(batch).terms
    masks = torch.stack(masks)
    assert masks.shape[-1] == len(dataset.schema.features) < network.inputs.width
    assert (masks == 0).float().mean() > 0.2
    entropy = -(masks * (masks + 1e-15).log()).sum(dim=-1).mean()
    assert terms["sparsity"].item() == pytest.approx(0.5 * entropy.item(), rel=1e-4)


def test_rf_g_is_as_wide_as_met_and_its_features_are_never_trained(dataset):
    _, met, batch = small_net(dataset, "met", d_token=8)
    _, untrained, _ = small_net(dataset, "rf-g", d_token=8)
    assert untrained.features(batch).shape == met.features(batch).shape
    bundle = Bundle.load(model_folder(dataset.store, fit_small(dataset, "rf-g")))
    assert bundle.model.network.projection.equal(untrained.projection)


def test_linear_finds_scikit_learns_solution(dataset):
    settings = {"l2": 0.01, "batch_size": 512, "lr": 0.1}
    _, network, batch = small_net(dataset, "linear", **settings)
    optimiser = torch.optim.LBFGS(network.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        (total := sum(network.losses(batch).terms.values())).backward()
        return total

    optimiser.step(loss)
    levels = F.one_hot(network.levels(batch)).sum(dim=1)
    x = torch.cat([batch.num, batch.missing[:, :3], levels], dim=1).numpy()
    # Two logits share the slope, which halves the penalty.
    peer = LogisticRegression(C=1 / (0.01 * len(x)), tol=1e-8).fit(x, batch.y.numpy())
    np.testing.assert_allclose(network.predict(batch), peer.predict_proba(x), atol=2e-3)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_a_forest_of_arrays_predicts_as_scikit_learns_does(store, tmp_path, task):
    job = small_job(store_frame(store, signal_frame(task), tmp_path), "random-forest")
    preprocessor = Preprocessor.load(job.encoded.folder)
    train, val = (next(MemoryRows(job.encoded.read(p)).batches(999)) for p in ("train", "val"))
    val.missing[::3, 0] = True  # a gap where no training row has one
    ranks = {f"ranks/{i}": np.arange(n + 1.0) for i, n in enumerate(preprocessor.n_codes)}

    def matrix(batch):
        x = features(batch)
        x[:, 3:] = np.where(np.isnan(x[:, 3:]), preprocessor.n_codes, x[:, 3:])
        return x

    classes = preprocessor.schema.classes
    peer = (RandomForestClassifier if classes else RandomForestRegressor)(9, random_state=0)
    peer.fit(matrix(train), train.y.numpy())
    n_outputs = max(1, len(classes))
    arrays = export([e.tree_ for e in peer.estimators_], np.arange(n_outputs), n_outputs)
    expected = (peer.predict_proba if classes else peer.predict)(matrix(val))
    ours = ForestModel(arrays | ranks, preprocessor).predict(val)
    np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_one_cut_parts_ranked_categories_by_their_target():
    codes = np.arange(600) % 6
    ranks = rank_categories(codes, 5, (codes % 2.0)[:, None], np.ones(600))
    assert {*ranks[::2]} in ({0, 1, 2}, {3, 4, 5})


# MET's paper has no gaps, and RF-G takes MET's input.
@pytest.mark.parametrize(
    "method", [m for m in METHODS if find_method(m).distributed and m[:3] not in ("met", "rf-")]
)
def test_a_net_tells_a_gap_from_the_centre_and_from_an_unseen_category(dataset, method):
    _, network, batch = small_net(dataset, method)
    for parameter in network.parameters():  # some start at zero
        parameter.data += 0.1 * torch.randn_like(parameter)
    filled = replace(batch, num=0 * batch.num, cat=0 * batch.cat, missing=batch.missing & False)
    for column in ("gappy", "shape"):
        gaps = filled.missing.clone()
        gaps[:, dataset.schema.features.index(column)] = True
        with_gap = network.eval().predict(replace(filled, missing=gaps))
        assert np.abs(with_gap - network.predict(filled)).max() > 1e-5, column
