"""A net as ONNX, by PyTorch's exporter."""

import logging
import warnings

import onnx
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from masklab.data.preprocessing import GAP
from masklab.data.rows import Batch
from masklab.errors import ConfigError
from masklab.methods.neural import NeuralModel
from masklab.runs.bundle import Bundle
from masklab.shipping.onnx.graph import OPSET, Graph
from masklab.training.stage import Network


class _OnArrays(nn.Module):
    """`Batch.of` and `Network.predict`, on tensors that can be traced."""

    def __init__(self, network: Network, kinds: list[str]) -> None:
        super().__init__()
        self.network, self.kinds = network, kinds

    def forward(self, *arrays: Tensor) -> Tensor:
        given, none = dict(zip(self.kinds, arrays, strict=True)), arrays[0][:, :0]
        num, cat = (
            given.get("scaled_numbers", none.float()),
            given.get("category_codes", none.long()),
        )
        num_gaps, cat_gaps = num.isnan(), cat == GAP
        batch = Batch(
            num=num.masked_fill(num_gaps, 0.0),
            cat=cat.masked_fill(cat_gaps, 0),
            missing=torch.cat([num_gaps, cat_gaps], dim=1),
            row_id=arrays[0][:, 0],
        )
        output = self.network(batch)
        return output if self.network.is_regression else output.softmax(dim=1)


def add_net(graph: Graph, bundle: Bundle, codes: list[str]) -> str:
    assert isinstance(bundle.model, NeuralModel)
    n_numeric, inputs, examples = len(bundle.preprocessor.schema.numeric), {}, []
    if n_numeric:
        inputs["scaled_numbers"] = graph.scaled_numbers(bundle.preprocessor)
        examples.append(torch.zeros(3, n_numeric))
    if codes:
        inputs["category_codes"] = graph.op("Concat", *codes, axis=1)
        examples.append(torch.zeros(3, len(codes), dtype=torch.long))
    try:
        traced = _traced(_OnArrays(bundle.model.network, list(inputs)).eval(), tuple(examples))
    except Exception as error:  # each of its tracers fails in its own ways
        raise ConfigError(
            f"PyTorch cannot turn this {bundle.spec.method} model into ONNX. Leave out --onnx."
        ) from error
    return graph.include(traced, inputs)


def _for_any_rows(module: _OnArrays, examples: tuple[Tensor, ...]) -> ExportedProgram:
    shapes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in examples),)
    try:
        return torch.export.export(module, examples, dynamic_shapes=shapes)
    except Exception:  # `len(tensor)` fixes the number of rows, except for the slower, strict way
        return torch.export.export(module, examples, dynamic_shapes=shapes, strict=True)


def _traced(module: _OnArrays, examples: tuple[Tensor, ...]) -> onnx.GraphProto:
    logging.disable(logging.CRITICAL)  # it logs pages of its own workings
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                _for_any_rows(module, examples),
                input_names=module.kinds,
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    graph = program.model_proto.graph
    for node in graph.node:
        del node.metadata_props[:]  # they name this machine's source files
    return graph
