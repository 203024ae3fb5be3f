"""JAX's arithmetic primitives, on arrays whose elements are nodes of a graph."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from treeforge_graph import Graph, Node, Operand

# The primitives that are one operation of a graph, with its name.
OPERATIONS = {
    **{name: name for name in ("add", "sub", "mul", "min", "max", "rem", "atan2", "neg", "abs", "sign", "sqrt")},
    **{name: name for name in ("floor", "ceil", "exp", "expm1", "log", "log1p", "tanh", "erf")},
    **{name: name for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{"add_any": "add", "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"},
    **{"eq_to": "equal", "lt_to": "less", "le_to": "less_equal"},
}
# The others, as functions of `Graph.apply` and the operands.
FORMULAS: dict[str, Callable[..., Node]] = {
    "gt": lambda f, a, b: f("less", b, a),
    "ge": lambda f, a, b: f("less_equal", b, a),
    "square": lambda f, a: f("mul", a, a),
    "rsqrt": lambda f, a: f("div", 1, f("sqrt", a)),
    "cbrt": lambda f, a: f("mul", f("sign", a), f("pow", f("abs", a), 1 / 3)),
    "exp2": lambda f, a: f("exp", f("mul", a, math.log(2))),
    "logistic": lambda f, a: f("div", 1, f("add", f("exp", f("neg", a)), 1)),
    "sinh": lambda f, a: f("mul", f("sub", f("expm1", a), f("expm1", f("neg", a))), 0.5),
    "cosh": lambda f, a: f("mul", f("add", f("exp", a), f("exp", f("neg", a))), 0.5),
    "asinh": lambda f, a: f(
        "mul", f("sign", a), f("log", f("add", f("abs", a), f("sqrt", f("add", f("pow", a, 2), 1))))
    ),
    "acosh": lambda f, a: f("log", f("add", a, f("sqrt", f("sub", f("pow", a, 2), 1)))),
    "atanh": lambda f, a: f("mul", f("sub", f("log1p", a), f("log1p", f("neg", a))), 0.5),
    "erfc": lambda f, a: f("sub", 1, f("erf", a)),
    "is_finite": lambda f, a: f("less", f("abs", a), math.inf),
    "clamp": lambda f, low, a, high: f("min", f("max", a, low), high),
    # One unit in the last place is within the rounding of a step.
    "nextafter": lambda _, a, _direction: a,
}
BOOLEAN_OPERATIONS = {"and": "and", "or": "or", "xor": "not_equal", "not": "not"}
REDUCTIONS = {
    "sum": ("add", 0.0),
    "prod": ("mul", 1.0),
    "max": ("max", -math.inf),
    "min": ("min", math.inf),
    "and": ("and", 1.0),
    "or": ("or", 0.0),
    "xor": ("not_equal", 0.0),
}
# M. Giles, "Approximating the erfinv function": the polynomials in `w - 2.5` and `sqrt(w) - 3`, highest power first.
ERF_INV_CENTRAL = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
ERF_INV_TAIL = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)


class UnsupportedError(Exception):
    """A primitive has no equivalent in equations. The message, if any, continues "the primitive `name`"."""


def map_elements(function: Callable[..., Any], *arrays: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def build_array(elements: Sequence[Any], shape: Sequence[int]) -> Any:
    array = np.empty(len(elements), object)
    array[:] = elements
    return array.reshape(shape)


def map_rows(function: Callable[[list[Any]], list[Any]], array: Any, axis: int) -> Any:
    """Replaces each row along `axis` with `function(row)`, which has the same length."""
    moved = np.moveaxis(array, axis, -1)
    rows = moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1]).tolist()
    return np.moveaxis(build_array([item for row in rows for item in function(row)], moved.shape), -1, axis)


def reduce_axes(function: Callable[[list[Any]], Any], array: Any, axes: Sequence[int]) -> Any:
    shape = [size for axis, size in enumerate(array.shape) if axis not in axes]
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    rows = moved.reshape(math.prod(shape), math.prod(moved.shape[len(shape) :]))
    return build_array([function(row) for row in rows.tolist()], shape)


def combine_nodes(graph: Graph, operation: str, nodes: Sequence[Operand], identity: float) -> Node:
    return graph.to_node(reduce(partial(graph.apply, operation), nodes) if nodes else identity)


def compute_erf_inv(graph: Graph, x: Node) -> Node:
    f = graph.apply

    def evaluate_polynomial(coefficients: Sequence[Operand], argument: Node) -> Operand:
        return reduce(lambda total, coefficient: f("add", f("mul", total, argument), coefficient), coefficients)

    w = f("neg", f("log", f("mul", f("sub", 1, x), f("add", x, 1))))
    central = evaluate_polynomial(ERF_INV_CENTRAL, f("sub", w, 2.5))
    tail = evaluate_polynomial(ERF_INV_TAIL, f("sub", f("sqrt", w), 3))
    return f("mul", f("select", f("less", w, 5), central, tail), x)


def raise_to_integer(graph: Graph, base: Node, exponent: int) -> Node:
    if exponent < 0:
        return graph.apply("div", 1, raise_to_integer(graph, base, -exponent))
    if exponent < 2:
        return base if exponent else graph.one
    square = graph.apply("pow", raise_to_integer(graph, base, exponent // 2), 2)
    return graph.apply("mul", square, base) if exponent % 2 else square


def raise_to_power(graph: Graph, base: Node, exponent: Node) -> Node:
    if base.is_constant and base.attribute > 0 and not exponent.is_integer:
        return graph.apply("exp", graph.apply("mul", exponent, math.log(base.attribute)))
    if exponent.is_constant and abs(exponent.attribute) <= 8 and (2 * exponent.attribute).is_integer():
        magnitude = abs(exponent.attribute)
        root = graph.one if exponent.is_integer else graph.apply("sqrt", base)
        power = graph.apply("mul", raise_to_integer(graph, base, int(magnitude)), root)
        return power if exponent.attribute >= 0 else graph.apply("div", 1, power)
    power = graph.apply("pow", base, exponent)
    return graph.apply("round", power) if base.is_integer and exponent.is_integer and exponent.low >= 0 else power


def round_half_away(graph: Graph, x: Node) -> Node:
    f = graph.apply
    whole = f("trunc", x)
    return f("add", whole, f("trunc", f("mul", f("sub", x, whole), 2)))


def apply_bitwise(graph: Graph, name: str, dtype: Any, *operands: Node) -> Node:
    """The bit operations that have an arithmetic equivalent."""
    f, a, b = graph.apply, operands[0], operands[-1]
    if name == "not" and dtype.kind != "b":
        return f("sub", -1, a)
    if name in BOOLEAN_OPERATIONS and all(operand.is_boolean for operand in operands):
        return f(BOOLEAN_OPERATIONS[name], *operands)
    if name == "and" and b.is_constant and b.attribute >= 0 and math.log2(b.attribute + 1).is_integer():
        return f("mod", a, b.attribute + 1)
    if name.startswith("shift") and b.is_constant and 0 <= b.attribute < 8 * dtype.itemsize:
        if name == "shift_left":
            return f("mul", a, 2**b.attribute)
        if a.low >= 0 or (name == "shift_right_arithmetic" and dtype.kind == "i"):
            return f("floor", f("mul", a, 0.5**b.attribute))
    raise UnsupportedError("on the bits of an integer")


def fit_to_dtype(graph: Graph, dtype: Any, node: Node) -> Node:
    """Rounds a constant as JAX does, and wraps a narrow integer around. A wide one is assumed not to overflow."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return graph.add_constant(dtype.type(node.attribute)) if node.is_constant else node
    if dtype.kind == "b":
        return graph.to_boolean(node)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if (dtype.itemsize > 2 and not node.is_constant) or low <= node.low <= node.high <= high:
        return node
    return graph.apply("add", graph.apply("mod", graph.apply("sub", node, low), high - low + 1), low)


def find_scalar_rule(graph: Graph, name: str, parameters: dict[str, Any], dtype: Any) -> Callable[..., Node] | None:
    """What the elementwise primitive `name`, whose result has `dtype`, does to one element of each operand."""
    f = graph.apply
    if name in OPERATIONS:
        return partial(f, OPERATIONS[name])
    if name in FORMULAS:
        return partial(FORMULAS[name], f)
    if name in BOOLEAN_OPERATIONS or name.startswith("shift_"):
        return partial(apply_bitwise, graph, name, dtype)
    rules: dict[str, Callable[..., Node]] = {
        "convert_element_type": lambda a: f("trunc", a) if dtype.kind in "iu" else a,
        "div": lambda a, b: f("div", a, b) if dtype.kind == "f" else f("trunc", f("div", a, b)),
        "pow": partial(raise_to_power, graph),
        "integer_pow": lambda a: raise_to_integer(graph, a, parameters["y"]),
        "round": lambda a: f("round", a) if parameters["rounding_method"] else round_half_away(graph, a),
        "erf_inv": partial(compute_erf_inv, graph),
    }
    return rules.get(name)


def find_extreme_index(graph: Graph, is_maximum: bool, row: list[Node]) -> Node:
    best, best_index = row[0], graph.zero
    for index, node in enumerate(row[1:], 1):
        is_better = graph.apply("less", *((best, node) if is_maximum else (node, best)))
        best_index = graph.apply("select", is_better, index, best_index)
        best = graph.apply("max" if is_maximum else "min", best, node)
    return best_index


def accumulate_row(graph: Graph, operation: str, is_reversed: bool, row: list[Node]) -> list[Node]:
    direction = -1 if is_reversed else 1
    totals: list[Node] = []
    for node in row[::direction]:
        totals.append(graph.apply(operation, totals[-1], node) if totals else node)
    return totals[::direction]


def sort_row(graph: Graph, row: list[list[Node]]) -> list[list[Node]]:
    """A stable sort by each item's first node: an odd-even transposition network."""
    row = list(row)
    for phase in range(len(row)):
        for index in range(phase % 2, len(row) - 1, 2):
            left, right = row[index : index + 2]
            select = partial(graph.apply, "select", graph.apply("less", right[0], left[0]))
            row[index : index + 2] = list(map(select, right, left)), list(map(select, left, right))
    return row


def multiply_tensors(graph: Graph, left: Any, right: Any, dimension_numbers: Any, shape: Sequence[int]) -> Any:
    """`dot_general`."""

    def arrange(array: Any, contracted: Sequence[int], batch: Sequence[int]) -> Any:
        groups = batch, [axis for axis in range(array.ndim) if axis not in (*contracted, *batch)], contracted
        sizes = [math.prod(array.shape[axis] for axis in group) for group in groups]
        return array.transpose([axis for group in groups for axis in group]).reshape(sizes).tolist()

    products = [
        combine_nodes(graph, "add", list(map(partial(graph.apply, "mul"), row, column)), 0)
        for rows, columns in zip(*map(arrange, (left, right), *dimension_numbers), strict=True)
        for row in rows
        for column in columns
    ]
    return build_array(products, shape)


def solve_linear_system(graph: Graph, matrix: Any, right_side: Any) -> Any:
    """Gaussian elimination with partial pivoting. `right_side` is a vector or a matrix."""
    f, size = graph.apply, len(matrix)
    rows = np.hstack([matrix, right_side.reshape(size, -1)]).tolist()

    def subtract_row(row: list[Node], factor: Node, other: list[Node]) -> list[Node]:
        return [f("sub", a, f("mul", factor, b)) for a, b in zip(row, other, strict=True)]

    for pivot in range(size):
        for index in range(pivot + 1, size):
            upper, lower = rows[pivot], rows[index]
            select = partial(f, "select", f("less", f("abs", upper[pivot]), f("abs", lower[pivot])))
            rows[pivot], rows[index] = list(map(select, lower, upper)), list(map(select, upper, lower))
        reciprocal = f("div", 1, rows[pivot][pivot])
        rows[pivot] = [f("mul", node, reciprocal) for node in rows[pivot]]
        for index in range(pivot + 1, size):
            rows[index] = subtract_row(rows[index], rows[index][pivot], rows[pivot])
    for pivot in reversed(range(size)):
        for index in range(pivot):
            rows[index][size:] = subtract_row(rows[index][size:], rows[index][pivot], rows[pivot][size:])
    return build_array([node for row in rows for node in row[size:]], right_side.shape)


def apply_arithmetic(graph: Graph, name: str, parameters: dict[str, Any], operands: list[Any], result: Any) -> Any:
    """The results of the primitive `name`, or None if it is not arithmetic. `result` is the first one's type."""
    dtype = result.dtype
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf" or dtype == np.float16:
        raise UnsupportedError(f"with a result of type {dtype}")
    if rule := find_scalar_rule(graph, name, parameters, dtype):
        return [map_elements(lambda *nodes: fit_to_dtype(graph, dtype, rule(*nodes)), *operands)]
    if name.startswith("reduce_") and name[7:] in REDUCTIONS:
        operation, identity = REDUCTIONS[name[7:]]
        if name[7:] in BOOLEAN_OPERATIONS and dtype.kind != "b":
            raise UnsupportedError("on the bits of an integer")
        combine = partial(combine_nodes, graph, operation, identity=identity)
        return [reduce_axes(combine, operands[0], parameters["axes"])]
    if name.startswith("cum") and name[3:] in REDUCTIONS:
        accumulate = partial(accumulate_row, graph, REDUCTIONS[name[3:]][0], parameters["reverse"])
        return [map_rows(accumulate, operands[0], parameters["axis"])]
    if name in ("argmax", "argmin"):
        return [reduce_axes(partial(find_extreme_index, graph, name == "argmax"), operands[0], parameters["axes"])]
    if name == "dot_general":
        return [multiply_tensors(graph, operands[0], operands[1], parameters["dimension_numbers"], result.shape)]
    if name == "sort" and parameters["num_keys"] == 1:
        items = map_rows(
            partial(sort_row, graph), map_elements(lambda *nodes: nodes, *operands), parameters["dimension"]
        )
        return [build_array([item[index] for item in items.flat], items.shape) for index in range(len(operands))]
    return None
