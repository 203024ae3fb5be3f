"""Arrays in a trace. They hold objects, each a `Symbol` or a NumPy scalar, so NumPy's own indexing and views apply."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from treeforge_spaces import NUMERIC_KINDS
from treeforge_symbols import Symbol, Unresolved, apply_scalar, cast_number, get_number_type, is_number

# A larger array stays numeric: it can be read, but not changed.
MAX_LIFTED_SIZE = 4096
SEQUENCE_TYPES = (list, tuple, deque)


def is_lifted(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def build_array(items: Iterable[Any], shape: tuple[int, ...]) -> Any:
    array = np.empty(shape, object)
    flat = array.reshape(-1)
    for index, item in enumerate(items):
        flat[index] = item
    return array


def get_dtype(array: Any) -> Any:
    """The dtype that the real plant has for `array`."""
    if not is_lifted(array) or not all(map(is_number, array.flat)):
        return array.dtype
    return np.result_type(*set(map(get_number_type, array.flat)) or [float])


def is_symbolic(value: Any) -> bool:
    """Whether `value` is or directly contains anything that differs between steps."""
    if isinstance(value, SEQUENCE_TYPES):
        return any(map(is_symbolic, value))
    if isinstance(value, dict):
        return any(map(is_symbolic, value.values()))
    return any(map(is_symbolic, value.flat)) if is_lifted(value) else isinstance(value, Symbol | Unresolved)


def lower_arrays(value: Any) -> Any:
    """`value` with a numeric copy in place of each array of constants."""
    if type(value) in (list, tuple):
        return type(value)(map(lower_arrays, value))
    return value.astype(get_dtype(value)) if is_lifted(value) and not is_symbolic(value) else value


def lift_arrays(value: Any) -> Any:
    """The result of a NumPy function, with arrays of objects that each have one element type."""
    if type(value) in (list, tuple) and any(isinstance(item, np.ndarray) for item in value):
        return type(value)(map(lift_arrays, value))
    if not isinstance(value, np.ndarray):
        return value
    if not is_lifted(value):
        is_liftable = 0 < value.size <= MAX_LIFTED_SIZE and value.dtype.kind in NUMERIC_KINDS
        return build_array(value.flat, value.shape) if is_liftable else value
    number_type = get_dtype(value).type
    if number_type is np.object_ or all(get_number_type(item) is number_type for item in value.flat):
        return value
    return build_array((cast_number(item, number_type) for item in value.flat), value.shape)


def to_array(value: Any, dtype: Any = None) -> Any:
    """A new array, as `numpy.array` makes it."""
    if not is_symbolic(value):
        return lift_arrays(np.array(lower_arrays(value), dtype))
    array = np.array(value, object)
    items = [item[()] if isinstance(item, np.ndarray) else item for item in array.flat]
    for item in items:
        if isinstance(item, Unresolved):
            item.reject()
        if not is_number(item):
            raise ValueError(f"an array element is a {type(item).__name__}")
    number_type = np.result_type(*set(map(get_number_type, items)) if dtype is None else [dtype]).type
    return build_array((cast_number(item, number_type) for item in items), array.shape)


def as_array(value: Any) -> Any:
    return value if isinstance(value, np.ndarray) else to_array(value)


def map_elements(function: Callable[..., Any], *values: Any) -> Any:
    """Applies `function` with broadcasting. The result is a scalar if no value has an axis."""
    arrays = np.broadcast_arrays(*(build_array([x], ()) if is_number(x) else as_array(x) for x in values))
    result = lift_arrays(build_array(map(function, *(array.flat for array in arrays)), arrays[0].shape))
    return result if result.ndim else result[()]


def apply_elementwise(name: str, function: Callable[..., Any], *values: Any) -> Any:
    """`function(*values)` for a universal function or an operator, where `name` is NumPy's name for it."""
    if not is_symbolic(values):
        return lift_arrays(function(*lower_arrays(values)))
    return map_elements(lambda *items: apply_scalar(name, function, *items), *values)


def get_scalar(value: Any) -> Any:
    """The only element of an array, or `value` itself."""
    if not isinstance(value, np.ndarray):
        return value
    if value.size != 1:
        raise ValueError(f"an array of shape {value.shape} is used as one number")
    return value.flat[0]
