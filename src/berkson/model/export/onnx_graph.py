"""The graph in ONNX, from operators that onnxruntime has in double precision."""

import math
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from berkson.errors import InputError
from berkson.model.export.graph import Node, walk
from berkson.model.export.lowering import Scorer

_OPERATORS = {
    **{op: op.capitalize() for op in ("neg", "abs", "floor", "sqrt", "log", "exp", "sin", "cos")},
    "+": "Add",
    "*": "Mul",
    "/": "Div",
    "select": "Where",
    "total": "Identity",
    "<": "Less",
    "<=": "LessOrEqual",
    "==": "Equal",
}


def write(scorer: Scorer) -> bytes:
    if not scorer.inputs:
        raise InputError("An ONNX graph needs an input, and this model has no predictor.")
    graph, output = _Graph(scorer), scorer.output_name()
    # Even a constant must have a row for each row.
    first = graph.emit("Shape", next(iter(scorer.inputs)))
    columns = [graph.emit("Expand", graph.names[node], first) for node in scorer.outputs]
    graph.nodes.append(helper.make_node("Concat", columns, [output], axis=1))
    types = {True: TensorProto.STRING, False: TensorProto.DOUBLE}
    info = helper.make_tensor_value_info
    inputs = [info(name, types[name in graph.strings], ["rows", 1]) for name in scorer.inputs]
    outputs = [info(output, TensorProto.DOUBLE, ["rows", len(columns)])]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "berkson", inputs, outputs, list(graph.constants.values())),
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 4)],
        ir_version=9,
        producer_name="berkson",
        doc_string=scorer.model.formula,
    )
    helper.set_model_props(model, {f"class_{k}": name for k, name in enumerate(scorer.classes)})
    return bytes(model.SerializeToString())


class _Graph:
    def __init__(self, scorer: Scorer) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.names: dict[Node, str] = {}
        self.prefix = scorer.prefix
        order = walk(scorer.outputs)
        self.strings = {name for name, own in scorer.inputs.items() if own.labels}
        self.strings -= {node.data for node in order if node.op == "number"}
        for node in order:
            self.names[node] = self._value(node, [self.names[arg] for arg in node.args])

    def emit(self, operator: str, *inputs: str | float, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, value: float) -> str:
        name = f"{self.prefix}={float(value)!r}"
        self.constants[name] = numpy_helper.from_array(np.array(value, np.float64), name)
        return name

    def _value(self, node: Node, args: list[str]) -> Any:
        emit = self.emit
        match node.op:
            case "constant":
                return node.data
            case "text":
                return self._trimmed(node.data) if node.data in self.strings else node.data
            case "number":
                is_finite = emit("Less", emit("Abs", node.data), math.inf)
                return emit("Where", is_finite, node.data, math.nan)
            case "gap":
                return emit("Where", emit("IsNaN", node.data), 1, 0)
            case "known":
                return emit("Not", emit("IsNaN", *args))
            case "all" | "any":
                return reduce(lambda a, b: emit("And" if node.op == "all" else "Or", a, b), args)
            case "pow":
                return emit("Pow", *args[:2])
            case "sum":
                terms = (emit("Mul", w, x) for w, x in zip(node.data[0], args, strict=True))
                return reduce(lambda a, b: emit("Add", a, b), terms)
            case "lookup":
                return self._lookup(node, args[0])
            case "atan":
                return self._arctangent(args[0])
            case "index":  # along the second axis, as far as any row needs
                count = emit("ReduceMax", emit("Max", args[0], 0), keepdims=0)
                count = emit("Max", count, 0)  # of no rows, it is minus infinity
                return emit("Range", emit("Neg", count), emit("Add", count, 1), 1)
            case "series":
                return emit("ReduceSum", args[1], emit("Constant", value_ints=[-1]))
        return emit(_OPERATORS[node.op], *args)

    def _trimmed(self, text: str) -> str:
        """Splitting 0 times drops the outer spaces. A blank yields no piece, so one is added."""
        emit, last = self.emit, self.emit("Constant", value_ints=[2])
        pieces = emit("StringSplit", text, maxsplit=0)
        self.nodes[-1].output.append(f"{pieces}_counts")
        blanks = emit("Expand", emit("Constant", value_string=""), emit("Shape", text))
        padded = emit("Concat", pieces, emit("Unsqueeze", blanks, last), axis=2)
        return emit("Gather", padded, emit("Constant", value_int=0), axis=2)

    def _lookup(self, node: Node, key: str) -> str:
        (table, default), is_text = node.data, node.args[0].op == "text"
        if is_text and node.args[0].data not in self.strings:  # a double's one word is its gap
            return self.emit("Where", self.emit("IsNaN", key), table[""], default)
        keys = np.array(list(table), object if is_text else np.float64)
        return self.emit(
            "LabelEncoder",
            key,
            domain="ai.onnx.ml",
            keys_tensor=numpy_helper.from_array(keys),
            values_tensor=numpy_helper.from_array(np.array(list(table.values()), np.float64)),
            default_tensor=numpy_helper.from_array(np.array([default], np.float64)),
        )

    def _arctangent(self, x: str) -> str:
        """Atan is in single precision only, so the tangent of its error is added."""
        emit = self.emit
        x = emit("Where", emit("Less", 1e30, emit("Abs", x)), emit("Mul", emit("Sign", x), 1e30), x)
        rough = emit("Atan", emit("Cast", x, to=TensorProto.FLOAT))
        angle = emit("Cast", rough, to=TensorProto.DOUBLE)
        sine, cosine = emit("Sin", angle), emit("Cos", angle)
        rise = emit("Sub", emit("Mul", x, cosine), sine)
        return emit("Add", angle, emit("Div", rise, emit("Add", emit("Mul", x, sine), cosine)))
