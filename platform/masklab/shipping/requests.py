"""What the server makes of a request's body. It knows nothing of Ray."""

import json
import math

import numpy as np
import pyarrow as pa

from masklab.data.sources.records import column_of
from masklab.errors import DataError
from masklab.shipping.batch import ABSENT_FLAG
from masklab.shipping.predictor import Predictor
from masklab.shipping.tasks import FEWEST_TO_COUNT, prediction_columns, with_id

MOST_ROWS = 10_000
_FORM = 'Send a list of rows, such as [{"age": 30, "job": null}].'


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Question:
    """One request's rows. They are parsed alone, so that no request can spoil another."""

    def __init__(self, predictor: Predictor, body: bytes, *, absent_as_gaps: bool) -> None:
        self._predictor, parser, records = predictor, predictor.parser, _records(body)
        self._warnings: list[str] = []
        try:
            spellings = {}
            for number, record in enumerate(records, start=1):
                if (names := tuple(record)) not in spellings:
                    spellings[names] = parser.find(names)
                    self._warnings += parser.check_columns(
                        names,
                        f"Row {number}",
                        absent_as_gaps=absent_as_gaps,
                        flag=f"serve {ABSENT_FLAG}",
                    )
            own = [(record, spellings[tuple(record)]) for record in records]
            wanted = dict.fromkeys(name for found in spellings.values() for name in found)
            cells = {
                n: [row[found[n]] if n in found else None for row, found in own] for n in wanted
            }
            self._raw = pa.table(
                {name: column_of(values, parser.notation.decimal) for name, values in cells.items()}
            )
            self.rows = parser.parse(self._raw)
            with_id(predictor, self._raw, {})
        except DataError as error:
            raise Refusal(422, str(error)) from error
        except (UnicodeError, pa.ArrowException) as error:
            raise Refusal(422, f"A value cannot be read as text or as a number. {_FORM}") from error

    def answer(self, values: np.ndarray) -> dict[str, list]:
        predictor, warnings = self._predictor, list(dict.fromkeys(self._warnings))
        warnings += predictor.parser.near_misses(self.rows)
        if predictor.card and len(self.rows) >= FEWEST_TO_COUNT:
            warnings += predictor.card.usual.drift_warnings(predictor.card.usual.count(self.rows))
        table = with_id(predictor, self._raw, prediction_columns(predictor.schema, values))
        return {"predictions": table.to_pylist(), "warnings": warnings}


def _records(body: bytes) -> list[dict]:
    try:
        # NaN is no JSON, but Python's clients send it for a gap.
        sent = json.loads(body, parse_constant=lambda _: None, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The body is not JSON: {str(error)[:100]}. {_FORM}") from error
    if isinstance(sent, dict):
        sent = sent["rows"] if isinstance(sent.get("rows"), list) else [sent]
    if not (isinstance(sent, list) and sent and all(isinstance(row, dict) for row in sent)):
        raise Refusal(422, f"The body holds no rows. {_FORM}")
    if len(sent) > MOST_ROWS:
        raise Refusal(413, f"{len(sent):,} rows are over the limit of {MOST_ROWS:,}. Send fewer.")
    return sent


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None
