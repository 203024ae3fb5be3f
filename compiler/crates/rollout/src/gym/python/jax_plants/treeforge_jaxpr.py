"""Imports a jaxpr into a graph. An array becomes a NumPy array of nodes, and loops are unrolled."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from treeforge_jax_arithmetic import UnsupportedError, apply_arithmetic, build_array, map_elements, solve_linear_system
from treeforge_jax_indexing import apply_indexing, choose_array
from treeforge_jax_random import Key, RandomImporter, get_key_type, is_key_type, wrap_keys

from treeforge_graph import Graph, Node
from treeforge_model import UntraceableError

JAX_DIRECTORY = os.path.dirname(jax.__file__) + os.sep
CALLS = ("jit", "pjit", "closed_call", "core_call", "checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call")
SAMPLERS = {"_uniform": "uniform", "_normal_real": "normal", "_randint": "randint"}
# A `while` whose condition varies is unrolled until the condition is false for every state.
MAX_CONDITIONAL_ITERATIONS = 64
MAX_OPERATION_COUNT = 300_000


@dataclasses.dataclass(frozen=True, eq=False)
class Unsupported:
    """The attribute of a leaf that stands for a result that cannot be imported. It is an error only if it is used."""

    cause: str
    advice: str
    location: str | None


def list_bodies(equation: Any) -> list[Any]:
    """The jaxprs among the parameters of `equation`."""
    items = [item for value in equation.params.values() for item in (value if isinstance(value, tuple) else [value])]
    return [item for item in items if isinstance(item, ClosedJaxpr | Jaxpr)]


def count_operations(equation: Any) -> int:
    """About the number of scalar operations of `equation`, with one iteration for a `while`."""
    if bodies := list_bodies(equation):
        count = sum(count_operations(item) for body in bodies for item in body.eqns)
        return max(count, 1) * int(equation.params.get("length", 1))
    name, results = equation.primitive.name, [math.prod(getattr(item.aval, "shape", ())) for item in equation.outvars]
    if name == "dot_general":
        (axes, _), _ = equation.params["dimension_numbers"]
        return int(2 * results[0] * math.prod(equation.invars[0].aval.shape[axis] for axis in axes))
    if name == "sort":
        return int(sum(results) * equation.outvars[0].aval.shape[equation.params["dimension"]])
    return int(equation.invars[0].aval.size if name.startswith(("reduce_", "arg")) else max(sum(results), 1))


def find_source_line(equation: Any) -> str | None:
    """The innermost line outside JAX that led to `equation`."""
    for frame in getattr(equation.source_info.traceback, "frames", ()):
        if not frame.file_name.startswith((JAX_DIRECTORY, "<")):
            return f"{frame.file_name}:{frame.line_num}"
    return None


def get_library_name(equation: Any) -> str | None:
    """The name of the function that `equation` calls, if it is one of JAX's own."""
    if equation.primitive.name not in ("jit", "pjit"):
        return None
    source = getattr(equation.params["jaxpr"].jaxpr.debug_info, "func_src_info", None) or ""
    return str(equation.params["name"]) if JAX_DIRECTORY in source else None


def get_constant_values(array: Any) -> Any:
    """The numbers in `array`, or None unless all are constants."""
    if not all(isinstance(node, Node) and node.is_constant for node in array.flat):
        return None
    return np.array([node.attribute for node in array.flat]).reshape(array.shape)


class Importer:
    """A loop of more than `max_loop_operations` is unsupported."""

    def __init__(self, graph: Graph, max_loop_operations: int = MAX_OPERATION_COUNT) -> None:
        self.graph, self.max_loop_operations = graph, max_loop_operations
        self.random = RandomImporter(graph)
        self.operation_count = 0
        # JAX caches the jaxprs of its own functions, so a line inside one may belong to an earlier call.
        self.library_call: Any = None
        # The equation that first drew from each key.
        self.sampler_calls: dict[Key, Any] = {}

    def convert_constant(self, value: Any) -> Any:
        if is_key_type(getattr(value, "dtype", float)):
            return wrap_keys(self.convert_constant(jax.random.key_data(value)))
        array = np.asarray(value)
        self.add_operations(array.size // 4)
        return map_elements(self.graph.add_constant, array.real.astype(float))

    def add_operations(self, count: int) -> None:
        self.operation_count += count
        if max(self.operation_count, len(self.graph.nodes)) > MAX_OPERATION_COUNT:
            raise UntraceableError(f"a step has more than {MAX_OPERATION_COUNT} operations")

    def import_jaxpr(self, jaxpr: Any, arguments: Sequence[Any]) -> list[Any]:
        """The results of `jaxpr`, which may be closed."""
        values = dict(zip(getattr(jaxpr, "jaxpr", jaxpr).invars, arguments, strict=True))
        if isinstance(jaxpr, ClosedJaxpr):
            values.update(zip(jaxpr.jaxpr.constvars, map(self.convert_constant, jaxpr.consts), strict=True))
            jaxpr = jaxpr.jaxpr

        def read(atom: Any) -> Any:
            if isinstance(atom, Literal):
                return self.convert_constant(np.asarray(atom.val, atom.aval.dtype))
            return values[atom]

        for equation in jaxpr.eqns:
            # Printing and checking have no results.
            if equation.outvars:
                results = self.import_equation(equation, list(map(read, equation.invars)))
                values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def import_equation(self, equation: Any, operands: list[Any]) -> list[Any]:
        try:
            return self.apply_primitive(equation, operands)
        except UnsupportedError as error:
            if (results := self.evaluate_constants(equation, operands)) is not None:
                return results
            cause = f"the primitive `{equation.primitive.name}` {error}".rstrip() + " is not supported"
        advice = "compute it with arithmetic and loops of a fixed length, or in `reset_env`"
        location = find_source_line(self.library_call or equation)

        def add_leaves(result: Any) -> Any:
            is_key = is_key_type(result.dtype)
            shape = (*result.shape, get_key_type()[1]) if is_key else result.shape
            self.add_operations(math.prod(shape))
            attributes = [Unsupported(cause, advice, location) for _ in range(math.prod(shape))]
            leaves = build_array([self.graph.add_leaf("uniform", attribute) for attribute in attributes], shape)
            return wrap_keys(leaves) if is_key else leaves

        return [add_leaves(variable.aval) for variable in equation.outvars]

    def evaluate_constants(self, equation: Any, operands: list[Any]) -> list[Any] | None:
        """The results by JAX itself, if all operands are real constants."""
        values, variables = list(map(get_constant_values, operands)), [*equation.invars, *equation.outvars]
        is_real = all(isinstance(item.aval.dtype, np.dtype) and item.aval.dtype.kind in "biuf" for item in variables)
        if equation.effects or not is_real or any(value is None for value in values):
            return None
        with contextlib.suppress(Exception):
            arrays = [value.astype(atom.aval.dtype) for value, atom in zip(values, equation.invars, strict=True)]
            results = equation.primitive.bind(*arrays, **equation.params)
            return list(map(self.convert_constant, results if equation.primitive.multiple_results else [results]))
        return None

    def apply_primitive(self, equation: Any, operands: list[Any]) -> list[Any]:
        name, parameters, result = equation.primitive.name, equation.params, equation.outvars[0].aval
        if name in CALLS:
            return self.import_call(equation, operands)
        if name == "cond":
            return self.import_branches(parameters["branches"], operands[0], operands[1:])
        if name == "while":
            return self.unroll_while(parameters, operands)
        if name == "scan":
            return self.unroll_scan(equation, operands)
        self.add_operations(count_operations(equation))
        if name == "div" and isinstance(equation.invars[1], Literal) and result.dtype.kind == "f":
            # As XLA does, which decides the step at which a multiple of the time reaches a threshold.
            reciprocal = apply_arithmetic(self.graph, name, parameters, [self.graph.one, operands[1]], result)
            name, operands = "mul", [operands[0], *reciprocal]
        rules = partial(apply_indexing, self.graph), self.random.apply_primitive, partial(apply_arithmetic, self.graph)
        for rule in rules:
            if (results := rule(name, parameters, operands, result)) is not None:
                return list(results)
        raise UnsupportedError

    def import_call(self, equation: Any, operands: list[Any]) -> list[Any]:
        outer_call, name = self.library_call, get_library_name(equation)
        self.library_call = outer_call or (equation if name else None)
        try:
            if name and (result := self.import_library_function(name, equation, operands)) is not None:
                return [result]
            return self.import_jaxpr(list_bodies(equation)[0], operands)
        finally:
            self.library_call = outer_call

    def import_library_function(self, name: str, equation: Any, operands: list[Any]) -> Any:
        """The result of a function whose own jaxpr is unsupported or much longer; None for any other."""
        f, result = self.graph.apply, equation.outvars[0].aval
        if name in SAMPLERS:
            self.add_operations(result.size)
            for key in operands[0].flat:
                self.sampler_calls.setdefault(key, self.library_call)
            # Keyword arguments are sorted, so the upper limit may come first.
            argument_names = getattr(equation.params["jaxpr"].jaxpr.debug_info, "arg_names", None) or ()
            limits = operands[:0:-1] if tuple(argument_names[1:]) == ("maxval", "minval") else operands[1:]
            return self.random.sample(SAMPLERS[name], result, operands[0], *limits)
        # `vmap` leaves a function's name, but may align its operands by other rules than NumPy's.
        is_elementwise = len(operands) == 2 and all(item.shape in ((), result.shape) for item in operands)
        if name == "remainder" and is_elementwise:
            return map_elements(partial(f, "mod"), *operands)
        if name == "floor_divide" and is_elementwise and result.dtype.kind in "iu":
            return map_elements(lambda a, b: f("floor", f("div", a, b)), *operands)
        if name == "solve" and operands[0].ndim == 2 and operands[1].shape[:1] == operands[0].shape[:1]:
            self.add_operations(operands[0].size * (len(operands[0]) + operands[1].size // len(operands[0])))
            return solve_linear_system(self.graph, *operands) if operands[1].ndim <= 2 else None
        return self.import_interpolation(equation, *operands) if name == "_interp" and len(operands) == 3 else None

    def import_interpolation(self, equation: Any, x: Any, *tables: Any) -> Any:
        xs, ys = map(get_constant_values, tables)
        if xs is None or ys is None or xs.ndim != 1 or ys.ndim != 1 or len(xs) < 2 or not (np.diff(xs) > 0).all():
            return None
        # Extrapolation is a static argument, which shows only in the values beyond the ends.
        for outside, expected in [(2 * xs[0] - xs[-1], ys[0]), (2 * xs[-1] - xs[0], ys[-1])]:
            arguments = [self.convert_constant(np.full(x.shape, outside)), *tables]
            if np.any(get_constant_values(self.import_jaxpr(equation.params["jaxpr"], arguments)[0]) != expected):
                return None
        return map_elements(lambda node: self.graph.interpolate(node, xs.tolist(), ys.tolist()), x)

    def import_branches(self, branches: Sequence[Any], index: Any, operands: list[Any]) -> list[Any]:
        if index[()].is_constant:
            return self.import_jaxpr(branches[int(np.clip(index[()].attribute, 0, len(branches) - 1))], operands)
        results = [self.import_jaxpr(branch, operands) for branch in branches]
        return [choose_array(self.graph, index, cases) for cases in zip(*results, strict=True)]

    def unroll_while(self, parameters: dict[str, Any], operands: list[Any]) -> list[Any]:
        """The carry advances unconditionally, so that a counter in it stays a constant."""
        graph, first, second = self.graph, parameters["cond_nconsts"], parameters["body_nconsts"]
        result = carry = operands[first + second :]
        is_running, conditional_count, initial_count = graph.one, 0, self.operation_count
        while True:
            (condition,) = self.import_jaxpr(parameters["cond_jaxpr"], operands[:first] + carry)
            if condition.ndim or conditional_count > MAX_CONDITIONAL_ITERATIONS:
                raise UnsupportedError("with a number of iterations that depends on the state")
            if (is_running := graph.apply("and", is_running, condition[()])) is graph.zero:
                return result
            if self.operation_count - initial_count > self.max_loop_operations // 2:
                raise UnsupportedError(f"with more than {self.max_loop_operations // 2} operations")
            self.add_operations(1)
            conditional_count += not is_running.is_constant
            carry = self.import_jaxpr(parameters["body_jaxpr"], operands[first : first + second] + carry)
            result = [choose_array(graph, is_running, cases) for cases in zip(result, carry, strict=True)]

    def unroll_scan(self, equation: Any, operands: list[Any]) -> list[Any]:
        if count_operations(equation) > self.max_loop_operations:
            raise UnsupportedError(f"with more than {self.max_loop_operations} operations")
        parameters = equation.params
        constant_count, carry_count = parameters["num_consts"], parameters["num_carry"]
        constants, carry = operands[:constant_count], operands[constant_count : constant_count + carry_count]
        stacks = [np.empty(variable.aval.shape, object) for variable in equation.outvars[carry_count:]]
        for step in range(parameters["length"])[:: -1 if parameters["reverse"] else 1]:
            slices = [array[step, ...] for array in operands[constant_count + carry_count :]]
            results = self.import_jaxpr(parameters["jaxpr"], constants + carry + slices)
            carry = results[:carry_count]
            for stack, array in zip(stacks, results[carry_count:], strict=True):
                stack[step, ...] = array
        return carry + stacks
