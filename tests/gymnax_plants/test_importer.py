"""Generated JAX functions give the same values after their import as in JAX."""

import random
import unittest

import worker_modules  # noqa: F401

# isort: split
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from treeforge_graph import Evaluator, Graph
from treeforge_jax_arithmetic import build_array
from treeforge_jax_random import list_sources
from treeforge_jaxpr import Importer, Unsupported
from treeforge_model import UntraceableError

SIZE = 4
SAMPLE_COUNT = 200
TABLE = np.array([0.5, -1.25, 2, 0.75, 3, -2], np.float32)
MATRIX = np.arange(24, dtype=np.float32).reshape(4, 6) ** 2 % 7


@jax.custom_jvp
def saturate(x):
    return x / (1 + jnp.abs(x))


saturate.defjvp(lambda primals, tangents: (saturate(*primals), tangents[0]))


def build_square(x):
    return x.reshape(2, 2)


def run_bounded_while(x, y, _):
    def is_running(carry):
        return (carry[0] < 5) & (carry[1].sum() < 2)

    return lax.while_loop(is_running, lambda carry: (carry[0] + 1, carry[1] + jnp.abs(y) / 4), (0, x))[1]


def scan_backwards(x, y, _):
    total, outputs = lax.scan(lambda carry, item: (0.5 * carry + item, carry * item), y[0], x, reverse=True)
    return outputs + total


# Each maps two vectors of floats and one of integers to a vector.
FUNCTIONS = [
    lambda x, y, n: x * y - x / (1 + y**2) + jnp.square(x) ** -0 + (2 + jnp.abs(x)) ** -3,
    lambda x, y, n: jnp.sin(x) + jnp.cos(y) + jnp.tan(jnp.tanh(x)) + jnp.arctan2(x, 1 + jnp.abs(y)) + jnp.arctan(y),
    lambda x, y, n: jnp.arcsin(saturate(x)) + jnp.arccos(saturate(y)) + jnp.arctanh(saturate(x)),
    lambda x, y, n: jnp.exp(x / 4) + jnp.expm1(y / 4) + jnp.exp2(x / 4) + 10 ** (y / 8) + jnp.log1p(x * x),
    lambda x, y, n: jnp.sinh(x / 4) - jnp.cosh(y / 4) + jnp.arcsinh(x) + jnp.arccosh(2 + y * y) + jnp.log10(1 + x * x),
    lambda x, y, n: lax.rsqrt(1 + x * x) + jnp.cbrt(y * y + 1) + jnp.abs(x) ** 1.5 + (1 + jnp.abs(x)) ** saturate(y),
    lambda x, y, n: jax.nn.sigmoid(x) + jax.nn.softplus(y) + jax.nn.relu(x) + jax.nn.softmax(y) + jnp.hypot(x, y),
    lambda x, y, n: lax.erf(x) + lax.erfc(y) + lax.erf_inv(0.999 * jnp.tanh(x / 2)),
    lambda x, y, n: jnp.floor(x) + jnp.ceil(y) + jnp.round(n / 2) + lax.round(n / 2) + jnp.sign(n) + jnp.trunc(y),
    lambda x, y, n: x % 1.37 + jnp.fmod(y, 1.37) + x // 0.77,
    lambda x, y, n: n % 3 + n // 2 + n % -3 + n // -4 + lax.div(n, 3) + lax.rem(n, 3),
    lambda x, y, n: (n & 3) + (n << 1) + (n >> 1) + ~n,
    lambda x, y, n: (n * 60).astype(np.uint8) // 32 + ((n.astype(np.int8) * 50) < 0),
    lambda x, y, n: (x > y) ^ (n == 1) | ~(x <= 0.1) & (n != 2) & jnp.isfinite(y) | (n >= 5),
    lambda x, y, n: jnp.where(x < y, x, n) + jnp.clip(x, -1, 0.5) + lax.clamp(-1.0, y, 2.0) + jnp.maximum(x, y),
    lambda x, y, n: jnp.select([n > 2, n > 0], [x, y], 7) + x.astype(int) + n.astype(bool),
    lambda x, y, n: x.sum() + jnp.prod(jnp.tanh(y)) + build_square(x).max(0).min() + jnp.any(n > 3) + jnp.all(n) + y,
    lambda x, y, n: jnp.cumsum(x) + lax.cummax(y, reverse=True) + jnp.cumprod(jnp.tanh(x)) + jnp.std(y),
    lambda x, y, n: x * jnp.argmax(n) + jnp.tile(jnp.argmin(build_square(n), 1), 2),
    lambda x, y, n: jnp.sort(x) + jnp.argsort(n) + jnp.median(y),
    lambda x, y, n: (MATRIX.T @ x)[1:5] / 16 + x @ y / 16 + (build_square(x) @ build_square(y).T).ravel() / 16,
    lambda x, y, n: jnp.einsum("ibk,bk->ib", jnp.outer(x, y).reshape(2, 2, 4), jnp.stack([x, y])).ravel() / 64,
    lambda x, y, n: jnp.linalg.solve(jnp.roll(jnp.eye(4), 1, 0) * 5 + jnp.tanh(jnp.outer(x, y)), y),
    lambda x, y, n: jnp.linalg.inv(MATRIX[:, :4] + 9 * jnp.eye(4)) @ x + jax.scipy.special.gammaln(TABLE[:4] + 2),
    lambda x, y, n: jnp.concatenate([x[::-2], y[1:3]]) + jnp.roll(x, 1) + build_square(y).T.ravel(),
    lambda x, y, n: lax.pad(x, 0.5, [(-1, -2, 1)]) + jnp.pad(y[:2], 1, "edge") + jnp.hstack(jnp.split(x, [1])[::-1]),
    lambda x, y, n: jnp.repeat(x[:2], 2) + jnp.arange(4) + jnp.diff(y, append=0) + sum(jnp.unstack(x)),
    lambda x, y, n: jnp.asarray(TABLE)[n] + x[n[0]] + y[n] + jnp.take(x, n, fill_value=3),
    lambda x, y, n: jnp.asarray(MATRIX)[n[0], n] + jnp.asarray(MATRIX)[:, n[1]] + jnp.outer(x, y)[n[2]] / 8,
    lambda x, y, n: jnp.take_along_axis(jnp.outer(x, y), jnp.abs(n)[:, None] % 4, 1)[:, 0] / 8,
    lambda x, y, n: lax.dynamic_slice(jnp.outer(x, y), n[:2], (2, 2)).ravel() / 8 + jnp.roll(x, n[3]),
    lambda x, y, n: lax.dynamic_update_slice(x, y[:2], n[:1]) + x.at[n[1]].set(y[0]) + x.at[2].mul(2),
    lambda x, y, n: x.at[n].add(y) + x.at[n].max(y, mode="clip") + build_square(x).at[:, n[0]].set(y[:2]).ravel(),
    lambda x, y, n: jnp.interp(x, np.sort(TABLE), TABLE) + jnp.interp(y, np.sort(TABLE), TABLE, left="extrapolate"),
    lambda x, y, n: jnp.interp(x, np.arange(4.0), y) + jnp.searchsorted(np.sort(TABLE) + 0.01, x),
    lambda x, y, n: lax.cond(x[0] > y[1], jnp.sin, jnp.cos, x) + lax.switch(n[0], [jnp.abs, jnp.tanh, jnp.negative], y),
    lambda x, y, n: lax.fori_loop(0, 3, lambda index, total: total.at[index].add(y[index + 1]), x),
    lambda x, y, n: lax.fori_loop(0, jnp.clip(n[0], 0, 3), lambda _, total: total / 2 + y, x),
    lambda x, y, n: jax.grad(lambda z: jnp.sum(jnp.sin(z) * y))(x) + jax.checkpoint(jnp.sin)(lax.stop_gradient(x)),
    lambda x, y, n: jax.vmap(lambda item, index: y[index] * item)(x, n) / 8,
    run_bounded_while,
    scan_backwards,
]


def compose_functions(functions, seed):
    """A program in which each function reads earlier results. It returns all of them."""

    def run_program(x, y, n):
        rng, vectors, results = random.Random(seed), [x, y], []
        for function in functions:
            results.append(function(*rng.sample(vectors, 2), jnp.roll(n, rng.randrange(SIZE))).astype(float))
            vectors.append(3 * jnp.sin(results[-1] / 3 + x))
        return results

    return run_program


def import_function(function, *arguments):
    """The results' nodes. The attribute of an argument's leaf is its index in the row of all arguments."""
    graph = Graph()
    arrays = [
        build_array([graph.add_leaf("state", SIZE * number + index, bounds) for index in range(SIZE)], [SIZE])
        for number, bounds in enumerate((-np.inf, np.inf, argument.dtype.kind == "i") for argument in arguments)
    ]
    return Importer(graph).import_jaxpr(jax.make_jaxpr(function)(*arguments), arrays)


def list_unsupported(array):
    return [leaf.attribute for leaf in list_sources(array.flat) if isinstance(leaf.attribute, Unsupported)]


class ImporterTest(unittest.TestCase):
    def assert_equivalent(self, functions, seed):
        rng, program = np.random.default_rng(seed), compose_functions(functions, seed)
        x, y = rng.uniform(-4, 4, (2, SAMPLE_COUNT, SIZE)).astype(np.float32)
        n = rng.integers(-6, 8, (SAMPLE_COUNT, SIZE), np.int32)
        rows = np.hstack([x, y, n], dtype=float)
        evaluator = Evaluator(lambda leaf: rows[:, leaf.attribute])
        expected_arrays = jax.jit(lambda *arrays: lax.map(lambda row: program(*row), arrays))(x, y, n)
        arrays = import_function(program, x[0], y[0], n[0])
        for function, array, expected in zip(functions, arrays, expected_arrays, strict=True):
            label = f"seed {seed}, the function at line {function.__code__.co_firstlineno}"
            self.assertEqual(list_unsupported(array), [], label)
            actual = np.transpose([np.broadcast_to(evaluator.evaluate(node), SAMPLE_COUNT) for node in array])
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3, err_msg=label)

    def test_generated_programs_agree_with_jax(self):
        functions = random.Random(0).sample(FUNCTIONS, len(FUNCTIONS))
        for seed, first in enumerate(range(0, len(functions), 6)):
            with self.subTest(seed=seed):
                self.assert_equivalent(functions[first : first + 6], seed)

    def test_unsupported_primitive_affects_only_the_results_that_read_it(self):
        def function(x):
            return x + 1, lax.digamma(x)

        supported, unsupported = import_function(function, np.ones(SIZE, np.float32))
        self.assertEqual(list_unsupported(supported), [])
        reason = list_unsupported(unsupported)[0]
        self.assertIn("`digamma`", reason.cause)
        self.assertEqual(reason.location, f"{__file__}:{function.__code__.co_firstlineno + 1}")

    def test_loop_that_only_the_state_bounds_is_unsupported(self):
        def function(x):
            return lax.while_loop(lambda y: y[0] > 0.01, lambda y: y / 2, x)

        (result,) = import_function(function, np.ones(SIZE, np.float32))
        self.assertIn("`while` with a number of iterations that depends", list_unsupported(result)[0].cause)

    def test_oversized_functions_are_rejected_before_they_are_expanded(self):
        x = np.ones(SIZE, np.float32)
        (result,) = import_function(lambda x: lax.fori_loop(0, 10**9, lambda _, y: jnp.sin(y), x), x)
        self.assertIn("`scan` with more than", list_unsupported(result)[0].cause)
        with self.assertRaisesRegex(UntraceableError, "more than 300000 operations"):
            import_function(lambda x: jnp.sin(jnp.tile(x, 10**8)).sum(), x)
