"""Replacements for the library functions that cannot take symbols as they are. Each has the original's signature."""

import functools
import itertools
import logging
import math
import operator
import time
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from treeforge_arrays import (
    apply_elementwise,
    as_array,
    get_dtype,
    get_scalar,
    is_symbolic,
    lift_arrays,
    lower_arrays,
    map_elements,
    to_array,
)
from treeforge_context import context
from treeforge_heap import heap
from treeforge_indexing import History, set_item
from treeforge_model import UntraceableError
from treeforge_paths import resolve
from treeforge_spaces import get_integer_bounds, get_members
from treeforge_symbols import (
    FORMULAS,
    Opaque,
    Symbol,
    apply,
    apply_formula,
    cast_number,
    get_number_type,
    is_number,
    join_number_types,
    select_number,
    to_condition,
    to_node,
    wrap_node,
)

MAX_DETERMINANT_SIZE = 5
FORMATTED_TEXT = Opaque("formatted text")
MATH_NAMES = {"pow": "power", "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"}
MATH_NAMES |= {name: name for name in dir(math) if name in FORMULAS and name != "remainder"}
MATH_NAMES |= {"asinh": "arcsinh", "atanh": "arctanh"}


def compute_truth(value: Any) -> Any:
    """`bool(value)`."""

    def convert(item: Any) -> Any:
        item = item.length if isinstance(item, History) else get_scalar(item)
        return cast_number(item, bool)

    return convert(value) if is_number(value) else resolve(convert, value)


def build_conversion(number_type: Any) -> Callable[..., Any]:
    def convert(value: Any = 0) -> Any:
        is_array = issubclass(number_type, np.generic) and not is_number(value)
        return to_array(value, number_type) if is_array else cast_number(get_scalar(value), number_type)

    return convert


def build_math_function(name: str) -> Callable[..., Any]:
    result_type = int if name in ("floor", "ceil", "trunc") else bool if name.startswith("is") else float

    def compute(*values: Any) -> Any:
        nodes = [to_node(get_scalar(value)) for value in values]
        if name == "log" and len(nodes) == 2:
            return wrap_node(apply("div", *(apply_formula(name, node) for node in nodes)), float)
        return wrap_node(apply_formula(MATH_NAMES[name], *nodes), result_type)

    return compute


def build_extremum(function: Any) -> Callable[..., Any]:
    def combine(a: Any, b: Any) -> Any:
        if not (is_number(a) and is_number(b) and is_symbolic([a, b])):
            return function(a, b)
        number_type = join_number_types(get_number_type(a), get_number_type(b))
        return wrap_node(apply(function.__name__, to_node(a), to_node(b)), number_type)

    def compute(*values: Any, **keywords: Any) -> Any:
        items = list(values[0] if len(values) == 1 else values)
        if keywords or not items:
            return function(items, **keywords)
        return functools.reduce(combine, items)

    return compute


def compute_any(values: Any) -> Any:
    conditions = (to_node(compute_truth(value)) for value in values)
    return wrap_node(functools.reduce(functools.partial(apply, "or"), conditions, context.graph.zero), bool)


def compute_all(values: Any) -> Any:
    conditions = (to_node(compute_truth(value)) for value in values)
    return wrap_node(functools.reduce(functools.partial(apply, "and"), conditions, context.graph.one), bool)


def get_type(value: Any) -> Any:
    return value.type if isinstance(value, Symbol) else list if isinstance(value, History) else type(value)


def check_instance(value: Any, classes: Any) -> bool:
    return issubclass(get_type(value), classes) if isinstance(value, Symbol | History) else isinstance(value, classes)


def take_next(items: Any, *default: Any) -> Any:
    """Iterators and generator expressions have become lists."""
    if not isinstance(items, list):
        raise UntraceableError("it advances an iterator", "index a list by a step counter")
    if not items:
        return next(iter(items), *default)
    with heap.change(items):
        return items.pop(0)


def check_membership(space: Any, value: Any) -> Any:
    """`space.contains(value)`, for a value of the right type and shape."""
    if not is_symbolic(value):
        return space.contains(lower_arrays(value))
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return compute_all(check_membership(member, value[key]) for key, member in get_members(space))
    low, high = (space.low, space.high) if isinstance(space, spaces.Box) else get_integer_bounds(space)
    return compute_all(np.ravel(map_elements(lambda x, a, b: (x >= a) & (x <= b), value, low, high)))


def convert_array(a: Any, dtype: Any = None, **_options: Any) -> Any:
    is_unchanged = isinstance(a, np.ndarray) and (dtype is None or np.dtype(dtype) == get_dtype(a))
    return a if is_unchanged else to_array(a, dtype)


def create_array(a: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0) -> Any:
    array = to_array(a, dtype) if copy else convert_array(a, dtype)
    return array.reshape((1,) * (ndmin - array.ndim) + array.shape) if ndmin > array.ndim else array


def fill_array(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return to_array(np.broadcast_to(as_array(fill_value), lower_arrays(shape)), dtype)


def fill_array_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return fill_array(as_array(a).shape, fill_value, dtype or get_dtype(as_array(a)))


def convert_to_list(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return list(map(convert_to_list, array)) if array.ndim else convert_to_list(array[()])
    return cast_number(array, type(np.array(get_number_type(array)(1)).item()))


def build_reduction(reduce_items: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    def compute(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        array = as_array(a)
        rows = array.reshape(-1) if axis is None else np.moveaxis(array, axis, -1)
        items = [reduce_items(list(row)) for row in rows.reshape(-1, rows.shape[-1])]
        result = to_array(items).reshape(rows.shape[:-1])
        if keepdims:
            return np.expand_dims(result, tuple(range(array.ndim)) if axis is None else axis)
        return result if result.ndim else result[()]

    return compute


def compute_sum(items: list[Any]) -> Any:
    """As NumPy's, which adds narrow integers in 64 bits."""
    return sum(items, np.zeros(1, get_number_type(items[0])).sum())


def find_extreme_index(items: list[Any], is_better: Callable[[Any, Any], Any]) -> Any:
    best_index, best = 0, items[0]
    for index, item in enumerate(items[1:], 1):
        condition = to_condition(is_better(item, best))
        best_index, best = select_number(condition, index, best_index), select_number(condition, item, best)
    return best_index


def compute_norm(x: Any, ord: Any = None, axis: int | None = None) -> Any:
    if ord is not None and axis is None and as_array(x).ndim != 1:
        raise TypeError("only the Frobenius norm of a matrix is supported")

    def reduce_items(items: list[Any]) -> Any:
        if ord in (None, 2):
            return sum(item * item for item in items) ** 0.5
        return (
            BUILTIN_MODELS[max](map(abs, items)) if ord == math.inf else sum(abs(x) ** ord for x in items) ** (1 / ord)
        )

    return build_reduction(reduce_items)(x, axis)


def clip_values(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Any:
    for function, bound in [(np.maximum, bounds.pop("min", a_min)), (np.minimum, bounds.pop("max", a_max))]:
        if bound is not None:
            a = apply_elementwise(function.__name__, function, a, bound)
    return store_result(a, out, **bounds)


def store_result(result: Any, out: Any) -> Any:
    if out is None:
        return result
    set_item(out, ..., result)
    return out


def call_universal_function(function: Any, *values: Any, out: Any = None, dtype: Any = None) -> Any:
    if len(values) > function.nin:
        values, out = values[:-1], values[-1]
    if function is np.matmul:
        result = lift_arrays(np.matmul(*map(as_array, values)))
    else:
        result = apply_elementwise(function.__name__, function, *values)
    return store_result(result if dtype is None else map_elements(build_conversion(np.dtype(dtype).type), result), out)


def select_values(condition: Any, x: Any, y: Any) -> Any:
    return as_array(map_elements(lambda flag, a, b: select_number(to_condition(flag), a, b), condition, x, y))


def interpolate_values(x: Any, xp: Any, fp: Any) -> Any:
    xs, ys = list(as_array(xp)), list(as_array(fp))
    if not is_symbolic([xs, ys]) and len(xs) > 1 and (np.diff(np.array(xs, np.float32)) > 0).all():
        tables = list(map(float, xs)), list(map(float, ys))
        return map_elements(lambda item: wrap_node(context.graph.interpolate(to_node(item), *tables), np.float64), x)
    segments = list(zip(itertools.pairwise(xs), itertools.pairwise(ys), strict=True))

    def interpolate_item(item: Any) -> Any:
        return ys[0] + sum((clip_values(item, a, b) - a) * ((d - c) / (b - a)) for (a, b), (c, d) in segments)

    return map_elements(interpolate_item, x)


def search_sorted(a: Any, v: Any, side: str = "left") -> Any:
    compare = operator.lt if side == "left" else operator.le
    return map_elements(lambda item: sum(cast_number(compare(edge, item), np.int64) for edge in as_array(a)), v)


def find_bins(x: Any, bins: Any) -> Any:
    if bins[0] > bins[-1]:
        raise TypeError("only increasing bins are supported")
    return search_sorted(bins, x, "right")


def check_closeness(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return map_elements(lambda x, y: abs(x - y) <= atol + rtol * abs(y), a, b)


def check_scalar_closeness(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    return abs(a - b) <= BUILTIN_MODELS[max](rel_tol * abs(a), rel_tol * abs(b), abs_tol)


def replace_non_finite(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    largest = float(np.finfo(np.float32).max)
    replacements = {math.inf: largest if posinf is None else posinf, -math.inf: -largest if neginf is None else neginf}

    def replace_item(item: Any) -> Any:
        result = select_number(apply("not_equal", to_node(item), to_node(item)), nan, item)
        for value, replacement in replacements.items():
            result = select_number(to_condition(item == value), replacement, result)
        return result

    return map_elements(replace_item, x)


def compute_cofactor(matrix: Any, row: int, column: int) -> Any:
    return (-1) ** (row + column) * compute_determinant(np.delete(np.delete(matrix, row, 0), column, 1))


def compute_determinant(a: Any) -> Any:
    """By cofactors, which need no pivot. The graph shares the minors."""
    matrix = as_array(a)
    if len(matrix) > MAX_DETERMINANT_SIZE:
        raise UntraceableError(
            f"it inverts a varying matrix with over {MAX_DETERMINANT_SIZE} rows", "if possible, invert it in `reset`"
        )
    return sum(item * compute_cofactor(matrix, 0, index) for index, item in enumerate(matrix[0])) if len(matrix) else 1


def invert_matrix(a: Any) -> Any:
    if not is_symbolic(a):
        return to_array(np.linalg.inv(lower_arrays(a)))
    matrix, scale = as_array(a), 1 / compute_determinant(a)
    indices = range(len(matrix))
    return to_array([[compute_cofactor(matrix, column, row) * scale for column in indices] for row in indices])


def round_values(a: Any, decimals: int = 0) -> Any:
    return map_elements(lambda item: round(item, decimals), a)


def ignore_call(*_arguments: Any, **_keywords: Any) -> None:
    pass


def read_clock() -> Opaque:
    return Opaque("the clock", "count steps instead")


NUMPY_SCALAR_TYPES = [np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + "fd"]
SILENT_FUNCTIONS = (
    *(print, warnings.warn, gymnasium.logger.warn, gymnasium.logger.error),
    *(getattr(owner, name) for owner in (logging, logging.Logger) for name in ("debug", "info", "warning", "error")),
)
# These replace the original on any arguments.
BUILTIN_MODELS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys(SILENT_FUNCTIONS, ignore_call),
    **dict.fromkeys((time.time, time.perf_counter, time.monotonic), read_clock),
    **{space.contains: check_membership for space in (spaces.Box, spaces.Discrete, spaces.MultiDiscrete)},
    **{space.contains: check_membership for space in (spaces.MultiBinary, spaces.Dict, spaces.Tuple)},
    **{number_type: build_conversion(number_type) for number_type in (int, float, *NUMPY_SCALAR_TYPES)},
    **dict.fromkeys((np.asarray, np.asanyarray, np.ascontiguousarray), convert_array),
    bool: compute_truth,
    min: build_extremum(min),
    max: build_extremum(max),
    any: compute_any,
    all: compute_all,
    len: lambda value: value.length if isinstance(value, History) else len(value),
    type: get_type,
    isinstance: check_instance,
    next: take_next,
    np.array: create_array,
    np.clip: clip_values,
    np.copyto: lambda dst, src: set_item(dst, ..., src),
    np.empty: lambda shape, dtype=float: fill_array(shape, 0, dtype),
    np.empty_like: lambda a, dtype=None: fill_array_like(a, 0, dtype),
}
# These replace the original if an argument is symbolic.
SYMBOLIC_MODELS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): build_math_function(name) for name in MATH_NAMES},
    **dict.fromkeys((str, repr, format), lambda *_: FORMATTED_TEXT),
    **dict.fromkeys((np.max, np.amax), build_reduction(BUILTIN_MODELS[max])),
    **dict.fromkeys((np.min, np.amin), build_reduction(BUILTIN_MODELS[min])),
    **dict.fromkeys((np.round, np.around), round_values),
    math.fsum: sum,
    math.isclose: check_scalar_closeness,
    math.dist: lambda p, q: compute_norm(as_array(p) - as_array(q)),
    np.sum: build_reduction(compute_sum),
    np.mean: build_reduction(lambda items: compute_sum(items) / len(items)),
    np.any: build_reduction(compute_any),
    np.all: build_reduction(compute_all),
    np.count_nonzero: build_reduction(lambda items: sum(map(compute_truth, items))),
    np.argmax: build_reduction(lambda items: find_extreme_index(items, operator.gt)),
    np.argmin: build_reduction(lambda items: find_extreme_index(items, operator.lt)),
    np.where: select_values,
    np.interp: interpolate_values,
    np.searchsorted: search_sorted,
    np.digitize: find_bins,
    np.isclose: check_closeness,
    np.allclose: lambda *values, **options: compute_all(np.ravel(check_closeness(*values, **options))),
    np.isscalar: is_number,
    np.nan_to_num: replace_non_finite,
    np.full: fill_array,
    np.full_like: fill_array_like,
    np.zeros_like: lambda a, dtype=None: fill_array_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: fill_array_like(a, 1, dtype),
    np.linalg.norm: compute_norm,
    np.linalg.det: compute_determinant,
    np.linalg.inv: invert_matrix,
    np.linalg.solve: lambda a, b: lift_arrays(invert_matrix(a).dot(as_array(b))),
}
# An array's methods that have no function of the same name.
ARRAY_METHODS: dict[str, Callable[..., Any]] = {
    "astype": lambda array, dtype, copy=True: create_array(array, dtype, copy=copy),
    "tolist": convert_to_list,
    "item": lambda array, *index: convert_to_list(array.item(*index)),
    "fill": lambda array, value: set_item(array, ..., value),
}
