"""Models of sorting, finite differences, filters and SciPy's interpolators, for symbolic arguments."""

import bisect
import functools
import itertools
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from treeforge_arrays import as_array, map_elements, to_array
from treeforge_context import context
from treeforge_indexing import look_up
from treeforge_models import (
    BUILTIN_MODELS,
    build_reduction,
    clip_values,
    interpolate_values,
    search_sorted,
    select_values,
)
from treeforge_symbols import apply_scalar, cast_number, is_number, select_number, to_condition, to_node


def sort_numbers(items: list[Any]) -> list[Any]:
    """By Batcher's odd-even merge sort, a network of minima and maxima that needs no branch."""
    items, run_length = list(items), 1
    while run_length < len(items):
        distance = run_length
        while distance:
            for start in range(distance % run_length, len(items) - distance, 2 * distance):
                for low in range(start, min(start + distance, len(items) - distance)):
                    if low // (2 * run_length) == (high := low + distance) // (2 * run_length):
                        pair = items[low], items[high]
                        items[low], items[high] = BUILTIN_MODELS[min](pair), BUILTIN_MODELS[max](pair)
            distance //= 2
        run_length *= 2
    return items


def sort_items(iterable: Any, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(iterable)
    if key or not all(map(is_number, items)):
        return sorted(items, key=key, reverse=reverse)
    return sort_numbers(items)[:: -1 if reverse else 1]


def sort_array(a: Any, axis: int = -1) -> Any:
    rows = np.moveaxis(as_array(a), axis, -1)
    items = [sort_numbers(list(row)) for row in rows.reshape(-1, rows.shape[-1])]
    return np.moveaxis(to_array(items).reshape(rows.shape), -1, axis)


def compute_quantile(items: Any, fraction: float = 0.5) -> Any:
    ordered = sort_numbers(list(items))
    index, weight = divmod(fraction * (len(ordered) - 1), 1)
    low = ordered[int(index)]
    return low + weight * (ordered[int(index) + 1] - low) if weight else low * 1.0


def reduce_to_quantile(a: Any, q: float, axis: int | None = None) -> Any:
    return build_reduction(functools.partial(compute_quantile, fraction=q))(a, axis)


def compute_variance(items: list[Any], ddof: int) -> Any:
    mean = sum(items) / len(items)
    return sum((item - mean) ** 2 for item in items) / (len(items) - ddof)


def reduce_to_variance(a: Any, axis: int | None = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return build_reduction(functools.partial(compute_variance, ddof=ddof))(a, axis, keepdims=keepdims)


def compute_gradient(f: Any, spacing: Any = 1.0) -> Any:
    values = as_array(f)
    if values.ndim != 1 or not is_number(spacing):
        raise TypeError("only one axis with a constant spacing is supported")
    indices = ((max(index - 1, 0), min(index + 1, len(values) - 1)) for index in range(len(values)))
    return to_array([(values[high] - values[low]) / ((high - low) * spacing) for low, high in indices])


def select_first(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = select_values(condition, choice, default)
    return default


def compute_sinc(x: Any) -> Any:
    angle = math.pi * select_number(to_condition(x == 0), 1e-20, x)
    return apply_scalar("sin", np.sin, angle) / angle


def apply_linear_filter(b: Any, a: Any, x: Any, *, zi: Any = None) -> Any:
    """`scipy.signal.lfilter` of one signal, in the transposed direct form II."""
    coefficients = list(itertools.zip_longest(as_array(b).flat, as_array(a).flat, fillvalue=0.0))
    (first_gain, _), *taps = ((top / coefficients[0][1], bottom / coefficients[0][1]) for top, bottom in coefficients)
    if as_array(x).ndim != 1:
        raise TypeError("only one signal is supported")
    delays, outputs = [*([0.0] * len(taps) if zi is None else zi), 0.0], []
    for value in x:
        outputs.append(output := first_gain * value + delays[0])
        delays[:-1] = [
            top * value - bottom * output + delay for (top, bottom), delay in zip(taps, delays[1:], strict=True)
        ]
    return to_array(outputs, float) if zi is None else (to_array(outputs, float), to_array(delays[:-1], float))


def require_inside(x: Any, edges: Any) -> None:
    context.require(to_condition((x >= edges[0]) & (x <= edges[-1])), "a value is outside an interpolator's range")


def find_interval(x: Any, edges: Any) -> Any:
    """The index of the interval that holds `x`, or of the nearest one."""
    return search_sorted(edges[1:-1], x, "right")


def evaluate_table(table: Any, x: Any) -> Any:
    """`scipy.interpolate.interp1d`."""
    if table._kind != "linear" or table.y.ndim != 1:
        raise TypeError("only linear interpolation of one column is supported")
    xs, ys = table.x.astype(float), table.y.astype(float)

    def interpolate_item(item: Any) -> Any:
        result = interpolate_values(item, xs, ys)
        if table._extrapolate:
            slopes, excess = np.diff(ys) / np.diff(xs), item - clip_values(item, xs[0], xs[-1])
            return result + excess * select_number(to_condition(excess < 0), slopes[0], slopes[-1])
        if table.bounds_error:
            require_inside(item, xs)
            return result
        result = select_number(to_condition(item < xs[0]), table._fill_value_below.item(), result)
        return select_number(to_condition(item > xs[-1]), table._fill_value_above.item(), result)

    return as_array(map_elements(interpolate_item, x))


def evaluate_spline(spline: Any, x: Any) -> Any:
    """`scipy.interpolate.PPoly` and its subclasses."""
    if spline.c.ndim != 2 or spline.extrapolate == "periodic" or spline.x[0] > spline.x[-1]:
        raise TypeError("only one column, with increasing breakpoints and no period, is supported")

    def interpolate_item(item: Any) -> Any:
        if not spline.extrapolate:
            require_inside(item, spline.x)
        index = to_node(find_interval(item, spline.x))
        offset = item - look_up(index, spline.x[:-1])
        return functools.reduce(lambda total, row: total * offset + look_up(index, row), spline.c, 0.0)

    return as_array(map_elements(interpolate_item, x))


def evaluate_grid(grid: Any, xi: Any) -> Any:
    """`scipy.interpolate.RegularGridInterpolator`."""
    if grid.method != "linear" or grid.values.ndim != len(grid.grid):
        raise TypeError("only linear interpolation of one value is supported")
    values = np.asarray(grid.values, float)

    def interpolate_point(point: Any) -> Any:
        corners, is_outside = [(0, 1.0)], False
        for x, edges in zip(point, grid.grid, strict=True):
            if grid.bounds_error:
                require_inside(x, edges)
            is_outside = (x < edges[0]) | (x > edges[-1]) | is_outside
            index = find_interval(x, edges)
            fraction = (x - look_up(to_node(index), edges)) / look_up(to_node(index), np.diff(edges))
            sides = [(index, 1 - fraction), (index + 1, fraction)]
            corners = [(row * len(edges) + side, a * b) for row, a in corners for side, b in sides]
        result = sum(weight * look_up(to_node(row), list(values.flat)) for row, weight in corners)
        if grid.bounds_error or grid.fill_value is None:
            return result
        return select_number(to_condition(is_outside), grid.fill_value, result)

    is_coordinates = isinstance(xi, tuple) and len(xi) > 1
    points = np.stack(np.broadcast_arrays(*map(as_array, xi)), -1) if is_coordinates else as_array(xi)
    points = points if is_coordinates or points.ndim > 1 else points.reshape(-1, len(grid.grid))
    results = [interpolate_point(point) for point in points.reshape(-1, len(grid.grid))]
    return to_array(results, float).reshape(points.shape[:-1])


def find_scipy_model(function: Any) -> Callable[..., Any] | None:
    """By name, so that a plant without SciPy does not import it."""
    if getattr(function, "__name__", None) == "lfilter":
        return apply_linear_filter
    models = {"interp1d": evaluate_table, "PPoly": evaluate_spline, "RegularGridInterpolator": evaluate_grid}
    model = next((models[base.__name__] for base in type(function).__mro__ if base.__name__ in models), None)
    return model and functools.partial(model, function)


NUMERIC_MODELS: dict[Any, Callable[..., Any]] = {
    sorted: sort_items,
    bisect.bisect_left: lambda a, x: cast_number(search_sorted(a, x), int),
    bisect.bisect_right: lambda a, x: cast_number(search_sorted(a, x, "right"), int),
    **dict.fromkeys((statistics.mean, statistics.fmean), lambda data: sum(data) / len(data)),
    statistics.median: compute_quantile,
    math.remainder: lambda x, y: x - y * round(x / y),
    math.modf: lambda x: (x - cast_number(x, int), cast_number(cast_number(x, int), float)),
    np.sort: sort_array,
    np.median: lambda a, axis=None: reduce_to_quantile(a, 0.5, axis),
    np.quantile: reduce_to_quantile,
    np.percentile: lambda a, q, axis=None: reduce_to_quantile(a, q / 100, axis),
    np.ptp: build_reduction(lambda items: BUILTIN_MODELS[max](items) - BUILTIN_MODELS[min](items)),
    np.var: reduce_to_variance,
    np.std: lambda *values, **options: map_elements(lambda x: x**0.5, reduce_to_variance(*values, **options)),
    np.gradient: compute_gradient,
    np.select: select_first,
    np.sinc: lambda x: map_elements(compute_sinc, x),
}
