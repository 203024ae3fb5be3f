"""The values of a trace that differ between steps, and the arithmetic of numbers."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from treeforge_context import context
from treeforge_graph import Node
from treeforge_model import UntraceableError

NUMBER_TYPES = (int, float, np.bool_, np.integer, np.floating)
BOOLEAN_TYPES = (bool, np.bool_)
# Stands for an attribute, a key or a variable that does not exist.
MISSING: Any = type("Missing", (), {})()
# The names of the operators' functions in `operator`, with those of NumPy's equivalents.
OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
    "neg": "negative",
    "pos": "positive",
    "abs": "absolute",
    "invert": "invert",
}


class NeedsCases(BaseException):
    """Native code asked for the truth or the integer value of `node`. The caller repeats it for each case."""

    def __init__(self, node: Node, is_condition: bool) -> None:
        super().__init__()
        self.node, self.is_condition = node, is_condition


class Symbol:
    """A number that is computed by `node`. `type` is the Python or NumPy type that the real plant has for it."""

    __slots__ = ("node", "type")

    def __init__(self, node: Node, number_type: Any) -> None:
        self.node, self.type = node, number_type

    def __deepcopy__(self, _memo: object) -> "Symbol":
        return self

    def __repr__(self) -> str:
        return "..."

    def __bool__(self) -> bool:
        condition = to_condition(self)
        if (value := context.decide(condition)) is None:
            raise NeedsCases(condition, is_condition=True)
        return value

    def __index__(self) -> int:
        if self.node in context.assumed_values:
            return context.assumed_values[self.node]
        if not self.node.is_integer and issubclass(self.type, float | np.floating):
            self.__float__()
        raise NeedsCases(self.node, is_condition=False)

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __float__(self) -> NoReturn:
        raise TypeError("a number that differs between steps has no single value")

    def __round__(self, digit_count: int | None = None) -> Any:
        if digit_count is None:
            return wrap_node(apply("round", self.node), int)
        scale = 10.0**digit_count
        return wrap_node(apply("div", apply("round", apply("mul", self.node, scale)), scale), self.type)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __getattr__(self, name: str) -> Any:
        """NumPy applies a function to an array of objects by calling their method of that name."""
        if name not in FORMULAS:
            raise AttributeError(name)
        return lambda *others: apply_scalar(name, getattr(np, name), self, *others)


class Unresolved:
    """A value that native code must not inspect, since it would see this object and not what it stands for."""

    def build_error(self) -> UntraceableError:
        return UntraceableError(
            "a value whose type or length differs between steps is nested in an argument",
            "give it one type and one length from `reset` on",
        )

    def reject(self, *_: object) -> NoReturn:
        raise self.build_error()

    __bool__ = __eq__ = __ne__ = __len__ = __iter__ = __float__ = __call__ = reject
    __hash__ = reject


class Choice(Unresolved):
    """One of several values that no select can merge. Exactly one of the options' conditions holds."""

    def __init__(self, options: list[tuple[Node, Any]]) -> None:
        self.options = options


class Opaque(Unresolved):
    """A value that the trace does not know, such as formatted text. It is an error only if a result depends on it."""

    def __init__(self, cause: str, advice: str = "") -> None:
        self.cause, self.advice = cause, advice

    def build_error(self) -> UntraceableError:
        return UntraceableError(f"a result depends on {self.cause}", self.advice)


def is_number(value: Any) -> bool:
    return isinstance(value, (Symbol, *NUMBER_TYPES))


def get_number_type(value: Any) -> Any:
    if isinstance(value, Symbol):
        return value.type
    # An `IntEnum` computes as an `int`.
    return type(value) if isinstance(value, np.generic | bool) else int if isinstance(value, int) else float


def join_number_types(a: Any, b: Any) -> Any:
    return a if a is b else type(a(1) * b(1))


def to_node(value: Any) -> Node:
    if isinstance(value, Symbol):
        assumed_value = context.assumed_values.get(value.node)
        return value.node if assumed_value is None else context.graph.add_constant(assumed_value)
    if isinstance(value, Unresolved):
        value.reject()
    if not isinstance(value, NUMBER_TYPES):
        raise TypeError(f"expected a number, but found a {type(value).__name__}")
    return context.graph.add_constant(float(value))


def to_condition(value: Any) -> Node:
    return context.graph.to_boolean(to_node(value))


def wrap_node(node: Node, number_type: Any) -> Any:
    """A `Symbol`, or a plain number if `node` is a constant."""
    if number_type in BOOLEAN_TYPES:
        node = context.graph.to_boolean(node)
    if not node.is_constant:
        return Symbol(node, number_type)
    is_exact = node.is_integer or issubclass(number_type, float | np.floating)
    return number_type(node.attribute) if is_exact else node.attribute


def wrap_result(node: Node, number_type: Any) -> Any:
    """As `wrap_node`. A value that `number_type` cannot hold traps, since the equations do not wrap around."""
    if issubclass(number_type, np.integer) and (limits := np.iinfo(number_type)).min > np.iinfo(np.int64).min:
        is_inside = apply("and", apply("less_equal", limits.min, node), apply("less_equal", node, limits.max))
        error = UntraceableError(f"an integer overflows `{limits.dtype}`", "use `int`, and `%` where it wraps around")
        context.add_trap(apply("not", is_inside), error)
    return wrap_node(node, number_type)


def cast_number(value: Any, number_type: Any) -> Any:
    if not isinstance(value, Symbol):
        return number_type(value)
    if value.type is number_type:
        return value
    is_integer = issubclass(number_type, int | np.integer) and number_type is not bool
    return wrap_result(apply("trunc", value.node) if is_integer else value.node, number_type)


def select_number(condition: Node, a: Any, b: Any) -> Any:
    number_type = join_number_types(get_number_type(a), get_number_type(b))
    return wrap_node(apply("select", condition, to_node(a), to_node(b)), number_type)


def apply(operation: str, *operands: Node | float) -> Node:
    return context.graph.apply(operation, *operands)


def apply_scalar(name: str, function: Callable[..., Any], *values: Any) -> Any:
    """`function(*values)`, where `name` is NumPy's name for it. The result has the type that `function` gives."""
    if not any(isinstance(value, Symbol) for value in values):
        return function(*values)
    nodes = list(map(to_node, values))
    result_type = type(function(*(value.type(1) if isinstance(value, Symbol) else value for value in values)))
    if result_type in BOOLEAN_TYPES or all(node.is_boolean for node in nodes):
        name = name.replace("bitwise", "logical")
    if name == "invert" and result_type in BOOLEAN_TYPES:
        name = "logical_not"
    if name in BIT_FORMULAS and nodes[1].is_constant and nodes[1].attribute >= 0:
        return wrap_result(BIT_FORMULAS[name](nodes[0], int(nodes[1].attribute)), result_type)
    if name not in FORMULAS:
        return function(
            *(value.type(operator.index(value)) if isinstance(value, Symbol) else value for value in values)
        )
    return wrap_result(apply_formula(name, *nodes), result_type)


def apply_formula(name: str, *nodes: Node) -> Node:
    result = FORMULAS[name](*nodes)
    if context.is_in_try and name in PARTIAL_FUNCTIONS:
        context.require(FORMULAS["isfinite"](result), "the plant handles an arithmetic error in a `try` block")
    return result


def bind_operation(operation: str) -> Callable[..., Node]:
    return lambda *nodes: apply(operation, *nodes)


def bind_logical(operation: str) -> Callable[..., Node]:
    return lambda *nodes: apply(operation, *map(context.graph.to_boolean, nodes))


def compute_hypotenuse(*nodes: Node) -> Node:
    squares = context.graph.zero
    for node in nodes:
        squares = apply("add", squares, apply("mul", node, node))
    return apply("sqrt", squares)


def copy_sign(x: Node, y: Node) -> Node:
    return apply("select", apply("less", y, 0), apply("neg", apply("abs", x)), apply("abs", x))


def compute_hyperbolic(operation: str, x: Node) -> Node:
    function = "expm1" if operation == "sub" else "exp"
    return apply("mul", apply(operation, apply(function, x), apply(function, apply("neg", x))), 0.5)


def compute_log_sum(a: Node, b: Node) -> Node:
    return apply(
        "add", apply("max", a, b), apply("log1p", apply("exp", apply("neg", apply("abs", apply("sub", a, b)))))
    )


def apply_mask(x: Node, mask: int) -> Node:
    """`x & mask`, as a sum over the mask's runs of set bits."""
    result = context.graph.zero
    for run in re.finditer("1+", f"{mask:b}"[::-1]):
        bits = apply("mod", apply("floor", apply("div", x, 1 << run.start())), 1 << len(run[0]))
        result = apply("add", result, apply("mul", bits, 1 << run.start()))
    return result


# Those that have a formula only if their second operand is a constant.
BIT_FORMULAS: dict[str, Callable[[Node, int], Node]] = {
    "left_shift": lambda x, count: apply("mul", x, 1 << count),
    "right_shift": lambda x, count: apply("floor", apply("div", x, 1 << count)),
    "bitwise_and": apply_mask,
}
SAME_NAMES = "add less less_equal equal not_equal sign floor ceil trunc sqrt exp expm1 log log1p sin cos tan tanh erf"
RENAMED_OPERATIONS = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "remainder": "mod",
    "fmod": "rem",
    "power": "pow",
    "float_power": "pow",
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "rint": "round",
    "minimum": "min",
    "maximum": "max",
    "fmin": "min",
    "fmax": "max",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
}
# The nodes for each of NumPy's universal functions, and for a few of SciPy's.
FORMULAS: dict[str, Callable[..., Node]] = {
    **{name: bind_operation(name) for name in SAME_NAMES.split()},
    **{name: bind_operation(operation) for name, operation in RENAMED_OPERATIONS.items()},
    **{f"logical_{name}": bind_logical(name) for name in ("and", "or", "not")},
    "logical_xor": bind_logical("not_equal"),
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "floor_divide": lambda a, b: apply("floor", apply("div", a, b)),
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "invert": lambda x: apply("sub", -1, x),
    "square": lambda x: apply("mul", x, x),
    "reciprocal": lambda x: apply("div", 1, x),
    "cbrt": lambda x: copy_sign(apply("pow", apply("abs", x), 1 / 3), x),
    "exp2": lambda x: apply("exp", apply("mul", x, math.log(2))),
    "log2": lambda x: apply("div", apply("log", x), math.log(2)),
    "log10": lambda x: apply("div", apply("log", x), math.log(10)),
    "logaddexp": compute_log_sum,
    "sinh": lambda x: compute_hyperbolic("sub", x),
    "cosh": lambda x: compute_hyperbolic("add", x),
    "arcsinh": lambda x: copy_sign(apply("log", apply("add", apply("abs", x), compute_hypotenuse(x, to_node(1)))), x),
    "arctanh": lambda x: apply("mul", apply("sub", apply("log1p", x), apply("log1p", apply("neg", x))), 0.5),
    "hypot": compute_hypotenuse,
    "copysign": copy_sign,
    "heaviside": lambda x, at_zero: apply("select", apply("equal", x, 0), at_zero, apply("less", 0, x)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda x: apply("mul", x, 180 / math.pi)),
    **dict.fromkeys(("radians", "deg2rad"), lambda x: apply("mul", x, math.pi / 180)),
    "isnan": lambda x: apply("not_equal", x, x),
    "isinf": lambda x: apply("equal", apply("abs", x), math.inf),
    "isfinite": lambda x: apply("less", apply("abs", x), math.inf),
    "erfc": lambda x: apply("sub", 1, apply("erf", x)),
    "expit": lambda x: apply("div", 1, apply("add", apply("exp", apply("neg", x)), 1)),
}
# Those for which Python can raise.
PARTIAL_FUNCTIONS = ("divide", "floor_divide", "remainder", "power", "sqrt", "exp", "log", "log10", "arcsin", "arccos")


def get_operator(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, f"__{name}__")
    return function


def build_operator_method(name: str, is_reflected: bool) -> Callable[..., Any]:
    def apply_operator(*values: Any) -> Any:
        for value in values:
            if isinstance(value, Unresolved):
                value.reject()
        if not all(map(is_number, values)):
            return NotImplemented
        return apply_scalar(OPERATORS[name], get_operator(name), *(values[::-1] if is_reflected else values))

    return apply_operator


for operator_name in OPERATORS:
    setattr(Symbol, f"__{operator_name}__", build_operator_method(operator_name, is_reflected=False))
    if hasattr(int, f"__r{operator_name}__"):
        setattr(Symbol, f"__r{operator_name}__", build_operator_method(operator_name, is_reflected=True))
