"""What only a GPU does. These need neither Ray nor a network."""

import copy

import pytest
import torch
from contenders import synthetic_table
from torch.nn.attention import SDPBackend, sdpa_kernel

from masklab.data.rows import MemoryRows
from masklab.experiments.scoring import score_test_rows
from masklab.methods import METHODS, find_method
from masklab.runs.fit import fit
from masklab.training import gpu
from masklab.training.gpu import GpuStepper, refusing_to_wait
from masklab.training.step import Stepper
from masklab.training.world import Draws, World
from support import SMALL, signal_frame, small_job, store_frame

pytestmark = pytest.mark.gpu
GPU = World(device=torch.device("cuda"))
nets = pytest.mark.parametrize("name", ["masktab", "met"])


def build(name, **settings):
    preprocessor, rows = synthetic_table(40)
    method = find_method(name).configure({"d_token": 32} | settings)
    torch.manual_seed(0)
    return method.build(preprocessor).to(GPU.device), method.stages()[0], rows


def losses(stepper, rows, n_epochs):
    """Each epoch ends in a short batch, and the rate changes with every step."""
    batches = [b for seed in range(n_epochs) for b in rows.batches(100, shuffle_seed=seed)]
    steps = (
        stepper.step(batch.to(GPU.device), seed=step, lr=1e-3 / (1 + step))
        for step, batch in enumerate(batches)
    )
    return torch.stack([figures[: len(stepper.terms)] for figures in steps])


@nets
def test_a_replayed_graph_trains_as_eager_steps_do(name):
    network, stage, rows = build(name, dropout=0, precision="fp32")
    eager = Stepper(copy.deepcopy(network), stage, GPU)
    replayed = GpuStepper(network, stage, GPU, lambda _: 0)
    torch.testing.assert_close(
        losses(replayed, rows, 2), losses(eager, rows, 2), atol=1e-3, rtol=1e-3
    )
    assert replayed.choices()["cuda_graph"]
    assert not replayed.choices()["compiled"]


@nets
def test_so_does_a_long_stage_which_tries_compiling(name, monkeypatch):
    network, stage, rows = build(name, dropout=0, precision="fp32")
    eager, captures = Stepper(copy.deepcopy(network), stage, GPU), []
    long = GpuStepper(network, stage, GPU, lambda _: gpu.SECONDS_WORTH_COMPILING)
    capture = long._capture
    monkeypatch.setattr(
        long, "_capture", lambda b: (captures.append(bool(long.forwards)), capture(b))
    )
    torch.testing.assert_close(losses(long, rows, 3), losses(eager, rows, 3), atol=1e-3, rtol=1e-3)
    assert captures[:2] == [False, True]
    assert long.graph


def test_each_replay_draws_new_dropout():
    network, stage, rows = build("masktab", dropout=0.5, mask_prob=0)
    stepper, batch = GpuStepper(network, stage, GPU, lambda _: 0), next(rows.batches(64))
    totals = [stepper.step(batch.to(GPU.device), seed=0, lr=0).sum().item() for _ in range(4)]
    assert stepper.graph
    assert totals[2] != totals[3]


@nets
def test_a_step_uses_flash_attention_alone_and_never_waits(name):
    network, stage, rows = build(name)
    stepper, batch = Stepper(network, stage, GPU), next(rows.batches(64))
    if not stepper.bf16:
        pytest.skip("this GPU has no bfloat16")
    stepper.step(batch.to(GPU.device), seed=0, lr=1e-3)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), refusing_to_wait():
        figures = stepper.update(batch.to(GPU.device), Draws(GPU, seed=1, n_rows=64))
    assert figures.isfinite().all()


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("name", [name for name in METHODS if "batch_size" in SMALL[name]])
def test_a_net_trains_on_a_gpu_and_predicts_alike_on_a_cpu(store, tmp_path, name, task):
    dataset = store_frame(store, signal_frame(task), tmp_path)
    job = small_job(dataset, name)
    rows = (MemoryRows(job.encoded.read(part)) for part in ("train", "val"))
    record = fit(job, *rows, world=GPU, report=lambda _: None)
    on_gpu, on_cpu = (score_test_rows(dataset, record, device, 1) for device in ("cuda", "cpu"))
    assert on_gpu["auc"] > 0.95 if task == "binary" else on_gpu["rmse"] < 4.5
    metric = dataset.schema.metric
    assert on_gpu[metric] == pytest.approx(on_cpu[metric], abs=2e-3)
    for stage in find_method(name).configure(SMALL[name]).stages():
        assert record.diagnostics[f"{stage.name}_cuda_graph"] == stage.rowwise
