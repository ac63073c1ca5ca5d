"""The compiled blocks against the same blocks in PyTorch, in double precision."""

import copy
import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from masklab.nn import kernels
from masklab.nn.blocks import PostNormBlock, SwiGLUBlock, run_blocks
from masklab.nn.kernels import stack
from masklab.nn.kernels.build import build, built

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


@pytest.fixture(autouse=True)
def one_thread():
    """With more, a build without OpenMP stands aside."""
    torch.set_num_threads(1)


def factors(noise, layer, shape):
    out = torch.empty(shape)
    sizes = map(ctypes.c_long, (layer, *shape))
    built().library.dropout_factors(ctypes.byref(noise), *sizes, ctypes.c_void_p(out.data_ptr()))
    return out


def noise(rate, **place):
    with kernels.in_use(**{"seed": 5} | place):
        return kernels.next_noise(rate)


def make_blocks(is_swiglu, n_heads, d_head, d_hidden, dropout):
    sizes = {"n_heads": n_heads, "d_hidden": d_hidden, "dropout": dropout}
    blocks = torch.nn.ModuleList(
        SwiGLUBlock(d_token=n_heads * d_head, **sizes)
        if is_swiglu
        else PostNormBlock(d_token=d_head + 3, d_head=d_head, **sizes)
        for _ in range(2)
    )
    for weight in blocks.parameters():  # a norm starts as the identity, which would hide a mix-up
        weight.data += 0.1 * torch.randn_like(weight)
    return blocks


def repeat_dropout(blocks, rate):
    for index, block in enumerate(blocks):
        layers = iter([2 * index, 2 * index + 1])
        block.dropout.forward = lambda x, layers=layers: (
            x * factors(noise(rate), next(layers), x.shape)
        )


def compare(is_swiglu, n_rows, n_cells, n_heads, d_head, d_hidden, dropout, threads):
    torch.manual_seed(0)
    blocks = make_blocks(is_swiglu, n_heads, d_head, d_hidden, dropout)
    tokens, d_out = torch.randn(2, n_rows, n_cells, blocks[0].attention.qkv.in_features)
    missing = torch.rand(n_rows, n_cells) < torch.linspace(1, 0, n_rows)[:, None]  # all, to none
    masks = (missing, [1]) if is_swiglu else ()

    def results(blocks, tokens):
        out = run_blocks(blocks, tokens.requires_grad_(), *masks)
        return out, *torch.autograd.grad(out, [tokens, *blocks.parameters()], d_out.to(out))

    exact = copy.deepcopy(blocks).double()
    repeat_dropout(exact, dropout)
    try:
        torch.set_num_threads(threads if built().threaded else 1)
        torch._C._set_deterministic_algorithms(True)  # new memory is NaN, so a stray read shows
        with kernels.in_use(seed=5):
            ours = results(blocks, tokens)
        with kernels.in_use(seed=5), torch.no_grad():
            assert torch.equal(run_blocks(blocks, tokens, *masks), ours[0])
        with kernels.in_use(seed=5):
            out = run_blocks(blocks.requires_grad_(False), tokens, *masks)
            assert torch.equal(torch.autograd.grad(out, tokens, d_out)[0], ours[1])
    finally:
        torch._C._set_deterministic_algorithms(False)
    assert "WithGradient" in ours[0].grad_fn.name()
    for got, wanted in zip(ours, results(exact, tokens.double()), strict=True):
        scale = max(1, wanted.abs().max().item())
        torch.testing.assert_close(got.double(), wanted, rtol=0, atol=3e-5 * scale)


@given(
    is_swiglu=st.booleans(),
    n_rows=st.integers(1, 9),
    n_cells=st.integers(1, 40),
    n_heads=st.integers(1, 3),
    d_head=st.integers(3, 35),
    d_hidden=st.integers(1, 70),
    dropout=st.sampled_from([0.0, 0.3]),
    threads=st.integers(1, 3),
)
@example(True, 3, 211, 8, 16, 256, 0.15, 2)  # several tiles, chunks of keys and parts of a product
@example(False, 3, 99, 3, 100, 64, 0.1, 2)
def test_outputs_and_gradients_match_pytorch(
    is_swiglu, n_rows, n_cells, n_heads, d_head, d_hidden, dropout, threads
):
    compare(is_swiglu, n_rows, n_cells, n_heads, d_head, d_hidden, dropout, threads)


@pytest.mark.parametrize("lanes", [4, 16])
def test_so_do_those_for_the_vectors_of_other_processors(lanes, monkeypatch):
    other = build(["cc", f"-DLANES={lanes}"])
    assert other.library.lanes() == lanes
    monkeypatch.setattr(stack, "built", lambda: other)
    compare(True, 3, 115, 2, 21, 37, 0.2, 1)
    compare(False, 5, 7, 2, 40, 19, 0.2, 1)


def test_huge_scores_stay_finite_and_a_nan_is_not_swallowed():
    torch.manual_seed(0)
    blocks, tokens = make_blocks(True, 2, 8, 16, 0), torch.randn(2, 20, 16, requires_grad=True)
    blocks[1].attention.qkv.weight.data *= 1e5
    with kernels.in_use():
        out = run_blocks(blocks, tokens, torch.rand(2, 20) < 0.5, [1])
        assert torch.autograd.grad(out.sum(), tokens)[0].isfinite().all()
        tokens.data[0, 3, 1] = torch.nan
        assert run_blocks(blocks, tokens).isnan().any(dim=(1, 2)).tolist() == [True, False]


def test_dropout_has_its_rate_and_no_pattern():
    shape = (64, 50, 100)
    kept = factors(noise(0.15), 0, shape)
    assert kept.unique().tolist() == pytest.approx([0, 1 / 0.85])
    dropped = (kept == 0).float()
    assert dropped.mean() == pytest.approx(0.15, abs=0.003)
    others = [dropped.roll(shift, dim) for dim in range(3) for shift in (1, 2, 8)]
    others += [factors(noise(0.15), 1, shape) == 0, factors(noise(0.15, seed=6), 0, shape) == 0]
    for other in others:
        assert abs(torch.stack([dropped, other]).flatten(1).corrcoef()[0, 1]) < 0.008
    with kernels.in_use():
        assert kernels.next_noise(0.15).seed != kernels.next_noise(0.15).seed


def test_a_row_has_the_same_dropout_on_any_worker():
    whole = factors(noise(0.5), 0, (8, 3, 20))
    assert torch.equal(factors(noise(0.5, first_row=3, row_step=2), 0, (3, 3, 20)), whole[3::2])


def test_outside_a_fit_the_blocks_are_ordinary_pytorch():
    out = run_blocks(make_blocks(False, 1, 4, 4, 0), torch.randn(1, 2, 7))
    assert "LayerNorm" in out.grad_fn.name()


def test_unlike_blocks_and_tokens_of_another_width_are_left_to_pytorch():
    blocks = make_blocks(False, 1, 4, 4, 0)
    with kernels.in_use():
        for other in (make_blocks(False, 1, 4, 9, 0)[0], torch.nn.LayerNorm(7)):
            assert "LayerNorm" in run_blocks([*blocks, other], torch.randn(1, 2, 7)).grad_fn.name()
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            run_blocks(blocks, torch.randn(1, 2, 8))


@pytest.mark.parametrize(
    "change",
    [
        lambda b: b._modules.update(widen=torch.nn.Linear(8, 4), narrow=torch.nn.Linear(2, 8)),
        lambda b: setattr(b, "hidden_norm", torch.nn.RMSNorm(8)),
        lambda b: setattr(b.narrow, "bias", None),
        lambda b: b.attention.register_forward_hook(lambda _, __, out: 2 * out),
    ],
)
def test_so_is_a_block_that_was_changed(change):
    blocks, tokens = make_blocks(True, 2, 4, 16, 0), torch.randn(3, 5, 8)
    change(blocks[1])
    with kernels.in_use():
        out = run_blocks(blocks, tokens)
    assert torch.equal(out, blocks[1](blocks[0](tokens)))


def test_a_compiler_that_is_absent_or_fails_leaves_a_reason():
    assert build(["no-such-compiler"]).fault == "there is no C compiler named no-such-compiler"
    broken = build(["cc", "-DLANES=oops"])
    assert broken.library is None
    assert broken.fault.startswith("cc failed: ")


def test_trials_may_build_at_once_and_a_damaged_build_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "first"))
    quick = ["sh", "-c", 'exec cc "$@" -O0', "cc"]
    with ThreadPoolExecutor() as pool:
        assert all(made.library for made in pool.map(build, [quick] * 2))
    (made,) = (tmp_path / "first" / "masklab").iterdir()
    damaged = tmp_path / "second" / "masklab" / made.name
    damaged.parent.mkdir(parents=True)
    damaged.write_text("not a library")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second"))
    assert build(quick).library
    assert damaged.stat().st_size > 1000
    monkeypatch.setenv("XDG_CACHE_HOME", str(damaged))  # no folder can be made there
    assert build(quick).library
