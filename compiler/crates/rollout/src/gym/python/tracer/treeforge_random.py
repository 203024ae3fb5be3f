"""Random draws, as functions of uniform and normal leaves.

Each draw also says how to repeat it on a real generator. A check then gives the equations the numbers that the real
plant drew, and the plant runs unmodified.
"""

import itertools
import math
import operator
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from treeforge_arrays import (
    apply_elementwise,
    as_array,
    build_array,
    is_symbolic,
    lift_arrays,
    lower_arrays,
    map_elements,
)
from treeforge_context import Draw, context
from treeforge_indexing import look_up
from treeforge_model import UntraceableError
from treeforge_symbols import Symbol, apply, cast_number, is_number, to_node, wrap_node

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
GLOBAL_GENERATORS: list[Any] = [np.random.mtrand._rand, random.random.__self__]  # type: ignore[attr-defined]
QUANTILE_COUNT = 1 << 14
# The methods that are tabulated, if their arguments are constant scalars.
TABULATED_DISTRIBUTIONS = (
    "beta binomial chisquare gamma geometric gumbel laplace logistic negative_binomial pareto poisson rayleigh "
    "standard_gamma standard_t triangular vonmises wald weibull betavariate gammavariate weibullvariate"
)
MAX_POISSON_COUNT = 128


def get_generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def to_shape(size: Any, *arguments: Any) -> tuple[int, ...]:
    if size is None:
        return np.broadcast_shapes(*(as_array(argument).shape for argument in arguments))
    return tuple(map(operator.index, [size] if is_number(size) else size))


def scale_and_shift(values: Any, scale: Any, offset: Any) -> Any:
    return map_elements(lambda value, factor, term: value * factor + term, values, scale, offset)


class Source:
    """A generator in a trace. `key` identifies its recorded states, and `generator` is a real one of its type."""

    def __init__(self, key: Any, generator: Any) -> None:
        self.key, self.generator = key, generator

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in TABULATED_DISTRIBUTIONS.split():
            raise UntraceableError(
                f"it calls the random generator's `{name}`",
                "draw with `normal`, `uniform`, `integers` or `choice`, or draw a table in `reset`",
            )
        return lambda *arguments, **keywords: self.draw_tabulated(name, *arguments, **keywords)

    def add_leaves(self, kind: str, shape: tuple[int, ...], replay: Callable[..., Any], *arguments: Any) -> Any:
        """An array of new leaves, or one leaf for an empty `shape`."""
        bounds = (0, 1, False) if kind == "uniform" else (-math.inf, math.inf, False)
        keys = ((len(context.draws), index) for index in range(math.prod(shape)))
        leaves = [context.graph.add_leaf(kind, key, bounds) for key in keys]
        context.draws.append(Draw(self.key, context.path, leaves, replay, list(map(to_node, arguments))))
        return build_array((Symbol(leaf, np.float64) for leaf in leaves), shape) if shape else Symbol(leaves[0], float)

    def draw_integer(self, low: Any, count: Any, replay: Callable[[Any, int], Any]) -> Any:
        """An integer from `low` to `low + count - 1`. `replay` draws one from 0 to `count - 1`."""
        fraction = self.add_leaves("uniform", (), lambda rng, n: (replay(rng, int(n)) + 0.5) / n, count)
        offset = apply("min", apply("floor", to_node(fraction * count)), to_node(count - 1))
        return wrap_node(apply("add", offset, to_node(low)), int)

    def draw_weighted(self, weights: Any, fraction: Any) -> Any:
        *thresholds, total = itertools.accumulate(weights)
        return sum(cast_number(fraction >= threshold / total, int) for threshold in thresholds)

    def draw_tabulated(self, name: str, *arguments: Any, size: Any = None, **keywords: Any) -> Any:
        """Interpolates the quantiles of a large seeded sample."""
        if is_symbolic([arguments, keywords]) or not all(map(is_number, [*arguments, *keywords.values()])):
            raise UntraceableError(
                f"it draws from `{name}` with arguments that are not constant numbers",
                "scale a draw with constant arguments, or draw a table in `reset`",
            )

        def draw(rng: Any, **options: Any) -> Any:
            return getattr(rng, name)(*arguments, **keywords, **options)

        if isinstance(self.generator, random.Random):
            rng = random.Random(0)
            samples = np.sort([draw(rng) for _ in range(4 * QUANTILE_COUNT)])
        else:
            samples = np.sort(draw(np.random.default_rng(0), size=16 * QUANTILE_COUNT))
        stride, is_integer = len(samples) // QUANTILE_COUNT, samples.dtype.kind == "i"
        quantiles = samples[stride // 2 :: stride].astype(float)

        def invert_draw(rng: Any) -> float:
            value = draw(rng)
            if is_integer:
                index = int(np.searchsorted(quantiles, value))
                return (index + 0.5) / QUANTILE_COUNT if value in quantiles[index : index + 1] else math.nan
            return float(np.interp(value, quantiles, np.linspace(0, 1, QUANTILE_COUNT), math.nan, math.nan))

        def draw_element() -> Any:
            fraction = self.add_leaves("uniform", (), invert_draw).node
            position = apply("mul", fraction, QUANTILE_COUNT - (not is_integer))
            index = apply("floor", position)
            value = context.graph.look_up(index, quantiles.tolist())
            if is_integer:
                return wrap_node(value, int)
            slope = context.graph.look_up(index, np.diff(quantiles, append=quantiles[-1]).tolist())
            return wrap_node(apply("add", value, apply("mul", slope, apply("sub", position, index))), float)

        return map_elements(lambda _: draw_element(), np.zeros(to_shape(size)))


class NumpySource(Source):
    """A `Generator` or a `RandomState`."""

    def random(self, size: Any = None, dtype: Any = None) -> Any:
        shape, options = to_shape(size), {} if dtype is None else {"dtype": dtype}
        return self.add_leaves("uniform", shape, lambda rng: rng.random(shape or None, **options))

    def standard_normal(self, size: Any = None, dtype: Any = None) -> Any:
        shape, options = to_shape(size), {} if dtype is None else {"dtype": dtype}
        return self.add_leaves("normal", shape, lambda rng: rng.standard_normal(shape or None, **options))

    def random_sample(self, size: Any = None) -> Any:
        return self.random(size)

    def rand(self, *shape: Any) -> Any:
        return self.random(shape)

    def randn(self, *shape: Any) -> Any:
        return self.standard_normal(shape)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return scale_and_shift(self.random(to_shape(size, low, high)), map_elements(operator.sub, high, low), low)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return scale_and_shift(self.standard_normal(to_shape(size, loc, scale)), scale, loc)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return apply_elementwise("exp", np.exp, self.normal(mean, sigma, size))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        shape = to_shape(size, scale)
        fractions = self.add_leaves("uniform", shape, lambda rng: -np.expm1(-rng.standard_exponential(shape or None)))
        return map_elements(lambda fraction, factor: -(-fraction).log1p() * factor, fractions, scale)

    def multivariate_normal(self, mean: Any, cov: Any) -> Any:
        if is_symbolic(cov):
            raise UntraceableError("it draws with a covariance that varies", "multiply `standard_normal` by a factor")
        left, singular_values, _ = np.linalg.svd(lower_arrays(cov))
        draws = self.standard_normal(len(left))
        return lift_arrays(as_array(mean) + as_array(left * np.sqrt(singular_values)).dot(draws))

    def integers(self, low: Any, high: Any = None, size: Any = None, endpoint: bool = False) -> Any:
        low, high = (0, low) if high is None else (low, high)
        method = "integers" if isinstance(self.generator, np.random.Generator) else "randint"

        def draw_element(first: Any, end: Any, _: object) -> Any:
            return self.draw_integer(first, end - first + endpoint, lambda rng, count: getattr(rng, method)(count))

        return map_elements(draw_element, low, high, np.zeros(to_shape(size)))

    def randint(self, low: Any, high: Any = None, size: Any = None) -> Any:
        return self.integers(low, high, size)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        if size is not None and not replace:
            raise UntraceableError("it draws without replacement", "draw a permutation in `reset`")
        items = None if is_number(a) else list(as_array(a))
        if p is None:
            indices = self.integers(a if items is None else len(items), size=size)
        else:
            indices = map_elements(lambda fraction: self.draw_weighted(p, fraction), self.random(size))
        if items is None:
            return indices
        if size is None:
            return look_up(to_node(indices), items)
        return map_elements(lambda index: look_up(to_node(index), items), indices)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        if size is None and not is_number(lam):
            return map_elements(self.poisson, lam)
        if not isinstance(lam, Symbol):
            return self.draw_tabulated("poisson", lam, size=size)
        max_mean = min(lam.node.high, 1.5 * context.sample(lam.node).max(initial=1))
        term_count = math.ceil(max_mean + 7 * math.sqrt(max_mean) + 4)
        if size is not None or term_count > MAX_POISSON_COUNT:
            return self.draw_tabulated("poisson", lam)
        context.require(apply("less_equal", lam.node, max_mean), f"the mean of `poisson` exceeds {max_mean:g}")

        def list_probabilities(mean: Any, first: Any, count: int) -> list[Any]:
            return list(itertools.accumulate(range(1, count), lambda term, k: term * mean / k, initial=first))

        def invert_draw(rng: Any, mean: float) -> float:
            probabilities = list_probabilities(mean, math.exp(-mean), rng.poisson(mean) + 1)
            return float(sum(probabilities) - probabilities[-1] / 2)

        fraction = self.add_leaves("uniform", (), invert_draw, lam)
        first = wrap_node(apply("exp", apply("neg", lam.node)), float)
        thresholds = itertools.accumulate(list_probabilities(lam, first, term_count))
        return sum(cast_number(fraction > threshold, int) for threshold in thresholds)


class StandardSource(Source):
    """A `random.Random`."""

    def random(self) -> Any:
        return self.add_leaves("uniform", (), lambda rng: rng.random())

    def uniform(self, a: Any, b: Any) -> Any:
        return a + (b - a) * self.random()

    def gauss(self, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        return mu + sigma * self.add_leaves("normal", (), lambda rng: rng.gauss(0, 1))

    def normalvariate(self, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        return mu + sigma * self.add_leaves("normal", (), lambda rng: rng.normalvariate(0, 1))

    def expovariate(self, lambd: Any = 1.0) -> Any:
        return cast_number(-(-self.random()).log1p() / lambd, float)

    def randrange(self, start: Any, stop: Any = None) -> Any:
        start, stop = (0, start) if stop is None else (start, stop)
        return self.draw_integer(start, stop - start, lambda rng, count: rng.randrange(count))

    def randint(self, a: Any, b: Any) -> Any:
        return self.randrange(a, b + 1)

    def choice(self, seq: Any) -> Any:
        return look_up(to_node(self.randrange(len(seq))), list(seq))

    def choices(self, population: Any, weights: Any = None, *, k: int = 1) -> Any:
        weights = [1] * len(population) if weights is None else weights
        return [look_up(to_node(self.draw_weighted(weights, self.random())), list(population)) for _ in range(k)]


def build_source(key: Any, generator: Any) -> Source:
    return (StandardSource if isinstance(generator, random.Random) else NumpySource)(key, generator)
