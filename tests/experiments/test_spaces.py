import pytest

from masklab.errors import ConfigError
from masklab.experiments.spaces import Range, load_space
from masklab.methods import METHODS, find_method


def space(method="masktab", dataset="adult", on_gpu=False, **options):
    return load_space(find_method(method), dataset=dataset, on_gpu=on_gpu, **options)


@pytest.fixture
def from_text(tmp_path):
    def load(text, **options):
        (tmp_path / "space.yaml").write_text(text)
        return space(file=str(tmp_path / "space.yaml"), **options)

    return load


@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_spaces_cover_what_the_papers_study(on_gpu):
    assert {"mask_prob", "mask_ratio", "lr", "d_token"} <= space(on_gpu=on_gpu).dimensions.keys()
    met = space("met", on_gpu=on_gpu)
    assert {"mask_ratio", "epsilon", "adv_steps", "lr", "d_token"} <= met.dimensions.keys()
    assert met.fixed["adv_lr"] == "tied"
    assert not {"epsilon", "adv_steps"} & space("met-r", on_gpu=on_gpu).dimensions.keys()


def test_a_gpu_starts_from_the_papers_model_and_a_cpu_from_a_small_one():
    assert (space(on_gpu=True).start["d_token"], space().start["d_token"]) == (128, 16)
    assert space("met", on_gpu=True).start["n_decoder_blocks"] == 6  # Income's preset


def test_the_papers_grids_ship_and_a_small_grid_is_run_whole():
    grid = space(file="paper")
    assert len({tuple(point.values()) for point in grid.first_points(16)}) == grid.trials == 16
    assert space("met", file="paper").grid_size == 182_250


def test_a_file_is_typed_by_its_settings_and_set_wins(from_text):
    text = """
trials: 7
space:
  lr: {low: 1e-4, high: 1e-2, log: true}
  n_blocks: {low: 1, high: 3}
  epochs: [1, 2]
  dropout: 0
datasets: {adult: {trials: 2, space: {weight_decay: 1e-3}}, toy: {trials: 9}}
"""
    found = from_text(text, settings={"masktab.epochs": "5"})
    assert (found.trials, found.fixed) == (2, {"epochs": 5, "dropout": 0.0, "weight_decay": 0.001})
    assert found.dimensions == {
        "lr": Range(low=1e-4, high=1e-2, log=True),
        "n_blocks": Range(low=1, high=3, integer=True),
    }
    assert found.start == {"lr": 1e-4, "n_blocks": 2}  # the default where it is inside


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("space: {lr: [1, 2", "line 1 is not valid YAML"),
        ("space:\n  lr: 0.1\n  lr: 0.2", "line 3 .* 'lr' appears twice"),
        ("- lr", "key: value"),
        ("lr: [0.1]", "Settings go under 'space:'"),
        ("space: {mask_rate: [0.1]}", "Did you mean 'mask_ratio'"),
        ("space: {mask_prob: [0.5, 1.5]}", "mask_prob cannot be 1.5"),
        ("space: {lr: {low: 0.1, high: 0.01}}", "no valid range"),
        ("space: {dropout: {low: 0, high: 0.1, log: true}}", "no valid range"),
        ("space: {lr: {min: 0.1, max: 0.2}}", "no valid range"),
        ("space: {lr: []}", "empty list"),
        ("space: {lr: [[0.1]]}", "itself a list"),
        ("space: {n_heads: 7}", "must divide"),
        ("trials: many", "whole number"),
        ("extends: masktub", "Did you mean 'masktab'"),
        ("space: !!python/object/apply:print [1]", "not valid YAML"),
    ],
)
def test_a_broken_space_is_refused_with_its_cause(from_text, text, message):
    with pytest.raises(ConfigError, match=message):
        from_text(text)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_every_net_gets_few_trials_and_large_batches_on_criteo(on_gpu):
    for method in filter(lambda method: method.distributed, map(find_method, METHODS)):
        space = load_space(method, dataset="criteo", on_gpu=on_gpu)
        assert (space.trials, space.fixed["batch_size"] >= 1024) == (8, True), method.name
