"""No speed-up changes the maths. Each test runs on the CPU, and on a GPU if there is one."""

import copy
import sys
from dataclasses import replace

import plain
import pytest
import torch
from contenders import synthetic_table

from masklab.data.rows import MemoryRows, StreamedRows, TuningData
from masklab.errors import RunError
from masklab.methods import find_method
from masklab.nn.attention import attend_around_gaps, flash_attention, readable_cells
from masklab.nn.kernels.build import built
from masklab.nn.masking import count_visible, simulate_missing
from masklab.training import feed, hardware
from masklab.training.context import Context
from masklab.training.gpu import compiled
from masklab.training.optimizer import AdamW
from masklab.training.stage import Losses
from masklab.training.step import Stepper
from masklab.training.world import Draws, World
from support import ROOT, run_process

N_COLUMNS, N_ROWS = 19, 23
SIZES = {
    "masktab": {"d_token": 24, "n_heads": 2, "n_blocks": 2, "mask_prob": 0.7},
    "met": {"d_token": 20, "d_hidden": 12, "n_heads": 2, "n_encoder_blocks": 2, "head_width": 16},
}
PREPROCESSOR, ROWS = synthetic_table(N_COLUMNS)
nets = pytest.mark.parametrize("name", SIZES)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def world(request):
    return World(device=torch.device(request.param))


def build(name, world, **settings):
    exact = {"dropout": 0, "precision": "fp32"}
    method = find_method(name).configure(SIZES[name] | exact | settings)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network = method.build(PREPROCESSOR).to(world.device)
    return method, network, next(ROWS.batches(N_ROWS)).to(world.device)


def draws(world):
    return Draws(world, seed=3, n_rows=N_ROWS)


def gradient(stepper, batch, rows_per_piece=N_ROWS):
    stepper.rows_per_piece = rows_per_piece
    figures = stepper.accumulate(batch, draws(stepper.world))
    whole = torch.cat([weight.grad.flatten() for weight in stepper.optimizer.parameters])
    return figures[: len(stepper.terms)].sum(), whole


def plain_gradient(method, stepper, batch):
    config, source = method.config, draws(stepper.world)
    net = plain.Plain(plain.weights_of(stepper.network))
    if method.name == "masktab":
        shares = {"mask_prob": config.mask_prob, "mask_ratio": config.mask_ratio}
        hidden = simulate_missing(batch.missing, source.uniform(N_COLUMNS + 1), **shares)
        loss = plain.masktab_loss(net, config, batch, hidden)
    else:
        order = source.uniform(N_COLUMNS).argsort(dim=1)
        noise = source.normal(count_visible(N_COLUMNS, config.mask_ratio))
        loss = plain.met_loss(net, config, batch, order, noise)
    parts = torch.autograd.grad(loss, stepper.optimizer.parameters)
    return loss, torch.cat([part.flatten() for part in parts])


def distance(ours, theirs):
    return max(((a - b).norm() / b.norm()).item() for a, b in zip(ours, theirs, strict=True))


@nets
@pytest.mark.parametrize("rows_per_piece", [N_ROWS, 5, 1])
def test_a_step_has_the_plain_loss_and_gradients(name, world, rows_per_piece):
    method, network, batch = build(name, world)
    stepper = Stepper(network, method.stages()[0], world)
    ours = gradient(stepper, batch, rows_per_piece)
    assert stepper.choices()["pieces"] == -(-N_ROWS // rows_per_piece)
    assert distance(ours, plain_gradient(method, stepper, batch)) < 2e-5


@nets
def test_bf16_stays_near_them(name, world):
    method, network, batch = build(name, world, precision="bf16")
    stepper = Stepper(network, method.stages()[0], world)
    assert 1e-4 < distance(gradient(stepper, batch), plain_gradient(method, stepper, batch)) < 0.08


@pytest.mark.parametrize(
    ("feature", "width", "expected"),
    [("avx2", 2000, False), ("amx_bf16", 2000, True), ("avx512_bf16", 100, False)],
)
def test_a_cpu_gets_bf16_only_if_it_has_it_and_the_net_is_large(
    monkeypatch, feature, width, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {feature: True})
    net = torch.nn.Linear(width, width, device="meta")
    assert hardware.uses_bf16("auto", torch.device("cpu"), net) == expected


@nets
def test_predictions_are_the_plain_ones(name, world, monkeypatch):
    method, network, batch = build(name, world, dropout=0.2)
    logits = getattr(plain, f"{name}_logits")(
        plain.Plain(plain.weights_of(network)), method.config, batch
    )
    for piece_bytes in (hardware.PIECE_BYTES, 1):
        monkeypatch.setattr("masklab.training.stage.PIECE_BYTES", piece_bytes)
        ours = torch.from_numpy(network.eval().predict(batch))
        torch.testing.assert_close(ours, logits.softmax(dim=1).cpu())


@nets
def test_pieces_change_nothing_under_dropout_and_row_weights_either(name):
    if built().library is None:
        pytest.skip(built().fault)
    method, network, batch = build(name, World(), dropout=0.3)
    batch = replace(batch, weight=2 * torch.rand(N_ROWS))
    stepper = Stepper(network, method.stages()[0], World())
    whole = gradient(stepper, batch)
    assert distance(gradient(stepper, batch, 4), whole) < 2e-5
    network.eval()
    assert distance(gradient(stepper, batch), whole) > 0.01


def test_pieces_shrink_with_the_memory_and_only_for_a_rowwise_loss(world, monkeypatch):
    method, network, batch = build("masktab", world)
    stage = method.stages()[0]
    assert len(Stepper(network, stage, world).pieces(batch)) == 1
    monkeypatch.setattr(hardware, "spare_bytes", lambda _: 2**20)
    assert 2 < len(Stepper(network, stage, world).pieces(batch)) < N_ROWS
    assert len(Stepper(network, replace(stage, rowwise=False), world).pieces(batch)) == 1


def test_out_of_memory_a_step_starts_again_in_smaller_pieces(world):
    method, network, batch = build("masktab", world)
    stage, twin = method.stages()[0], copy.deepcopy(network)

    def within(most):
        def loss(network, batch, draws):
            if len(batch) > most:
                raise torch.OutOfMemoryError
            return stage.loss(network, batch, draws)

        return Stepper(network, replace(stage, loss=loss), world)

    cramped = within(7)
    figures = cramped.step(batch, seed=1, lr=0)
    torch.testing.assert_close(figures, Stepper(twin, stage, world).step(batch, seed=1, lr=0))
    assert cramped.rows_per_piece == 5
    with pytest.raises(RunError, match="ran out of memory"):
        within(0).step(batch, seed=1, lr=0)


def test_the_optimiser_is_pytorchs_adamw(world):
    torch.manual_seed(0)
    ours = torch.nn.Linear(3, 2).to(world.device)
    theirs = copy.deepcopy(ours)
    optimizer = AdamW(list(ours.parameters()), weight_decay=0.3)
    reference = torch.optim.AdamW(theirs.parameters(), weight_decay=0.3)
    for step, lr in enumerate([0.1, 0.02, 0.3]):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = b.grad = None if (step, a.ndim) == (1, 1) else torch.randn_like(a)
        optimizer.lr.fill_(lr)
        reference.param_groups[0]["lr"] = lr
        optimizer.step()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_attention_without_a_mask_equals_that_with_one(world):
    torch.manual_seed(0)
    qkv = 3 * torch.randn(3, 4, 2, 9, 5, dtype=torch.float64, device=world.device)
    missing = torch.rand(4, 9) < torch.tensor([[0], [0.3], [0.8], [1]])
    missing, qkv = missing.to(world.device), qkv.requires_grad_()
    lean, masked = (
        (out, *torch.autograd.grad(out.sin().sum(), qkv))
        for out in (
            attend_around_gaps(*qkv, missing),
            flash_attention(*qkv, readable_cells(missing)),
        )
    )
    torch.testing.assert_close(lean, masked)
    assert distance([attend_around_gaps(*qkv.bfloat16(), missing)], masked[:1]) < 0.05


@nets
def test_no_step_reads_a_value_as_that_would_wait_for_a_gpu(name):
    world = World(device=torch.device("meta"))  # whose tensors have no values to read
    method, network, batch = build(name, world, dropout=0.1)
    for stage in method.stages():
        assert gradient(Stepper(network, stage, world), batch, 10)[1].is_meta


@nets
def test_the_blocks_compile_whole_and_to_the_same_maths(name, world):
    method, network, batch = build(name, world)
    stepper = Stepper(network, method.stages()[0], world)
    backend = "aot_eager" if world.device.type == "cpu" else "inductor"
    torch.compiler.reset()
    blocks, calls = network.repeated_blocks(), []
    forwards = {b: torch.compile(b.forward, fullgraph=True, backend=backend) for b in blocks}
    blocks[0].register_forward_hook(lambda block, *_: calls.append(block.forward))
    with compiled(forwards):
        loss = sum(stepper.stage.loss(network, batch, draws(world)).terms.values())
        parts = torch.autograd.grad(loss, stepper.optimizer.parameters)
    ours = loss, torch.cat([part.flatten() for part in parts])
    assert set(calls) == {forwards[blocks[0]]} != {blocks[0].forward}
    assert distance(ours, plain_gradient(method, stepper, batch)) < 2e-5


def test_draws_can_be_drawn_again_in_place(world):
    used, fresh = draws(world), Draws(world, seed=4, n_rows=N_ROWS)
    numbers = used.uniform(3), used.normal(2)
    used.draw_again(4)
    torch.testing.assert_close(numbers, (fresh.uniform(3), fresh.normal(2)))


def test_the_adversary_steps_with_frozen_weights(world):
    method, network, batch = build("met", world)
    trainable = []
    network.autoencoder.register_forward_pre_hook(
        lambda module, _: trainable.append({p.requires_grad for p in module.parameters()})
    )
    gradient(Stepper(network, method.stages()[0], world), batch)
    assert trainable == [{True}, {False}, {False}, {True}]


def test_frozen_features_are_computed_once_where_they_fit(world, monkeypatch):
    method, network, _ = build("met", world)
    counts = []
    network.eval().autoencoder.encoder.register_forward_pre_hook(
        lambda _, inputs: counts.append(len(inputs[0]))
    )

    def three_epochs(rows):
        fed = feed.feed(rows, network, method.stages()[1], world)
        counts.clear()
        batches = [
            b.tensors() for seed in (1, 2, None) for b in fed.batches(300, shuffle_seed=seed)
        ]
        return batches, sum(counts) / len(ROWS.arrays["row_id"])

    streamed, n_passes = three_epochs(StreamedRows(lambda: [ROWS.arrays]))
    assert n_passes == 3
    for spare, expected in [(2**30, 1), (2**20, 3), (0, 3)]:  # room for all, the table, nothing
        monkeypatch.setattr(feed, "spare_bytes", lambda _, spare=spare: spare)
        batches, n_passes = three_epochs(ROWS)
        assert n_passes == expected
        torch.testing.assert_close(batches, streamed)


@nets
def test_an_estimate_counts_the_steps_of_the_run(name, world):
    method, _, _ = build(name, world, epochs=2, batch_size=300)
    val = MemoryRows({key: array[:50] for key, array in ROWS.arrays.items()})
    data = TuningData(preprocessor=PREPROCESSOR, train=ROWS, val=val, n_train=1024, n_val=50)
    context = Context(seed=0, world=world)
    estimate = method.estimate(data, context)
    assert estimate.steps == method.fit(data, context)[1].steps
    assert estimate.seconds > estimate.epoch_seconds > 0


def test_a_users_subclass_inherits_no_fast_path():
    class Tuned(find_method("met")):
        def stages(self):
            return [replace(super().stages()[1], trains=("head", "autoencoder.encoder"))]

    (stage,), (_, network, batch) = Tuned.configure({}).stages(), build("met", World())
    assert not stage.rowwise
    fed = next(feed.feed(ROWS, network, stage, World()).batches(N_ROWS))
    gradient(Stepper(network, stage, World()), fed)
    assert network.autoencoder.encoder[0].attention.qkv.weight.grad.any()
    network.__class__ = type("Flat", (type(network),), {"forward": lambda _, b: 0 * b.num[:, :2]})
    assert (network.predict(batch) == 0.5).all()


def test_a_note_sends_back_no_gradient():
    method, network, batch = build("masktab", World(), objective="task")

    def loss(network, batch, _):
        output = network(batch)
        return Losses({"task": output.mean()}, {"steep": (0 * output).sum().sqrt()})

    stepper = Stepper(network, replace(method.stages()[0], loss=loss), World())
    assert gradient(stepper, batch)[1].isfinite().all()


def test_the_benchmark_runs_beside_its_peer():
    pytest.importorskip("rtdl_revisiting_models")
    flags = "--device cpu --widths 8 --batch-size 4 --rounds 1 --seconds 0.01 --work training"
    only = ["--only", "MaskTab", "FT-Transformer"]
    ended = run_process([sys.executable, ROOT / "benchmarks/speed.py", *flags.split(), *only])
    assert "GFLOP/s" in ended.out, ended.err
    assert "x FT-Transformer |" in ended.out
