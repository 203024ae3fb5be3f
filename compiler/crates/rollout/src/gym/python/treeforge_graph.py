"""A deduplicated graph of operations, and its evaluation with NumPy in double precision.

The operations have the names that `treeforge_equations::Operation` has in JSON. `Graph` applies only rewrites that
are exact for finite operands; `treeforge_optimizer` has the others.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

# The bits of `Node.dependencies`.
PARAMETER, EPISODE_DRAW, STEP_INDEX, CONTROL, STATE, STEP_DRAW = (1 << bit for bit in range(6))
LEAF_DEPENDENCIES = {
    "parameter": PARAMETER,
    "episode_uniform": EPISODE_DRAW,
    "episode_normal": EPISODE_DRAW,
    "step_index": STEP_INDEX,
    "control": CONTROL,
    "state": STATE,
    "uniform": STEP_DRAW,
    "normal": STEP_DRAW,
}
UNARY_FUNCTIONS: dict[str, Any] = {
    "neg": np.negative,
    "round": np.rint,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "erf": np.vectorize(math.erf, [float]),
    "not": np.logical_not,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
}
BINARY_FUNCTIONS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": lambda a, b: np.where(b < a, b, a),
    "max": lambda a, b: np.where(b > a, b, a),
    "mod": np.mod,
    "rem": np.fmod,
    "pow": np.power,
    "atan2": np.arctan2,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
}
COMPARISONS = ("less", "less_equal", "equal", "not_equal")
PREDICATES = (*COMPARISONS, "and", "or", "not")
ROUNDINGS = ("floor", "ceil", "trunc", "round")
COMMUTATIVE_OPERATIONS = ("add", "mul", "equal", "not_equal", "and", "or")
INTEGER_PRESERVING_OPERATIONS = ("add", "sub", "mul", "neg", "abs", "min", "max", "mod", "rem")
# The least value, the greatest value, and whether every value is an integer.
Bounds: TypeAlias = tuple[float, float, bool]
UNBOUNDED: Bounds = (-math.inf, math.inf, False)
BOOLEAN: Bounds = (0, 1, True)
MAX_SELECT_CHAIN_LENGTH = 8


class Node:
    """An operation's result. Operands have a lower `index`. `attribute` is a value, a leaf's key or a table."""

    __slots__ = ("attribute", "dependencies", "high", "index", "is_integer", "low", "operands", "operation")

    def __init__(
        self, index: int, operation: str, operands: tuple["Node", ...], attribute: Any, bounds: Bounds
    ) -> None:
        self.index, self.operation, self.operands, self.attribute = index, operation, operands, attribute
        self.low, self.high, self.is_integer = bounds
        self.dependencies: int = LEAF_DEPENDENCIES.get(operation, 0)
        for operand in operands:
            self.dependencies |= operand.dependencies

    def __deepcopy__(self, _memo: object) -> "Node":
        return self

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"

    @property
    def is_boolean(self) -> bool:
        return self.is_integer and self.low >= 0 and self.high <= 1

    @property
    def is_invariant(self) -> bool:
        """Whether it depends on parameters at most, so that it can be computed once for each row of the pool."""
        return self.dependencies <= PARAMETER


Operand: TypeAlias = Node | float


def compute_operation(operation: str, attribute: Any, values: Sequence[Any]) -> Any:
    """The result for operand `values`, which are scalars or arrays of one length."""
    with np.errstate(all="ignore"):
        if operation == "select":
            return np.where(values[0] != 0, values[1], values[2])
        if operation == "interpolate":
            return np.interp(values[0], *attribute)
        if operation == "gather":
            return np.array(attribute)[clamp_index(values[0], len(attribute))]
        if operation == "row_gather":
            index, *entries = np.broadcast_arrays(*values)
            return np.take_along_axis(np.array(entries), clamp_index(index, len(entries))[None], 0)[0]
        function = UNARY_FUNCTIONS.get(operation) or BINARY_FUNCTIONS[operation]
        return np.asarray(function(*values), float)


def clamp_index(index: Any, length: int) -> Any:
    return np.asarray(np.clip(np.nan_to_num(index), 0, length - 1), int)


def compute_bounds(operation: str, operands: Sequence[Node]) -> Bounds:
    """Interval arithmetic, for the operations where it is simple."""
    if operation in PREDICATES:
        return BOOLEAN
    a, b = operands[0], operands[-1]
    is_integer = operation in INTEGER_PRESERVING_OPERATIONS and a.is_integer and b.is_integer
    corners: Sequence[float] = UNBOUNDED[:2]
    if operation == "select":
        a = operands[1]
        corners, is_integer = (a.low, a.high, b.low, b.high), a.is_integer and b.is_integer
    elif operation == "add":
        corners = a.low + b.low, a.high + b.high
    elif operation == "sub":
        corners = a.low - b.high, a.high - b.low
    elif operation == "mul":
        corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    elif operation == "div" and (b.low > 0 or b.high < 0):
        corners = [x / y for x in (a.low, a.high) for y in (b.low, b.high)]
    elif operation == "neg":
        corners = -a.high, -a.low
    elif operation == "abs":
        corners = max(a.low, -a.high, 0), max(-a.low, a.high)
    elif operation in ("min", "max"):
        function = min if operation == "min" else max
        corners = function(a.low, b.low), function(a.high, b.high)
    elif operation == "mod" and b.low > 0:
        corners = 0, b.high - is_integer
    elif operation in (*ROUNDINGS, "sign"):
        corners, is_integer = UNARY_FUNCTIONS[operation]([a.low, a.high]).tolist(), True
    if any(map(math.isnan, corners)):
        corners = UNBOUNDED[:2]
    return min(corners), max(corners), is_integer


def compute_value_bounds(values: Any) -> Bounds:
    """The bounds of the numbers in `values`."""
    values = np.asarray(values, float)
    if not np.isfinite(values).all():
        return UNBOUNDED
    return float(values.min()), float(values.max()), bool((values == np.floor(values)).all())


def is_select_of_constants(node: Node) -> bool:
    """Whether `node` is a short chain of selects, each with a constant on one side, that ends in a constant."""
    for _ in range(MAX_SELECT_CHAIN_LENGTH):
        if node.operation != "select" or not any(side.is_constant for side in node.operands[1:]):
            return False
        if (node := node.operands[2 if node.operands[1].is_constant else 1]).is_constant:
            return True
    return False


class Graph:
    """Creates nodes. Equal operations give the same node, and constant operands are folded."""

    def __init__(self) -> None:
        self.nodes: dict[Hashable, Node] = {}
        self.zero, self.one = self.add_constant(0), self.add_constant(1)

    def intern_node(self, operation: str, operands: tuple[Node, ...], attribute: Hashable, bounds: Bounds) -> Node:
        key = (operation, operands, attribute)
        if key not in self.nodes:
            self.nodes[key] = Node(len(self.nodes), operation, operands, attribute, bounds)
        return self.nodes[key]

    def add_constant(self, value: float) -> Node:
        value = float(value) + 0.0
        if math.isnan(value):
            return self.intern_node("constant", (), math.nan, UNBOUNDED)
        return self.intern_node("constant", (), value, (value, value, value.is_integer()))

    def add_leaf(self, operation: str, key: Hashable = None, bounds: Bounds = UNBOUNDED) -> Node:
        """`operation` is in `LEAF_DEPENDENCIES`. A control's `key` is its index; other keys need only differ."""
        return self.intern_node(operation, (), key, bounds)

    def to_node(self, operand: Operand) -> Node:
        return operand if isinstance(operand, Node) else self.add_constant(operand)

    def apply(self, operation: str, *arguments: Operand) -> Node:
        """`operation` is `select`, or a key of `UNARY_FUNCTIONS` or `BINARY_FUNCTIONS`."""
        operands = tuple(map(self.to_node, arguments))
        if not any(operand.dependencies for operand in operands):
            return self.add_constant(compute_operation(operation, None, [node.attribute for node in operands]))
        if operation in COMMUTATIVE_OPERATIONS:
            operands = tuple(sorted(operands, key=lambda node: (node.is_constant, node.index)))
        if operation == "select":
            simplified = self.simplify_select(*operands)
        elif len(operands) == 1:
            simplified = self.simplify_unary(operation, *operands)
        elif operation in PREDICATES:
            simplified = self.simplify_predicate(operation, *operands)
        else:
            simplified = self.simplify_arithmetic(operation, *operands)
        return simplified or self.intern_node(operation, operands, None, compute_bounds(operation, operands))

    def to_boolean(self, node: Node) -> Node:
        return self.apply("not_equal", node, 0)

    def simplify_unary(self, operation: str, a: Node) -> Node | None:
        if (operation in ROUNDINGS and a.is_integer) or (operation == "abs" and a.low >= 0):
            return a
        if operation == "abs" and a.operation == "neg":
            return self.apply("abs", a.operands[0])
        if operation == a.operation == "neg":
            return a.operands[0]
        if operation == a.operation == "not":
            return self.to_boolean(a.operands[0])
        return None

    def simplify_arithmetic(self, operation: str, a: Node, b: Node) -> Node | None:
        if b is {"add": self.zero, "sub": self.zero, "mul": self.one, "div": self.one, "pow": self.one}.get(operation):
            return a
        if (operation == "mul" and b is self.zero) or (operation == "div" and a is self.zero):
            return self.zero
        if operation == "sub" and a is self.zero:
            return self.apply("neg", b)
        if operation in ("min", "max") and (a is b or a.high <= b.low or b.high <= a.low):
            return a if (a.high <= b.low) == (operation == "min") else b
        if operation == "pow" and b.is_constant and b.attribute in (0, 0.5, 2):
            return self.one if b is self.zero else self.apply("mul", a, a) if b.is_integer else self.apply("sqrt", a)
        if operation == "mod" and a.low >= 0 and a.high < b.low:
            return a
        return None

    def simplify_predicate(self, operation: str, a: Node, b: Node) -> Node | None:
        if operation in ("and", "or"):
            if a is b or (b.is_constant and (b is self.zero) == (operation == "or")):
                return self.to_boolean(a)
            return self.to_boolean(b) if b.is_constant else None
        # A comparison among constants becomes one of the conditions that select them, which may then be decided.
        for index, (node, other) in enumerate([(a, b), (b, a)]):
            if other.is_constant and node.is_integer and not node.is_boolean and is_select_of_constants(node):
                pairs = ((side, other)[:: -1 if index else 1] for side in node.operands[1:])
                return self.apply("select", node.operands[0], *(self.apply(operation, *pair) for pair in pairs))
        if operation in ("equal", "not_equal"):
            if a.high < b.low or b.high < a.low:
                return self.add_constant(operation == "not_equal")
            if a.is_boolean and b in (self.zero, self.one):
                return a if (b is self.one) == (operation == "equal") else self.apply("not", a)
            return None
        is_strict = operation == "less"
        if a.high < b.low or (not is_strict and a.high == b.low):
            return self.one
        return self.zero if b.high < a.low or (is_strict and b.high == a.low) else None

    def simplify_select(self, condition: Node, a: Node, b: Node) -> Node | None:
        if condition.is_constant or a is b:
            return b if condition is self.zero else a
        if condition.operation == "not":
            return self.apply("select", condition.operands[0], b, a)
        if a.operation == "select" and a.operands[0] is condition:
            return self.apply("select", condition, a.operands[1], b)
        if b.operation == "select" and b.operands[0] is condition:
            return self.apply("select", condition, a, b.operands[2])
        if a is self.one and b.is_boolean:
            return self.apply("or", condition, b)
        if b is self.zero and a.is_boolean:
            return self.apply("and", condition, a)
        if a is self.zero and b is self.one:
            return self.apply("not", condition)
        if condition.operation in ("less", "less_equal") and condition.operands in ((a, b), (b, a)):
            return self.apply("min" if condition.operands[0] is a else "max", b, a)
        return None

    def look_up(self, index: Node, table: Sequence[Operand]) -> Node:
        """`table[index]`, with the integer `index` clamped to the table."""
        last = int(min(max(index.high, 0), len(table) - 1))
        first = int(min(max(index.low, 0), last))
        if index.operation == "add" and index.operands[0].low >= 0 and 0 < first == index.operands[1].attribute:
            return self.look_up(index.operands[0], table[first:])
        entries = [self.to_node(entry) for entry in table[: last + 1]]
        if all(entry is entries[first] for entry in entries[first:]):
            return entries[first]
        if last - first > 1 and all(entry.is_constant and math.isfinite(entry.attribute) for entry in entries):
            values = tuple(entry.attribute for entry in entries)
            slope = values[1] - values[0]
            is_affine = all(value == values[0] + slope * offset for offset, value in enumerate(values))
            if is_affine and index.low >= 0 and index.high <= last:
                return self.apply("add", self.apply("mul", index, slope), values[0])
            return self.intern_node("gather", (index,), values, compute_value_bounds(values))
        if last - first > 1 and all(entry.is_invariant for entry in entries):
            low, high = min(entry.low for entry in entries), max(entry.high for entry in entries)
            bounds = low, high, all(entry.is_integer for entry in entries)
            return self.intern_node("row_gather", (index, *entries), None, bounds)
        result = entries[first]
        for offset in range(first + 1, last + 1):
            if entries[offset] is not entries[offset - 1]:
                is_reached = index if index.is_boolean else self.apply("less_equal", offset, index)
                result = self.apply("select", is_reached, entries[offset], result)
        return result

    def interpolate(self, x: Node, xs: Sequence[float], ys: Sequence[float]) -> Node:
        """As `numpy.interp`, with at least two strictly increasing `xs`."""
        if x.is_constant:
            return self.add_constant(float(np.interp(x.attribute, xs, ys)))
        return self.intern_node("interpolate", (x,), (tuple(xs), tuple(ys)), UNBOUNDED)

    def replace_operands(self, node: Node, operands: Sequence[Node]) -> Node:
        if tuple(operands) == node.operands:
            return node
        if node.operation in ("gather", "row_gather"):
            return self.look_up(operands[0], node.attribute or operands[1:])
        if node.operation == "interpolate":
            return self.interpolate(operands[0], *node.attribute)
        return self.apply(node.operation, *operands)


def list_nodes(roots: Iterable[Node], is_excluded: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The `roots` and all that they read, operands first. The search does not enter an excluded node."""
    found: set[Node] = set()
    pending = list(roots)
    while pending:
        if (node := pending.pop()) not in found and not is_excluded(node):
            found.add(node)
            pending.extend(node.operands)
    return sorted(found, key=lambda node: node.index)


class Evaluator:
    """Computes nodes on demand, for many samples at once. `read_leaf` gives a leaf's value in each sample.

    Each result that need not be an integer is rounded to `dtype`.
    """

    def __init__(self, read_leaf: Callable[[Node], Any], dtype: Any = float) -> None:
        self.read_leaf, self.dtype = read_leaf, dtype
        self.values: dict[Node, Any] = {}

    def evaluate(self, root: Node) -> Any:
        """An array with one value a sample, or a scalar if `root` is the same in all."""
        for node in list_nodes([root], self.values.__contains__):
            if node.operands:
                operands = [self.values[operand] for operand in node.operands]
                value = compute_operation(node.operation, node.attribute, operands)
                if self.dtype is not float and not node.is_integer:
                    with np.errstate(over="ignore"):
                        value = np.asarray(value, self.dtype).astype(float)
                self.values[node] = value
            else:
                self.values[node] = node.attribute if node.is_constant else self.read_leaf(node)
        return self.values[root]
