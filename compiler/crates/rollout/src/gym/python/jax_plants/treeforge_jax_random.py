"""`jax.random` in a graph.

A derived key's words and a sampler's results are leaves that describe how JAX computes them. The equations draw
numbers of their own, and `RandomValues` recovers those that a recorded step drew.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from treeforge_jax_arithmetic import UnsupportedError, build_array, compute_erf_inv, map_elements

from treeforge_graph import UNBOUNDED, Bounds, Evaluator, Graph, Node, list_nodes

# Keys are processed in chunks of one size, so that each function is compiled once.
CHUNK_SIZE = 2048
WORD_BOUNDS: Bounds = (0, 2**32 - 1, True)
SAMPLERS = ("uniform", "normal", "randint")


@dataclasses.dataclass(frozen=True)
class Key:
    words: tuple[Node, ...]


@dataclasses.dataclass(frozen=True)
class RandomCall:
    """A call of a function of `jax.random`. `arguments` start with the key's words, if it takes a key."""

    function: str
    arguments: tuple[Node, ...]
    shape: tuple[int, ...] = ()
    dtype: Any = None


@dataclasses.dataclass(frozen=True)
class RandomElement:
    """The attribute of a leaf: the element with the flat `index` of a call's result."""

    call: RandomCall
    index: int


@functools.cache
def get_key_type() -> tuple[Any, int]:
    """The dtype of a key of the default generator, and its number of words."""
    key = jax.eval_shape(jax.random.key, 0)
    return key.dtype, jax.eval_shape(jax.random.key_data, key).size


def is_key_type(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def wrap_keys(words: Any) -> Any:
    """One key for each row of `words`."""
    return build_array([Key(tuple(row)) for row in words.reshape(-1, words.shape[-1])], words.shape[:-1])


def unwrap_keys(keys: Any) -> Any:
    return build_array([word for key in keys.flat for word in key.words], (*keys.shape, get_key_type()[1]))


class RandomImporter:
    """Creates the leaves for keys and draws. A leaf that is the same at every step is a parameter."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # A key's bits at an index give one number, whichever continuous sampler reads them.
        self.continuous_draws: dict[tuple[Key, int], Node] = {}

    def add_leaf(self, call: RandomCall, index: int, bounds: Bounds) -> Node:
        is_invariant = all(node.is_invariant for node in call.arguments)
        operation = "parameter" if is_invariant else "normal" if call.function == "normal" else "uniform"
        return self.graph.add_leaf(operation, RandomElement(call, index), bounds)

    def derive_keys(self, call: RandomCall) -> Any:
        shape = (*call.shape, get_key_type()[1])
        return wrap_keys(build_array([self.add_leaf(call, at, WORD_BOUNDS) for at in range(math.prod(shape))], shape))

    def apply_primitive(self, name: str, parameters: dict[str, Any], operands: list[Any], result: Any) -> Any:
        """The results of the primitive `name`, or None if it is not a function of keys."""
        if is_key_type(result.dtype) and result.dtype != get_key_type()[0]:
            raise UnsupportedError(f"on keys of type {result.dtype}")

        def derive_key(function: str, *arguments: Node) -> Any:
            return self.derive_keys(RandomCall(function, arguments))[()]

        def split_keys(keys: Any) -> Any:
            parts = [self.derive_keys(RandomCall("split", key.words, tuple(parameters["shape"]))) for key in keys.flat]
            return np.stack(parts).reshape(result.shape)

        rules: dict[str, Callable[..., Any]] = {
            "random_wrap": wrap_keys,
            "random_unwrap": unwrap_keys,
            "random_clone": lambda keys: keys,
            "random_seed": functools.partial(map_elements, functools.partial(derive_key, "seed")),
            "random_fold_in": functools.partial(
                map_elements, lambda key, data: derive_key("fold_in", *key.words, data)
            ),
            "random_split": split_keys,
        }
        return [rules[name](*operands)] if name in rules else None

    def draw_continuous(self, call: RandomCall, index: int) -> Node:
        f, identity = self.graph.apply, (Key(call.arguments), index)
        if identity not in self.continuous_draws:
            bounds = UNBOUNDED if call.function == "normal" else (0, 1, False)
            self.continuous_draws[identity] = self.add_leaf(call, index, bounds)
        draw = self.continuous_draws[identity]
        if draw.attribute.call.function == call.function:
            return draw
        if call.function == "uniform":
            return f("add", f("mul", f("erf", f("mul", draw, math.sqrt(0.5))), 0.5), 0.5)
        centred = f("max", f("sub", f("mul", draw, 2), 1), 2**-24 - 1)
        return f("mul", compute_erf_inv(self.graph, centred), math.sqrt(2))

    def draw_element(self, call: RandomCall, index: int, *limits: Node) -> Node:
        if not limits:
            return self.draw_continuous(call, index)
        f, (low, high) = self.graph.apply, limits
        span = f("max", f("sub", high, low), call.function == "randint")
        if call.function == "uniform":
            return f("add", f("mul", self.draw_continuous(call, index), span), low)
        draw = self.add_leaf(dataclasses.replace(call, arguments=(*call.arguments, low, span)), index, (0, 1, False))
        return f("add", f("min", f("floor", f("mul", draw, span)), f("sub", span, 1)), low)

    def sample(self, function: str, result: Any, keys: Any, *limits: Any) -> Any:
        """The result of the sampler `function`. Under `vmap`, the axes of `keys` are the leading ones."""
        if result.shape[: keys.ndim] != keys.shape or (keys.ndim and any(0 < a.ndim < result.ndim for a in limits)):
            raise UnsupportedError("under `vmap`")
        shape = result.shape[keys.ndim :]
        calls = map_elements(lambda key: RandomCall(function, key.words, shape, result.dtype), keys)
        indices = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), result.shape)
        return map_elements(self.draw_element, calls.reshape(keys.shape + (1,) * len(shape)), indices, *limits)


@functools.cache
def compile_call(function: str, shape: tuple[int, ...], dtype: Any) -> Any:
    """A function from rows of `uint32` arguments to rows of results."""
    word_count = get_key_type()[1]

    def call(arguments: Any) -> Any:
        if function == "seed":
            return jax.random.key_data(jax.random.key(arguments[0]))
        key, rest = jax.random.wrap_key_data(arguments[:word_count]), arguments[word_count:]
        if function == "randint":
            # The offset from the lower limit depends on the span alone.
            return (jax.random.randint(key, shape, 0, rest[1].astype(dtype), dtype) + 0.5) / rest[1]
        if function in SAMPLERS:
            return getattr(jax.random, function)(key, shape, dtype)
        return jax.random.key_data(
            jax.random.split(key, shape) if function == "split" else jax.random.fold_in(key, *rest)
        )

    return jax.jit(jax.vmap(lambda arguments: call(arguments).ravel()))


class RandomValues(Evaluator):
    """An evaluator on `sample_count` samples that computes keys and draws as JAX does. `read_source` gives the rest."""

    def __init__(self, read_source: Callable[[Node], Any], sample_count: int) -> None:
        super().__init__(self.compute_leaf)
        self.read_source, self.sample_count = read_source, sample_count
        self.call_results: dict[RandomCall, Any] = {}

    def evaluate_arguments(self, call: RandomCall) -> Any:
        columns = [np.broadcast_to(self.evaluate(node), self.sample_count) for node in call.arguments]
        with np.errstate(invalid="ignore"):
            return np.transpose(columns).astype(np.int64).astype(np.uint32)

    def compute_leaf(self, leaf: Node) -> Any:
        if not isinstance(leaf.attribute, RandomElement):
            return self.read_source(leaf)
        call = leaf.attribute.call
        if call not in self.call_results:
            rows = np.pad(self.evaluate_arguments(call), [(0, -self.sample_count % CHUNK_SIZE), (0, 0)], "edge")
            function = compile_call(call.function, call.shape, call.dtype)
            chunks = np.split(rows, len(rows) // CHUNK_SIZE)
            self.call_results[call] = np.concatenate(list(map(function, chunks)))[: self.sample_count]
        return self.call_results[call][:, leaf.attribute.index].astype(float)


def list_sources(roots: Iterable[Node]) -> list[Node]:
    """The leaves that `roots` read, directly or through keys and draws, other than constants and those leaves."""
    visited: set[Node] = set()
    sources = []
    while nodes := list_nodes(roots, visited.__contains__):
        visited.update(nodes)
        leaves = [node for node in nodes if not node.operands and not node.is_constant]
        sources += [leaf for leaf in leaves if not isinstance(leaf.attribute, RandomElement)]
        calls = [leaf.attribute.call for leaf in leaves if isinstance(leaf.attribute, RandomElement)]
        roots = [node for call in calls for node in call.arguments]
    return sources


def find_repeated_draws(values: RandomValues, masks: dict[Node, Any]) -> list[Node]:
    """The draws that share a key with another draw or sample. Each counts only in the samples of its mask."""
    rows = []
    for number, (draw, mask) in enumerate(masks.items()):
        call = draw.attribute.call
        words = values.evaluate_arguments(call)[np.broadcast_to(mask, values.sample_count), : get_key_type()[1]]
        labels = np.tile([draw.attribute.index, call.function == "randint", number], (len(words), 1))
        rows.append(np.hstack([words, labels]))
    if not rows:
        return []
    table = np.concatenate(rows)
    table = table[np.lexsort(table.T[::-1])]
    repeats = np.flatnonzero((table[1:, :-1] == table[:-1, :-1]).all(1))
    numbers = set(table[[*repeats, *repeats + 1], -1].tolist())
    return [draw for number, draw in enumerate(masks) if number in numbers]
