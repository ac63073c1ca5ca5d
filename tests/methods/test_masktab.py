"""MaskTab's equations, each against a small calculation of its own."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from masklab.data.catalog import open_dataset
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows
from masklab.data.sources.adult import read_adult
from masklab.data.text import load_text_model
from masklab.errors import ConfigError
from masklab.methods.masktab import MaskTab
from masklab.nn.attention import SelfAttention, readable_cells
from masklab.nn.blocks import SwiGLUBlock
from masklab.nn.masking import simulate_missing
from masklab.runs.bundle import Bundle
from masklab.runs.spec import model_folder
from masklab.training.world import Draws, World
from support import fit_small, small_job, store_frame


def build(dataset, **settings):
    job = small_job(dataset, "masktab", **settings)
    method = MaskTab.configure(job.spec.config)
    torch.manual_seed(0)
    network = method.build(Preprocessor.load(job.encoded.folder))
    return method, network, next(MemoryRows(job.encoded.read("train")).batches(16))


def draws():
    return Draws(World(), seed=1, n_rows=16)


def test_the_defaults_are_the_papers():
    config = MaskTab.configure({}).config
    assert (config.n_blocks, config.n_heads, config.d_token, config.dropout) == (4, 8, 128, 0.15)
    assert (config.batch_size, config.lr, config.mask_prob, config.mask_ratio) == (
        128,
        1e-4,
        0.15,
        0.3,
    )
    assert (config.text_model, config.masked_attention) == ("bert-base-uncased", "last")


@torch.no_grad()
def test_a_token_is_its_name_plus_its_value_or_the_one_mask(dataset):
    """Eq. 3 and 4."""
    _, network, batch = build(dataset)
    cells = network.embedding
    cells.bias.normal_()
    tokens = cells(batch.num, batch.cat, batch.missing)
    names, categories = cells.names.table(), cells.categories.table()
    assert batch.missing[:, 2].any()
    assert batch.missing[:, 4].any()
    for row, column in np.ndindex(16, 5):
        if batch.missing[row, column]:
            value = cells.mask
        elif column < 3:
            value = cells.weight[column] * batch.num[row, column] + cells.bias[column]
        else:
            value = categories[batch.cat[row, column - 3] + (0 if column == 3 else 4)]
        torch.testing.assert_close(tokens[row, column], names[column] + value)
    one_row = cells(batch.num[:1], batch.cat[:1], batch.missing[:1])  # projects after indexing
    torch.testing.assert_close(one_row, tokens[:1])


@pytest.mark.parametrize("missing", [[False, True, False, True], [True] * 4, [False] * 4])
@torch.no_grad()
def test_attention_follows_equations_5_and_6(missing):
    torch.manual_seed(0)
    attention, tokens = SelfAttention(d_token=6, n_heads=2, d_head=3), torch.randn(4, 6)
    query, key, value = attention.qkv(tokens).view(4, 3, 2, 3).unbind(1)
    mixed = torch.zeros(4, 2, 3)
    for head, j in np.ndindex(2, 4):
        weights = [
            0.0 if missing[k] and k != j else math.exp(query[j, head] @ key[k, head] / math.sqrt(3))
            for k in range(4)
        ]
        mixed[j, head] = torch.tensor(weights) @ value[:, head] / sum(weights)
    ours = attention(tokens[None], readable_cells(torch.tensor([missing])))
    torch.testing.assert_close(ours[0], attention.out(mixed.flatten(1)))


@torch.no_grad()
def test_the_feed_forward_layer_is_swiglu():
    block, tokens = SwiGLUBlock(d_token=4, n_heads=1, d_hidden=3, dropout=0), torch.randn(1, 2, 4)
    middle = tokens + block.attention(block.attention_norm(tokens))
    wide = block.widen(F.layer_norm(middle, [4]))
    gate, value = wide[..., :3], wide[..., 3:]
    torch.testing.assert_close(
        block(tokens), middle + block.narrow(gate / (1 + (-gate).exp()) * value)
    )


@pytest.mark.parametrize(
    ("where", "expected"), [("last", [2]), ("first", [0]), ("all", [0, 1, 2]), ("none", [])]
)
def test_the_attention_mask_acts_in_the_chosen_blocks(dataset, where, expected):
    _, network, batch = build(dataset, n_blocks=3, masked_attention=where)
    masks = []
    for block in network.blocks:
        block.register_forward_pre_hook(lambda _, inputs: masks.append(inputs[1]))
    network(batch)
    assert [index for index, mask in enumerate(masks) if mask is not None] == expected


@given(st.integers(0, 99), st.floats(0.01, 0.99), st.integers(1, 12))
def test_simulation_hides_only_observed_cells_and_leaves_one(seed, ratio, n_columns):
    torch.manual_seed(seed)
    missing = torch.rand(20, n_columns) < 0.4
    hidden = simulate_missing(missing, torch.rand(20, n_columns + 1), mask_prob=1, mask_ratio=ratio)
    assert not (hidden & missing).any()
    for n_hidden, n_observed in zip(hidden.sum(1), (~missing).sum(1), strict=True):
        wanted = min(max(1, ratio * n_observed), max(0, n_observed - 1))
        assert abs(n_hidden - wanted) <= 0.5 + 1e-4


def test_mask_prob_picks_rows_and_mask_ratio_their_cells():
    torch.manual_seed(0)
    complete = torch.zeros(20_000, 10, dtype=torch.bool)
    hidden = simulate_missing(complete, torch.rand(20_000, 11), mask_prob=0.15, mask_ratio=0.3)
    assert set(hidden.sum(1).tolist()) == {0, 3}
    torch.testing.assert_close(hidden.float().mean(0), torch.full([10], 0.045), atol=0.005, rtol=0)


@torch.no_grad()
def test_the_loss_follows_equations_7_to_9(dataset):
    method, network, batch = build(dataset, mask_prob=0.8, mask_ratio=0.5)
    hidden = simulate_missing(batch.missing, draws().uniform(6), mask_prob=0.8, mask_ratio=0.5)
    tokens = network.encode(batch, batch.missing | hidden)
    expected = {"numeric": 0.0, "categorical": 0.0, "task": 0.0}
    for row, column in hidden.nonzero():
        if column < 3:
            guess = network.numeric_head(tokens[row, column])
            expected["numeric"] += float(guess - batch.num[row, column]) ** 2 / 16
        else:
            guess = network.categorical_head(tokens[row, column])
            truth = network.embedding.targets(batch.cat)[row, column - 3]
            expected["categorical"] += float(1 - guess @ truth / guess.norm() / truth.norm()) / 16
    for row in range(16):
        odds = network.task_head(tokens[row].mean(0)).exp()
        expected["task"] -= math.log(odds[batch.y[row]] / odds.sum()) / 16
    assert min(expected.values()) > 0
    terms = method.masked_loss(network, batch, draws()).terms
    assert {name: float(term) for name, term in terms.items()} == pytest.approx(expected, rel=1e-4)


@torch.no_grad()
def test_a_hidden_value_cannot_reach_the_output(dataset):
    method, network, batch = build(dataset, mask_prob=1, mask_ratio=0.5)
    hidden = simulate_missing(batch.missing, draws().uniform(6), mask_prob=1, mask_ratio=0.5)

    def losses(edit):
        num = batch.num + 5 * edit[:, :3]
        cat = torch.where(edit[:, 3:], (batch.cat + 1) % 3, batch.cat)
        return method.masked_loss(network, replace(batch, num=num, cat=cat), draws()).terms

    plain, edited = losses(torch.zeros_like(hidden)), losses(hidden | batch.missing)
    assert edited["task"] == plain["task"]
    assert edited["numeric"] > plain["numeric"]  # as a target it does count
    assert losses(~hidden)["task"] != plain["task"]


def test_two_stages_pretrain_without_labels(dataset):
    method, network, batch = build(dataset, objective="pretrain_then_task")
    pretrain, task = method.stages()
    assert set(pretrain.loss(network, replace(batch, y=None), draws()).terms) == {
        "numeric",
        "categorical",
    }
    assert set(task.loss(network, batch, draws()).terms) == {"task"}
    assert fit_small(dataset, "masktab", objective="pretrain_then_task", epochs=2).steps == 32


@pytest.mark.parametrize("text_model", ["hash", "bert-base-uncased"])
def test_it_learns_adult_as_well_with_anonymous_names_and_integer_codes(
    store, tmp_path, text_model
):
    try:
        load_text_model(text_model)
    except ConfigError:
        pytest.skip(f"{text_model} is not in the model cache; any MaskTab run puts it there")
    frame = read_adult()[0].rows.to_pandas()[:12_000].rename(columns={"income": "y"})
    words = open_dataset(store, "adult").schema.categorical
    coded = frame.assign(**{name: frame[name].factorize()[0] for name in words})
    coded.columns = [*(f"col_{index}" for index in range(14)), "y"]
    as_codes = tuple(f"col_{frame.columns.get_loc(name)}" for name in words)
    settings = {"text_model": text_model, "batch_size": 128, "epochs": 5, "decay": "cosine"}
    named = fit_small(store_frame(store, frame, tmp_path), "masktab", **settings)
    anonymous = fit_small(
        store_frame(store, coded, tmp_path, categorical=as_codes), "masktab", **settings
    )
    assert anonymous.validation["auc"] > max(0.89, named.validation["auc"] - 0.01)
    network = Bundle.load(model_folder(store, anonymous)).model.network
    vectors = F.normalize(network.embedding.categories.table().detach(), dim=1)
    assert (vectors @ vectors.T).mean() < 0.5  # the categories have not collapsed into one
