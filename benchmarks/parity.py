"""Every method's exported model against its sweep's own test predictions, by three routes.

Usage: python benchmarks/parity.py [--methods A,B]

The models are barely trained, on 3,000 rows of Adult. Each figure is the largest difference in a
probability: in a fresh process without Ray, through Ray Data, and through ONNX Runtime.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa

from masklab.cluster.site import open_site
from masklab.data.catalog import open_dataset
from masklab.data.schema import TableOptions
from masklab.data.sources.adult import read_adult
from masklab.data.sources.files import open_rows
from masklab.data.sources.pieces import Spool
from masklab.errors import MaskLabError
from masklab.experiments.heldout import HeldOut
from masklab.methods import ENSEMBLE, METHODS
from masklab.shipping.batch import Remote
from masklab.shipping.export import choose_sweep, export_sweep
from masklab.shipping.folders import pack
from masklab.shipping.tasks import Predict
from masklab.storage import Location

WITHOUT_RAY = """
import sys; sys.modules["ray"] = None
import masklab, pandas
for folder in sys.argv[2:]:
    masklab.load(folder).predict(pandas.read_csv(sys.argv[1])).to_parquet(f"{folder}.parquet")
"""


def through_onnx(folder: Path, rows: pd.DataFrame) -> np.ndarray:
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    numbers = rows[names["numbers"]].to_numpy(np.float64)
    categories = rows[names["categories"]].fillna("").to_numpy(object)
    return np.asarray(session.run(None, {"numbers": numbers, "categories": categories})[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", default=",".join([*METHODS, ENSEMBLE]))
    methods = parser.parse_args().methods.split(",")
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), read_adult()[0]
        rows, store = table.rows[:3000].to_pandas(), Location(f"{name}/store")
        rows.to_csv(folder / "rows.csv", index=False)
        rows.sample(frac=1, axis=1, random_state=0).to_csv(
            file := folder / "later.csv", index=False
        )
        words = ["compare", f"{name}/rows.csv", "--target", table.schema.target, "--trials=1"]
        words += ["--seeds=1", "--minutes=99", "--set=max_steps=60", "--set=rounds=60"]
        words += ["--methods", ",".join(methods), "--store", store.uri]
        subprocess.run([sys.executable, "-m", "masklab", *words], check=True, capture_output=True)
        dataset = open_dataset(store, "rows")
        test, in_onnx = HeldOut(dataset, "test"), {}
        for method in methods:
            sweep, out = choose_sweep(dataset, method), Location(f"{name}/{method}")
            try:
                export_sweep(dataset, sweep, out, onnx=True)
                in_onnx[method] = through_onnx(folder / method, rows)
            except MaskLabError as error:
                print(f"{method}: {error}", flush=True)
                export_sweep(dataset, sweep, out)
        models = [str(folder / method) for method in methods]
        subprocess.run([sys.executable, "-c", WITHOUT_RAY, str(file), *models], check=True)
        print("| Method | Without Ray | Ray Data | ONNX Runtime |\n|---|--:|--:|--:|")
        with open_site(trains=False) as site:
            for method, model in zip(methods, models, strict=True):
                remote = Remote(Predict(), pack(Location(model)), TableOptions(), "cpu")
                pieces = list(open_rows(str(file), TableOptions()).pieces(Spool()))
                streamed = site.pool.stream(remote, pieces, n_workers=1, gpus=0)
                found = [
                    pd.read_parquet(f"{model}.parquet").iloc[:, 1:].to_numpy(),
                    pa.concat_tables(own for own, _ in streamed).to_pandas().iloc[:, 1:].to_numpy(),
                    in_onnx.get(method),
                ]
                stored = test.predictions(choose_sweep(dataset, method).done[0].record)
                cells = [
                    "-" if x is None else f"{np.abs(x[test.row_id] - stored).max():.0e}"
                    for x in found
                ]
                print(f"| `{method}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
