"""A model as one ONNX graph, from numbers in their own units and categories as text.

Its inputs are `numbers` (rows, numeric columns), where NaN is a gap, and `categories` (rows,
categorical columns), where "" is. Its output is `probabilities` (rows, classes) or `prediction`.
"""

import json

import numpy as np
import pyarrow as pa

from masklab.data.schema import ROW_ID, Schema
from masklab.errors import ConfigError, RunError, first_line
from masklab.methods.neural import NeuralModel
from masklab.runs.blend import Blend
from masklab.runs.bundle import Bundle
from masklab.stats.blending import LEAST_PROBABILITY

try:
    import onnx
    import onnxruntime
except ModuleNotFoundError as error:
    raise ConfigError(
        f"--onnx needs {error.name}. In masklab's folder, run: pip install '.[onnx]'"
    ) from error

from masklab.shipping.onnx.graph import CATEGORIES, DOUBLE, NUMBERS, Graph
from masklab.shipping.onnx.nets import add_net
from masklab.shipping.onnx.trees import add_trees

TOLERANCE = 1e-4  # of a probability, or of a value in the target's standard deviations
CHECKED_ROWS = 1000


def to_onnx(model: Blend, rows: pa.Table) -> tuple[bytes, float]:
    """The file, and the most that it strays from the model on `rows` and on awkward ones."""
    schema, graph = model.schema, Graph()
    output = graph.op("Sum", *(_member(graph, model, index) for index in range(len(model.members))))
    if calibration := model.spec.config.get("calibration"):
        logs = graph.op("Log", graph.op("Max", output, np.float64(LEAST_PROBABILITY)))
        logits = graph.op(
            "Add", graph.op("Mul", logs, np.float64(calibration[0])), np.array(calibration[1:])
        )
        output = graph.op("Softmax", logits, axis=1)
    if not schema.classes:
        output = graph.op("Squeeze", output, np.array([1]))
        output = graph.op("Exp", output) if schema.log_target else output
    names = {"numbers": schema.numeric, "categories": schema.categorical, "classes": schema.classes}
    proto = graph.finish(schema, output)
    onnx.helper.set_model_props(proto, {key: json.dumps(x) for key, x in names.items()})
    try:
        content = proto.SerializeToString()
    except Exception as error:  # protobuf's own kinds
        raise ConfigError("This model is over ONNX's 2 GB limit. Leave out --onnx.") from error
    return content, check_parity(model, content, _awkward(schema, rows[:CHECKED_ROWS]))


def _member(graph: Graph, model: Blend, index: int) -> str:
    """Its weighted part of the output (rows, outputs), in the units in which it is scored."""
    bundle: Bundle = model.members[index]
    fitted, add = (
        bundle.preprocessor.fitted,
        add_net if isinstance(bundle.model, NeuralModel) else add_trees,
    )
    output = graph.op("Cast", add(graph, bundle, graph.codes(bundle.preprocessor)), to=DOUBLE)
    output = graph.op(
        "Add",
        graph.op("Mul", output, np.float64(fitted.target_scale)),
        np.float64(fitted.target_mean),
    )
    weights = list(model.spec.config.get("weights", {"": 1.0}).values())
    return graph.op("Mul", output, np.float64(weights[index]))


def _awkward(schema: Schema, rows: pa.Table) -> pa.Table:
    """The rows, and again with a third of their cells as gaps, and as values never seen."""
    random, columns = np.random.default_rng(0), {}
    for name in schema.features:
        kind, odd = (pa.float64(), 1e12) if name in schema.numeric else (pa.large_string(), "\x7f?")
        cells = rows[name].cast(kind).to_pylist()
        changed = [new if random.random() < 1 / 3 else old for new in (None, odd) for old in cells]
        columns[name] = pa.array([*cells, *changed, None], kind)
    return pa.table(columns | {ROW_ID: np.arange(3 * len(rows) + 1)})


def inputs_of(schema: Schema, rows: pa.Table) -> dict[str, np.ndarray]:
    """`rows` are typed as shards are."""
    numbers = [rows[name].to_numpy() for name in schema.numeric]
    words = [rows[name].fill_null("").to_numpy() for name in schema.categorical]
    return {name: np.stack(x, axis=1) for name, x in ((NUMBERS, numbers), (CATEGORIES, words)) if x}


def check_parity(model: Blend, content: bytes, rows: pa.Table) -> float:
    schema, options = model.schema, onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    size = max(1, 20_000 // len(schema.features))
    pieces = [rows[:1], *(rows[start : start + size] for start in range(1, len(rows), size))]
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        theirs = np.concatenate([session.run(None, inputs_of(schema, own))[0] for own in pieces])
    except Exception as error:  # the runtime's own kinds
        raise RunError(
            f"ONNX Runtime cannot run this model: {first_line(error)}. Leave out --onnx."
        ) from error
    strays = np.abs((np.log(theirs) if schema.log_target else theirs) - model.predict(rows))
    stray = float(strays.max()) / model.members[0].preprocessor.fitted.target_scale
    if not stray <= TOLERANCE:
        raise RunError(
            f"ONNX Runtime's predictions differ from the model's by up to {stray:.2g}, and the "
            f"limit is {TOLERANCE:g}. Nothing is exported. Leave out --onnx."
        )
    return stray
