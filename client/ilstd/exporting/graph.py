"""Writing an ONNX graph as arithmetic on tensors."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ilstd.extras import require

Shape = Sequence[int | str]
# The versions of 2022, which runtimes on small devices have.
_OPERATOR_SETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8


def _operator(name: str, *, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda a, b: a.graph.node(name, *((b, a) if reflected else (a, b)))


class Tensor:
    """A value in a graph. Its operators add nodes, and take arrays and numbers as constants."""

    __array_ufunc__ = None  # So that an array leaves `array + tensor` to the tensor.
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __truediv__, __matmul__ = _operator("Div"), _operator("MatMul")
    __lt__, __gt__, __le__ = _operator("Less"), _operator("Greater"), _operator("LessOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def __invert__(self) -> "Tensor":
        return self.apply("Not")

    def __abs__(self) -> "Tensor":
        return self.apply("Abs")

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        """The result of an ONNX operator whose first input this is."""
        return self.graph.node(operator, self, *others, **attributes)

    def cast(self, dtype: type = np.float64) -> "Tensor":
        """The same values in another type."""
        return self.apply("Cast", to=_code(dtype))

    def columns(self, chosen: Any) -> "Tensor":
        """`self[:, chosen]`."""
        return self.apply("Gather", np.asarray(chosen, np.int64), axis=1)

    def any(self, *axes: int) -> "Tensor":
        """Whether any entry along the `axes` is true. They are kept, with a length of 1."""
        return self.cast().apply("ReduceSum", np.array(axes, np.int64)) > 0.0

    def clip(self, low: Any, high: Any) -> "Tensor":
        """As `numpy.clip`. Unlike ONNX's own, it takes arrays of limits, and keeps a NaN."""
        raised = self.apply("Less", low).choose(low, self)
        return self.apply("Greater", high).choose(high, raised)

    def choose(self, if_true: Any, if_false: Any) -> "Tensor":
        """As `numpy.where`."""
        return self.apply("Where", if_true, if_false)


class Graph:
    """Nodes and constants, in the order that they were made."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self._numbers = numbers or itertools.count()  # A loop's body shares its parent's names.
        self._parts: dict[str, list[Any]] = {
            part: [] for part in ("nodes", "inputs", "outputs", "initializer")
        }

    def input(self, name: str, dtype: type, shape: Shape) -> Tensor:
        """A new input."""
        self._parts["inputs"].append(_declared(name, dtype, shape))
        return Tensor(self, name)

    def output(self, name: str, tensor: Tensor, dtype: type, shape: Shape) -> None:
        """Give a tensor out, ahead of those that were given out before."""
        self._parts["outputs"].insert(0, _declared(name, dtype, shape))
        cast = tensor.cast(dtype)
        self._parts["nodes"].append(_helper().make_node("Identity", [cast.name], [name]))

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        """The result of an ONNX operator."""
        names, result = [self.tensor(each).name for each in inputs], self._new_name()
        self._parts["nodes"].append(_helper().make_node(operator, names, [result], **attributes))
        return Tensor(self, result)

    def tensor(self, value: Any) -> Tensor:
        """A constant, or a tensor of an enclosing graph, for use in this one."""
        if isinstance(value, Tensor):
            return Tensor(self, value.name)
        name = self._new_name()
        self._parts["initializer"].append(
            require("onnx.numpy_helper").from_array(np.asarray(value), name)
        )
        return Tensor(self, name)

    def join(self, *parts: Any) -> Tensor:
        """Matrices side by side."""
        return self.node("Concat", *parts, axis=1)

    def repeat(
        self, times: Tensor, start: Tensor, shape: Shape, step: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """The matrix `start` after `matrix = step(count, matrix)`, for each count under `times`."""
        body = Graph(self._numbers)
        count = body.input(self._new_name(), np.int64, ())
        going = body.input(self._new_name(), np.bool_, ())
        result = step(count, body.input(self._new_name(), np.float64, shape))
        body.output(self._new_name(), result, np.float64, shape)
        body.output(self._new_name(), going, np.bool_, ())
        return self.node("Loop", times, True, start, body=body._proto("step"))

    def model(self, metadata: Mapping[str, Any]) -> bytes:
        """The contents of an .onnx file, with each item of `metadata` as JSON."""
        model = _helper().make_model(
            self._proto("value"),
            producer_name="ilstd",
            ir_version=_IR_VERSION,
            opset_imports=[_helper().make_opsetid(*each) for each in _OPERATOR_SETS.items()],
        )
        _helper().set_model_props(model, {key: json.dumps(v) for key, v in metadata.items()})
        return bytes(model.SerializeToString())

    def _proto(self, name: str) -> Any:
        return _helper().make_graph(name=name, **self._parts)

    def _new_name(self) -> str:
        return f"ilstd/{next(self._numbers)}"


def _declared(name: str, dtype: type, shape: Shape) -> Any:
    return _helper().make_tensor_value_info(name, _code(dtype), shape)


def _code(dtype: type) -> Any:
    return _helper().np_dtype_to_tensor_dtype(np.dtype(dtype))


def _helper() -> Any:
    return require("onnx.helper")
