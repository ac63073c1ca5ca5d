"""Predicting the test rows, which happens only after a sweep has made its choice."""

import numpy as np
import pyarrow as pa

from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import target_values
from masklab.data.schema import ROW_ID
from masklab.errors import RunError
from masklab.runs.bundle import Bundle
from masklab.runs.spec import RunRecord, model_folder
from masklab.training.context import Predictions


def score_test_rows(
    dataset: PreparedDataset, record: RunRecord, device: str, threads: int
) -> dict[str, float]:
    """Predict with the saved model, as a user would, keep the predictions, then open the labels."""
    bundle = Bundle.load(model_folder(dataset.store, record), device=device, threads=threads)
    pieces = [bundle.predict(shard) for shard in dataset.shards("test")]
    row_id = np.concatenate([piece.row_id for piece in pieces])
    sealed = pa.concat_tables(dataset.shards("sealed"))
    label_ids = sealed[ROW_ID].to_numpy()
    by_id = np.argsort(label_ids)
    labels = by_id[np.searchsorted(label_ids, row_id, sorter=by_id)]
    weights = [piece.weight for piece in pieces if piece.weight is not None]
    predictions = Predictions(
        row_id=row_id,
        values=np.concatenate([piece.values for piece in pieces]),
        y=target_values(dataset.schema, sealed)[labels],
        weight=np.concatenate(weights) if weights else None,
    )
    if not np.isfinite(predictions.values).all():
        raise RunError("The model's test predictions are not finite. Choose another scaling.")
    (dataset.store / "scores" / f"{record.key}.parquet").write_table(
        predictions.to_arrow(dataset.schema)
    )
    return predictions.score(dataset.schema)
