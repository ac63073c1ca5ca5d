"""Trees as one ONNX operator. Every split becomes `feature <= threshold` on float32, exactly.

A split on categories reads a feature of its own, which a table makes from the column's code.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from masklab.data.preprocessing import Preprocessor
from masklab.errors import ConfigError
from masklab.runs.bundle import Bundle
from masklab.shipping.onnx.graph import FLOAT, ML, Graph


@dataclass(frozen=True)
class Split:
    column: int
    left: Any  # a node, as its library names it
    right: Any
    gap_goes_left: bool
    threshold: float = 0.0  # up to which a number goes left
    codes: Iterable[int] | None = None  # that go left


Leaf = dict[int, float]  # what it adds to each output
Tree = tuple[Any, Callable[[Any], Split | Leaf]]  # its root, and how to read a node


@dataclass
class Forest:
    trees: list[Tree] = field(default_factory=list)
    base: Sequence[float] | None = None
    gives_logits: bool = True


def _xgboost(model: Any, n_outputs: int) -> Forest:
    learner = json.loads(model.booster.save_raw("json"))["learner"]
    base = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float64).ravel()
    if learner["objective"]["name"] == "binary:logistic":
        base = np.log(base / (1 - base))
    n_codes, n_numeric = model.preprocessor.n_codes, len(model.preprocessor.schema.numeric)

    def tree(own: dict[str, Any], output: int) -> Tree:
        spans = zip(own["categories_segments"], own["categories_sizes"], strict=True)
        rights = {
            n: own["categories"][a : a + b]
            for n, (a, b) in zip(own["categories_nodes"], spans, strict=True)
        }

        def read(node: int) -> Split | Leaf:
            value, column = np.float32(own["split_conditions"][node]), own["split_indices"][node]
            if own["left_children"][node] < 0:
                return {output: float(value)}
            codes = (
                set(range(n_codes[column - n_numeric])) - set(rights[node])
                if node in rights
                else None
            )
            below = float(np.nextafter(value, np.float32(-np.inf)))
            children = own["left_children"][node], own["right_children"][node]
            return Split(column, *children, bool(own["default_left"][node]), below, codes)

        return 0, read

    trees = learner["gradient_booster"]["model"]
    return Forest(
        list(map(tree, trees["trees"], trees["tree_info"])), np.resize(base, n_outputs).tolist()
    )


def _lightgbm(model: Any, n_outputs: int) -> Forest:
    def tree(index: int, own: dict[str, Any]) -> Tree:
        def read(node: dict[str, Any]) -> Split | Leaf:
            if "leaf_value" in node:
                return {index % n_outputs: node["leaf_value"]}
            at, cut = (
                (node["split_feature"], node["left_child"], node["right_child"]),
                node["threshold"],
            )
            if node["decision_type"] == "==":
                return Split(*at, False, codes=[int(code) for code in str(cut).split("||")])
            # Where training had no gap, it reads one as 0.
            return Split(
                *at, node["default_left"] if node["missing_type"] == "NaN" else cut >= 0, cut
            )

        return own["tree_structure"], read

    return Forest([tree(*each) for each in enumerate(model.booster.dump_model()["tree_info"])])


def _catboost(model: Any, n_outputs: int) -> Forest:
    if model.preprocessor.n_codes:
        raise ConfigError(
            "ONNX cannot hold CatBoost's statistics of categories. "
            "Leave out --onnx, or export another method, or an ensemble without it."
        )
    with tempfile.TemporaryDirectory(prefix="masklab-") as folder:
        model.booster.save_model(file := f"{folder}/model.json", format="json")
        saved = json.loads(Path(file).read_text())
    scale, bias = saved["scale_and_bias"]

    def tree(own: dict[str, Any]) -> Tree:
        splits, leaves = (
            own["splits"] or [],
            np.reshape(own["leaf_values"], (-1, n_outputs)) * scale,
        )

        def read(node: tuple[int, int]) -> Split | Leaf:
            depth, bits = node
            if depth == len(splits):
                return dict(enumerate(leaves[bits].tolist()))
            column, border = (
                splits[depth]["float_feature_index"],
                float(np.float32(splits[depth]["border"])),
            )
            return Split(column, (depth + 1, bits), (depth + 1, bits | 1 << depth), True, border)

        return (0, 0), read

    return Forest(list(map(tree, saved["oblivious_trees"])), np.resize(bias, n_outputs).tolist())


def _random_forest(model: Any, _: int) -> Forest:
    arrays, n_numeric = model.arrays, len(model.preprocessor.schema.numeric)

    def read(node: int) -> Split | Leaf:
        if node < 0:
            shares = (arrays["leaves"][-1 - node] / len(arrays["roots"])).tolist()
            return {output: share for output, share in enumerate(shares) if share} or {0: 0.0}
        column, cut = int(arrays["feature"][node]), float(arrays["threshold"][node])
        left, right = arrays["children"][node].tolist()
        if column < n_numeric:
            return Split(column, left, right, bool(arrays["gap_goes_left"][node]), cut)
        goes_left = arrays[f"ranks/{column - n_numeric}"] <= cut
        return Split(
            column, left, right, bool(goes_left[-1]), codes=np.flatnonzero(goes_left[:-1]).tolist()
        )

    return Forest([(int(root), read) for root in arrays["roots"]], gives_logits=False)


_READERS = {
    "xgboost": _xgboost,
    "lightgbm": _lightgbm,
    "catboost": _catboost,
    "random-forest": _random_forest,
}


def add_trees(graph: Graph, bundle: Bundle, codes: list[str]) -> str:
    method, schema = bundle.spec.method, bundle.preprocessor.schema
    if method not in _READERS:
        raise ConfigError(f"{method} has no ONNX form. Leave out --onnx.")
    has_one_logit = schema.task == "binary" and method != "random-forest"
    n_outputs = 1 if has_one_logit else max(1, len(schema.classes))
    forest = _READERS[method](bundle.model, n_outputs)
    attributes, features = _flattened(forest), []
    if schema.numeric:
        features.append(graph.scaled_numbers(bundle.preprocessor))
    features += _category_features(graph, attributes, bundle.preprocessor, codes)
    base = list(map(float, forest.base or [0.0] * n_outputs))
    x = graph.op("Concat", *features, axis=1)
    output = graph.op(
        "TreeEnsembleRegressor", x, domain=ML, n_targets=n_outputs, base_values=base, **attributes
    )
    if has_one_logit:
        output = graph.op("Mul", output, np.array([0, 1], np.float32))
    return graph.op("Softmax", output, axis=1) if schema.classes and forest.gives_logits else output


def _flattened(forest: Forest) -> dict[str, list[Any]]:
    """The operator's attributes. A split on categories has a key in place of its feature."""
    found: dict[str, list[Any]] = defaultdict(list)
    for tree, (root, read) in enumerate(forest.trees):
        nodes = [root]
        for number, node in enumerate(map(read, nodes)):  # it grows meanwhile
            own = {"treeids": tree, "nodeids": number, "modes": "LEAF", "values": 0.0}
            own |= dict.fromkeys(
                ("featureids", "truenodeids", "falsenodeids", "missing_value_tracks_true"), 0
            )
            if isinstance(node, Split):
                is_number = node.codes is None
                key = (node.column, frozenset(node.codes or ()), node.gap_goes_left)
                own |= {
                    "modes": "BRANCH_LEQ",
                    "featureids": node.column if is_number else key,
                    "values": _rounded_down(node.threshold) if is_number else 0.5,
                    "missing_value_tracks_true": int(node.gap_goes_left),
                    "truenodeids": len(nodes),
                    "falsenodeids": len(nodes) + 1,
                }
                nodes += [node.left, node.right]
            for name, value in own.items():
                found[f"nodes_{name}"].append(value)
            for output, weight in () if isinstance(node, Split) else node.items():
                leaf = {"treeids": tree, "nodeids": number, "ids": output, "weights": float(weight)}
                for name, value in leaf.items():
                    found[f"target_{name}"].append(value)
    return found


def _rounded_down(threshold: float) -> float:
    """The largest float32 that is no greater, which parts float32 values in the same way."""
    with np.errstate(over="ignore"):
        near = np.float32(threshold)
    return float(near if float(near) <= threshold else np.nextafter(near, np.float32(-np.inf)))


def _category_features(
    graph: Graph, attributes: dict[str, list[Any]], preprocessor: Preprocessor, codes: list[str]
) -> list[str]:
    """For each column, 0 or 1 for each of its splits. The splits' keys become those features."""
    n_numeric, ids = len(preprocessor.schema.numeric), attributes["nodes_featureids"]
    keys = list(dict.fromkeys(key for key in ids if isinstance(key, tuple)))
    numbers, features, n_features = {}, [], n_numeric
    for index, n_codes in enumerate(preprocessor.n_codes):
        own = [key for key in keys if key[0] == n_numeric + index]
        goes_right = np.ones((n_codes + 1, max(1, len(own))), bool)  # a gap, -1, reads the last row
        for place, (_, left, gap_goes_left) in enumerate(own):
            goes_right[[*left, *[-1] * gap_goes_left], place] = False
            numbers[own[place]] = n_features + place
        rows = graph.op("Gather", goes_right, graph.op("Squeeze", codes[index], np.array([1])))
        features.append(graph.op("Cast", rows, to=FLOAT))
        n_features += goes_right.shape[1]
    attributes["nodes_featureids"] = [numbers.get(key, key) for key in ids]
    return features
