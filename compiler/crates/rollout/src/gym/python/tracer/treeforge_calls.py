"""Calls, attributes and operators: which run natively, which have a model, and which are interpreted."""

import contextlib
import functools
import itertools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import Any

import numpy as np
from gymnasium import spaces

from treeforge_arrays import apply_elementwise, as_array, get_dtype, is_lifted, is_symbolic, lift_arrays, lower_arrays
from treeforge_heap import get_fields, heap
from treeforge_indexing import HISTORY_ADVICE, History, get_item, set_item
from treeforge_model import UntraceableError
from treeforge_models import (
    ARRAY_METHODS,
    BUILTIN_MODELS,
    FORMATTED_TEXT,
    SYMBOLIC_MODELS,
    call_universal_function,
    check_membership,
    compute_any,
    ignore_call,
    store_result,
)
from treeforge_numerics import NUMERIC_MODELS, find_scipy_model, sort_array, sort_items
from treeforge_paths import merge_elements, resolve, restrict_value, split_value
from treeforge_random import GENERATOR_TYPES, GLOBAL_GENERATORS, build_source
from treeforge_source import NATIVE_PACKAGES, get_package, is_plant_code, is_tracer
from treeforge_symbols import MISSING, OPERATORS, Choice, Opaque, Symbol, get_operator, is_number

MAX_ITERATOR_LENGTH = 100_000
MUTATING_METHODS = (
    "append appendleft extend extendleft insert pop popleft popitem remove clear reverse rotate sort update "
    "setdefault add discard move_to_end put resize partition"
)
# Functions of the native packages that have side effects, or that inspect the interpreter.
IMPURE_FUNCTIONS = (
    "open input exec eval globals locals vars id hash delattr exit quit setitem delitem insort insort_left "
    "insort_right load loadtxt genfromtxt fromfile save savez savetxt tofile put place putmask fill_diagonal at "
    "default_rng seed Generator RandomState"
)
# Their result can share memory with their first argument, which must therefore not be copied.
VIEW_FUNCTIONS = "reshape ravel transpose swapaxes moveaxis squeeze expand_dims atleast_1d atleast_2d flip split"
PLAIN_CODE_ADVICE = "write it with `math` and NumPy, or compute it in `reset`"


class Closure:
    """A function that the traced step has defined. A call interprets it, also from native code."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self.run = run

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.run(*arguments, **keywords)


def is_plant_class(cls: type) -> bool:
    filename = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return is_plant_code(filename, get_package(cls)) and not issubclass(cls, Enum)


def find_class_attribute(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


def is_plant_function(function: Any) -> bool:
    if not isinstance(function, types.FunctionType):
        return False
    return is_plant_code(function.__code__.co_filename, str(function.__globals__.get("__name__")).partition(".")[0])


def find_plant_method(value: Any, name: str) -> Any:
    method = find_class_attribute(type(value), name)
    return method if is_plant_function(method) else None


def look_up_model(models: dict[Any, Callable[..., Any]], function: Any) -> Callable[..., Any] | None:
    is_hashable = type(function).__hash__ is not None and not isinstance(function, types.MethodType)
    return models.get(function) if is_hashable else None


def call_library(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Calls a function that is not the plant's own. No argument is a `Choice`."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", type(function).__name__)
    if get_package(function) == "numpy":
        arguments = tuple(map(merge_elements, arguments))
    package, values = get_package(function), [*arguments, *keywords.values()]
    has_symbols = is_symbolic(values)
    model = look_up_model(BUILTIN_MODELS, function)
    if isinstance(owner, list | deque | dict | set) and name in MUTATING_METHODS.split():
        if isinstance(owner, set):
            raise UntraceableError("it changes a set", "use a list or an array of flags")
        with heap.change(owner, is_append=name == "append"):
            if name == "sort" and isinstance(owner, list):
                owner[:] = sort_items(owner, **keywords)
                return None
            return function(*arguments, **keywords)
    if model is not ignore_call and not isinstance(owner, History | dict) and function is not dict:
        for value in values:
            if isinstance(value, Opaque):
                return value
    if isinstance(owner, str) and has_symbols:
        return FORMATTED_TEXT
    if isinstance(function, np.ufunc):
        model = functools.partial(call_universal_function, function)
    if not model and has_symbols:
        model = look_up_model(SYMBOLIC_MODELS, function) or look_up_model(NUMERIC_MODELS, function)
    if not model and has_symbols and package == "scipy":
        model = find_scipy_model(function)
    if not model and package == "numpy" and "out" in keywords:
        output = keywords.pop("out")
        return store_result(call_library(function, *arguments, **keywords), output)
    is_impure = name in IMPURE_FUNCTIONS.split()
    if not model and not is_tracer(package) and (package not in NATIVE_PACKAGES.split() or is_impure):
        raise UntraceableError(f"it calls `{name}` of `{package}`", PLAIN_CODE_ADVICE)
    is_numeric = not model and package in ("numpy", "scipy", "math")
    if is_numeric:
        kept_count = int(name in VIEW_FUNCTIONS.split())
        arguments = (*arguments[:kept_count], *lower_arrays(arguments[kept_count:]))
        keywords = {key: lower_arrays(value) for key, value in keywords.items()}
    try:
        result = (model or function)(*arguments, **keywords)
    except Exception as error:
        if not has_symbols or model in (BUILTIN_MODELS[len], BUILTIN_MODELS[next]) or isinstance(error, LookupError):
            raise
        cause = f"`{name}` cannot be traced with these arguments ({error})"
        raise UntraceableError(cause, PLAIN_CODE_ADVICE) from None
    if isinstance(result, Iterator):
        result = list(itertools.islice(result, MAX_ITERATOR_LENGTH + 1))
        if len(result) > MAX_ITERATOR_LENGTH:
            raise UntraceableError(f"`{name}` gives an endless iterator", "use `range`")
    return lift_arrays(result) if is_numeric else result


def get_array_attribute(value: Any, name: str) -> Any:
    """An attribute of an array or a symbol."""
    if isinstance(value, Symbol):
        getattr(value.type(1), name)
        if name in ("real", "copy"):
            return value if name == "real" else lambda: value
        if name == "is_integer":
            return lambda: value == round(value)
    array = as_array(value)
    if name == "astype" and not isinstance(value, np.ndarray):
        return lambda dtype: ARRAY_METHODS[name](array, dtype)[()]
    if name == "sort":
        return lambda axis=-1: set_item(array, ..., sort_array(array, axis))
    if name in ARRAY_METHODS:
        return functools.partial(ARRAY_METHODS[name], array)
    if name in ("dtype", "flat"):
        return get_dtype(array) if name == "dtype" else array.reshape(-1)
    attribute = getattr(array, name)
    if name in ("resize", "put", "partition", "view"):
        raise UntraceableError(f"it calls an array's `{name}`", "build a new array")
    is_function = callable(attribute) and name not in ("reshape", "transpose", "flatten")
    return functools.partial(getattr(np, name), array) if is_function and hasattr(np, name) else attribute


class Dispatcher:
    """`run_function` interprets a function of the plant, given its positional and keyword arguments."""

    def __init__(self, run_function: Callable[[Any, Sequence[Any], dict[str, Any]], Any]) -> None:
        self.run_function = run_function
        self.reflection: dict[Any, Callable[..., Any]] = {
            getattr: self.get_optional_attribute,
            hasattr: lambda *arguments: split_value(
                self.get_optional_attribute(*arguments, MISSING), lambda value: value is not MISSING
            ),
            setattr: self.set_attribute,
        }

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, Choice):
            return split_value(function, lambda option: self.call(option, *arguments, **keywords))
        if isinstance(function, Opaque):
            function.reject()
        if isinstance(function, Closure):
            return function(*arguments, **keywords)
        if isinstance(function, functools.partial):
            return self.call(function.func, *function.args, *arguments, **function.keywords | keywords)
        if model := look_up_model(self.reflection, function):
            return model(*arguments, **keywords)
        owner = getattr(function, "__self__", None)
        if isinstance(owner, GENERATOR_TYPES):
            if not any(owner is generator for generator in GLOBAL_GENERATORS):
                raise UntraceableError("it draws from a generator that it does not own", "use `self.np_random`")
            function = getattr(build_source(type(owner), owner), function.__name__)
        elif isinstance(function, types.MethodType) and not is_tracer(get_package(function)):
            return self.call(function.__func__, heap.clones.get(id(owner), owner), *arguments, **keywords)
        elif not look_up_model(BUILTIN_MODELS, function):
            if hasattr(function, "registry") and hasattr(function, "dispatch"):
                function = function.dispatch(type(arguments[0]))
            elif hasattr(function, "cache_info") or get_package(type(function)) == "numba":
                function = function.__wrapped__
            if is_plant_function(function):
                return self.run_function(function, arguments, keywords)
            if isinstance(function, type) and issubclass(function, BaseException):
                return function(*("..." if is_symbolic(argument) else argument for argument in arguments))
            if isinstance(function, type) and is_plant_class(function):
                return self.create_instance(function, arguments, keywords)
            if method := find_plant_method(function, "__call__"):
                return self.call(method, function, *arguments, **keywords)
        return self.call_resolved(function, list(arguments), keywords)

    def call_resolved(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if look_up_model(BUILTIN_MODELS, function) is ignore_call:
            return None
        if isinstance(function, type) and issubclass(function, Enum):
            return resolve(lambda value: function(operator.index(value) if is_symbolic(value) else value), *arguments)
        if function in (len, abs) and (method := find_plant_method(arguments[0], f"__{function.__name__}__")):
            return self.call(method, *arguments)
        if function in (map, filter, functools.reduce) and callable(arguments[0]):
            arguments[0] = functools.partial(self.call, arguments[0])
        if callable(keywords.get("key")):
            keywords["key"] = functools.partial(self.call, keywords["key"])

        def call_with(_owner: Any, *values: Any) -> Any:
            named = dict(zip(keywords, values[len(arguments) :], strict=True))
            return call_library(function, *values[: len(arguments)], **named)

        return resolve(call_with, getattr(function, "__self__", None), *arguments, *keywords.values())

    def create_instance(self, cls: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if not is_plant_function(cls.__init__):
            # The generated constructor of a dataclass or a named tuple.
            return resolve(lambda: cls(*arguments, **keywords))
        instance = object.__new__(cls)
        self.call(cls.__init__, instance, *arguments, **keywords)
        return instance

    def get_attribute(self, value: Any, name: str, default: Callable[[], Any] | None = None) -> Any:
        """`default` gives the result for an attribute that does not exist."""
        if isinstance(value, Choice):
            return split_value(value, lambda option: self.get_attribute(option, name, default))
        if isinstance(value, Opaque):
            return ignore_call if name in ("append", "appendleft", "extend") else value
        if isinstance(value, History):
            if name != "append":
                raise UntraceableError(f"it calls `{name}` on a list that grows at each step", HISTORY_ADVICE)
            return functools.partial(append_to_history, value)
        try:
            if is_lifted(value) or isinstance(value, Symbol):
                return get_array_attribute(value, name)
            if isinstance(value, np.ndarray | np.generic):
                return get_array_attribute(value, name) if callable(getattr(value, name)) else getattr(value, name)
            if isinstance(value, type | types.ModuleType):
                return heap.import_value(getattr(value, name), name)
            if not is_plant_class(type(value)) or isinstance(value, tuple):
                return getattr(value, name)
            return self.get_instance_attribute(value, name, default)
        except AttributeError:
            if default is None:
                raise
        return default()

    def get_instance_attribute(self, instance: Any, name: str, default: Callable[[], Any] | None) -> Any:
        member = find_class_attribute(type(instance), name)
        if isinstance(member, property):
            return self.call(member.fget, instance)

        def get_inherited() -> Any:
            if isinstance(member, functools.cached_property):
                self.set_attribute(instance, name, result := self.call(member.func, instance))
                return result
            if member is not MISSING and not isinstance(member, types.MemberDescriptorType):
                is_descriptor = hasattr(type(member), "__get__")
                return member.__get__(instance, type(instance)) if is_descriptor else heap.import_value(member, name)
            with contextlib.suppress(*[AttributeError] if default else []):
                if method := find_plant_method(instance, "__getattr__"):
                    return self.call(method, instance, name)
                raise AttributeError(f"{type(instance).__name__!r} object has no attribute {name!r}")
            return default and default()

        if name == "__dict__":
            raise UntraceableError("it uses `__dict__`", "name the attributes")
        return replace_missing(get_fields(instance).get(name, MISSING), get_inherited)

    def get_optional_attribute(self, value: Any, name: Any, *default: Any) -> Any:
        get_default = (lambda: default[0]) if default else None
        return split_value(name, lambda text: self.get_attribute(value, text, get_default))

    def set_attribute(self, instance: Any, name: str, value: Any) -> None:
        if isinstance(instance, Choice):
            split_value(instance, lambda option: self.set_attribute(option, name, value))
        elif isinstance(member := find_class_attribute(type(instance), name), property):
            self.call(member.fset, instance, value)
        elif isinstance(instance, types.SimpleNamespace) or is_plant_class(type(instance)):
            if find_plant_method(instance, "__setattr__"):
                raise UntraceableError("its class defines `__setattr__`", "use a property")
            with heap.change(instance):
                setattr(instance, name, value)
        else:
            advice = "keep the state in attributes of the environment"
            raise UntraceableError(f"it sets `{name}` of a {type(instance).__name__} object", advice)

    def get_item(self, container: Any, key: Any) -> Any:
        if method := find_plant_method(container, "__getitem__"):
            return self.call(method, container, key)
        if type(container) is dict and type(key) is str:
            return replace_missing(container.get(key, MISSING), lambda: dict[str, Any]()[key])
        return resolve(get_item, container, key)

    def set_item(self, container: Any, key: Any, value: Any) -> None:
        if method := find_plant_method(container, "__setitem__"):
            self.call(method, container, key, value)
        elif type(container) is dict and type(key) is str:
            set_item(container, key, value)
        else:
            resolve(set_item, container, key, value)

    def apply_operator(self, name: str, *operands: Any) -> Any:
        """`name` is that of a function in `operator`."""
        if name != "matmul" and all(map(is_number, operands)) and not name.endswith(("and", "or", "shift")):
            return get_operator(name)(*operands)
        return resolve(functools.partial(self.apply_resolved_operator, name), *operands)

    def apply_resolved_operator(self, name: str, *operands: Any) -> Any:
        for operand in operands:
            if isinstance(operand, Opaque):
                return operand
        for method_name, ordered in [(f"__{name}__", operands), (f"__r{name}__", operands[::-1])]:
            method = find_plant_method(ordered[0], method_name)
            if method and (result := self.call(method, *ordered)) is not NotImplemented:
                return result
        if name == "matmul":
            return call_universal_function(np.matmul, *operands)
        if isinstance(operands[0], str) and name == "mod" and is_symbolic(operands):
            return FORMATTED_TEXT
        has_array = any(isinstance(operand, np.ndarray) for operand in operands)
        has_numpy_float = any(issubclass(BUILTIN_MODELS[type](operand), np.floating) for operand in operands)
        is_numeric = all(is_number(operand) or isinstance(operand, list | tuple | np.ndarray) for operand in operands)
        if is_numeric and (has_array or has_numpy_float):
            return apply_elementwise(OPERATORS[name], get_operator(name), *operands)
        return get_operator(name)(*operands)

    def apply_in_place(self, name: str, target: Any, operand: Any) -> Any:
        def apply_resolved(target: Any, operand: Any) -> Any:
            if method := find_plant_method(target, f"__i{name}__"):
                return self.call(method, target, operand)
            if isinstance(target, list | deque | dict | set):
                with heap.change(target):
                    return get_operator(f"i{name}")(target, operand)
            result = self.apply_operator(name, target, operand)
            if not isinstance(target, np.ndarray):
                return result
            set_item(target, ..., result)
            return target

        return resolve(apply_resolved, target, operand)

    def check_contains(self, container: Any, item: Any) -> Any:
        if isinstance(container, spaces.Space):
            return check_membership(container, item)
        if is_number(item) and isinstance(container, list | tuple | deque | set | frozenset | dict | np.ndarray):
            members = container.flat if isinstance(container, np.ndarray) else container
            return compute_any([self.apply_operator("eq", item, member) for member in members])
        return item in container


def replace_missing(value: Any, get_replacement: Callable[[], Any]) -> Any:
    """`value` on the current path, or `get_replacement()` where it is `MISSING`."""
    value = restrict_value(value)
    if value is MISSING or (isinstance(value, Choice) and any(option is MISSING for _, option in value.options)):
        return split_value(value, lambda option: get_replacement() if option is MISSING else option)
    return value


def append_to_history(history: History, item: Any) -> None:
    with heap.change(history):
        history.append(item)
