"""Every method's exported model gives its sweep's own test predictions, wherever it runs."""

import json
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from masklab import load
from masklab.errors import RunError
from masklab.experiments.ensemble import Ensembler, ensemble_config
from masklab.experiments.heldout import HeldOut
from masklab.methods import METHODS
from masklab.shipping.export import export_sweep
from masklab.shipping.onnx import check_parity
from masklab.storage import Location
from support import run_process, signal_frame, store_frame, sweep_small

TREES = ("xgboost", "lightgbm", "catboost", "random-forest")
SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["ray", "optuna", "transformers", "huggingface_hub"]))
import pandas as pd, masklab
for folder in sys.argv[2:]:
    masklab.load(folder).predict(pd.read_csv(sys.argv[1])).to_parquet(f"{folder}.parquet")
"""


def expected(dataset, result):
    rows = HeldOut(dataset, "test")
    return rows.row_id, rows.predictions(result.finals[0].record)


def test_a_fresh_process_without_ray_or_the_store_matches_for_every_method(store, tmp_path):
    frame = signal_frame("multiclass", 300)
    dataset = store_frame(store, frame, tmp_path)
    results = {}
    for method in METHODS:
        results[method] = sweep_small(
            dataset, method, **{"epochs" if method not in TREES else "rounds": 2}
        )
    results["ensemble"] = Ensembler(config=ensemble_config({"calibrate": True}), seeds=1).sweep(
        dataset
    )
    wanted = {method: expected(dataset, result) for method, result in results.items()}
    for method, result in results.items():
        export_sweep(dataset, result, Location(str(tmp_path / method)))
    store.remove_folder()
    frame.iloc[:, ::-1].assign(extra="x").to_csv(file := tmp_path / "later.csv", index=False)
    ended = run_process([sys.executable, "-c", SCRIPT, file, *(tmp_path / m for m in results)])
    assert ended.status == 0, ended.err
    for method, (rows, values) in wanted.items():
        found = pd.read_parquet(tmp_path / f"{method}.parquet")
        assert list(found) == ["prediction", "p_low", "p_mid", "p_top"]
        np.testing.assert_allclose(found.iloc[rows, 1:], values, atol=1e-5, rtol=0, err_msg=method)


def run_onnx(folder, frame):
    """As someone would who has only the file."""
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    inputs = {
        "numbers": frame[names["numbers"]].to_numpy(np.float64),
        "categories": frame[names["categories"]].fillna("").to_numpy(object),
    }
    return session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[0]


@pytest.mark.parametrize(
    ("method", "task"),
    [
        *((method, task) for method in TREES for task in ("binary", "multiclass", "regression")),
        *(("masktab", "binary"), ("met", "regression"), ("resnet", "multiclass")),
        ("masktab-plus", "multiclass"),
        ("ft-transformer", "binary"),  # its library counts rows with len()
    ],
)
def test_onnx_runtime_matches_from_raw_values(store, tmp_path, method, task):
    frame = signal_frame(task, 400).assign(town=[f"t{n * n % 23}" for n in range(400)])
    if method == "catboost":
        frame = frame[["amount", "noise", "gappy", "y"]]
    dataset = store_frame(store, frame, tmp_path, log_target=task == "regression")
    result = sweep_small(dataset, method, **{"rounds": 12} if method in TREES else {"epochs": 2})
    export_sweep(dataset, result, Location(str(tmp_path / "model")), onnx=True)
    rows, values = expected(dataset, result)
    found = run_onnx(tmp_path / "model", frame)[rows]
    np.testing.assert_allclose(np.log(found) if task == "regression" else found, values, atol=1e-5)
    assert b"site-packages" not in (tmp_path / "model/model.onnx").read_bytes()


def test_an_ensemble_is_one_graph_and_a_wrong_graph_or_a_refused_model_exports_nothing(
    store, masklab, tmp_path
):
    dataset = store_frame(store, signal_frame("multiclass"), tmp_path)
    for method in ("xgboost", "random-forest", "catboost"):
        sweep_small(dataset, method, rounds=3)
    masklab(
        "sweep",
        "ensemble",
        "signal",
        "--set",
        "members=xgboost,random-forest",
        "--set",
        "calibrate=true",
    )
    card = masklab(
        "export", "ensemble", "signal", "--out", tmp_path / "blend", "--onnx", "--json"
    ).json
    assert (len(card["settings"]["weights"]), card["onnx_difference"] < 1e-5) == (2, True)

    ended = masklab("export", "catboost", "signal", "--out", tmp_path / "blend", "--onnx")
    assert (ended.status, "statistics of categories" in ended.err) == (2, True)
    assert json.loads((tmp_path / "blend/card.json").read_text())["method"] == "ensemble"

    masklab("export", "xgboost", "signal", "--out", tmp_path / "other")
    content = (tmp_path / "blend/model.onnx").read_bytes()
    with pytest.raises(RunError, match="differ from the model's"):
        check_parity(load(tmp_path / "other").model, content, next(dataset.shards("val")))
