"""Building an ONNX graph a node at a time, and the preprocessing that all models share."""

import itertools
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from masklab.data.preprocessing import GAP, RARE, Preprocessor
from masklab.data.schema import Schema

OPSET, ML, ML_OPSET, IR_VERSION = 18, "ai.onnx.ml", 3, 9  # old enough for most runtimes
NUMBERS, CATEGORIES = "numbers", "categories"
FLOAT, DOUBLE, INT64 = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64
_FLOAT32_MAX = np.float64(np.finfo(np.float32).max)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers = itertools.count()

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def op(self, kind: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        """Each input is the name of a value, or a constant. Returns the output's name."""
        names = [x if isinstance(x, str) else self.name() for x in inputs]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        self.nodes.append(
            helper.make_node(kind, names, [out := self.name()], domain=domain, **attributes)
        )
        return out

    def include(self, other: onnx.GraphProto, inputs: dict[str, str]) -> str:
        """Another graph with one output, fed by values of this one."""
        prefix = f"{self.name()}/"
        other = onnx.compose.add_prefix_graph(other, prefix)
        for own in (each.name for each in other.input):
            self.nodes.append(
                helper.make_node("Identity", [inputs[own.removeprefix(prefix)]], [own])
            )
        self.nodes += other.node
        self.constants += other.initializer
        return str(other.output[0].name)

    def codes(self, preprocessor: Preprocessor) -> list[str]:
        """Each categorical column's (rows, 1), as preprocessing gives them."""
        return [
            self.op(
                "LabelEncoder",
                self.op("Gather", CATEGORIES, np.array([index]), axis=1),
                domain=ML,
                keys_strings=["", *words],
                values_int64s=[GAP, *range(1, len(words) + 1)],
                default_int64=RARE,
            )
            for index, words in enumerate(preprocessor.fitted.vocabularies)
        ]

    def scaled_numbers(self, preprocessor: Preprocessor) -> str:
        """Floats (rows, numeric columns), with NaN for a gap."""
        is_finite = self.op("Less", self.op("Abs", NUMBERS), np.float64(np.inf))
        x = self.op("Where", is_finite, NUMBERS, np.float64(0))
        if preprocessor.fitted.encoding.scaling != "none":
            n_numeric = len(preprocessor.schema.numeric)
            x = self._interpolated(x, [preprocessor.arrays[f"knots/{i}"] for i in range(n_numeric)])
        x = self.op(
            "Cast", self.op("Min", self.op("Max", x, -_FLOAT32_MAX), _FLOAT32_MAX), to=FLOAT
        )
        return self.op("Where", is_finite, x, np.float32(np.nan))

    def _interpolated(self, x: str, knots: list[np.ndarray]) -> str:
        """`np.interp` for every column at once, by a binary search."""
        n_halvings = max(own.shape[1] for own in knots).bit_length()
        size = 2**n_halvings
        xs, ys = np.stack([np.pad(k, [(0, 0), (0, size - k.shape[1])], "edge") for k in knots], 1)
        runs = np.diff(xs, append=xs[:, -1:])
        slopes = np.diff(ys, append=ys[:, -1:]) / np.where(runs > 0, runs, 1)
        x = self.op("Min", self.op("Max", x, xs[:, 0]), xs[:, -1])
        all_xs = self.op("Identity", xs.ravel())
        at: Any = size * np.arange(len(knots))
        for halving in reversed(range(n_halvings)):
            further = self.op("Add", at, np.int64(2**halving))
            at = self.op(
                "Where", self.op("Less", x, self.op("Gather", all_xs, further)), at, further
            )
        past = self.op("Sub", x, self.op("Gather", all_xs, at))
        rise = self.op("Mul", past, self.op("Gather", slopes.ravel(), at))
        return self.op("Add", self.op("Gather", ys.ravel(), at), rise)

    def finish(self, schema: Schema, output: str) -> onnx.ModelProto:
        kinds = (
            (NUMBERS, DOUBLE, schema.numeric),
            (CATEGORIES, TensorProto.STRING, schema.categorical),
        )
        inputs = [
            helper.make_tensor_value_info(name, kind, ["rows", len(own)])
            for name, kind, own in kinds
            if own
        ]
        name, shape = (
            ("probabilities", [len(schema.classes)]) if schema.classes else ("prediction", [])
        )
        graph = helper.make_graph(
            [*self.nodes, helper.make_node("Identity", [output], [name])],
            "masklab",
            inputs,
            [helper.make_tensor_value_info(name, DOUBLE, ["rows", *shape])],
            self.constants,
        )
        versions = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML, ML_OPSET)]
        return helper.make_model(
            graph, opset_imports=versions, ir_version=IR_VERSION, producer_name="masklab"
        )
