"""Finds a function's syntax tree, and tells the plant's own code from libraries."""

import ast
import functools
import linecache
import os
import sysconfig
from types import CodeType
from typing import Any

from treeforge_inventory import is_installed

# Their functions run natively. Apart from the exceptions in `treeforge_calls`, they have no side effects.
NATIVE_PACKAGES = (
    "builtins math cmath operator itertools functools collections copy bisect statistics dataclasses enum typing "
    "types numbers abc numpy scipy"
)
# Their objects are not searched for state, and their functions are not interpreted.
FOREIGN_PACKAGES = "pandas matplotlib pygame torch jax jaxlib numba casadi control sympy sklearn Box2D mujoco"
# The Python package gives such a file name to a notebook's code, and puts its source into `linecache`.
PICKLED_PREFIX = "<pickled "


def get_package(definition: Any) -> str:
    """The top-level package of a function, a class or an object."""
    module = getattr(definition, "__module__", None) or type(getattr(definition, "__self__", definition)).__module__
    return str(module).partition(".")[0].lstrip("_")


@functools.cache
def is_plant_code(filename: str, package: str) -> bool:
    """Whether a file is the user's or Gymnasium's, or that of a package which the tracer does not know."""
    if filename.startswith(PICKLED_PREFIX):
        return True
    if is_installed(filename):
        return package not in NATIVE_PACKAGES.split() + FOREIGN_PACKAGES.split()
    return os.path.isfile(filename) and not filename.startswith(sysconfig.get_path("stdlib")) and not is_tracer(package)


def is_tracer(package: str) -> bool:
    return package.startswith("treeforge_") and package != "treeforge_user_plant"


def mangle_names(node: ast.AST, class_name: str) -> None:
    """Renames private attributes as the compiler does."""
    if isinstance(node, ast.Attribute) and class_name and node.attr.startswith("__") and not node.attr.endswith("__"):
        node.attr = f"_{class_name}{node.attr}"
    for child in ast.iter_child_nodes(node):
        mangle_names(child, node.name.lstrip("_") if isinstance(node, ast.ClassDef) else class_name)


@functools.cache
def list_definitions(filename: str) -> list[ast.FunctionDef | ast.Lambda]:
    module = ast.parse("".join(linecache.getlines(filename)), filename)
    mangle_names(module, "")
    return [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def has_same_constants(definition: ast.Lambda, code: CodeType) -> bool:
    """Whether `definition` compiles to the names and constants of `code`. Free variables compile as globals."""
    module = compile(ast.Expression(definition), code.co_filename, "eval")
    other = next(item for item in module.co_consts if isinstance(item, CodeType))
    is_same = (other.co_varnames, other.co_consts) == (code.co_varnames, code.co_consts)
    if code.co_freevars:
        return is_same and set(other.co_names) == {*code.co_names, *code.co_freevars}
    return is_same and (other.co_names, other.co_code) == (code.co_names, code.co_code)


@functools.cache
def find_definition(code: CodeType, filename: str) -> ast.FunctionDef | ast.Lambda | None:
    """`filename` is that of `code`, whose equality ignores it."""
    candidates = [
        node
        for node in list_definitions(filename)
        if getattr(node, "name", "<lambda>") == code.co_name
        and min(item.lineno for item in [node, *getattr(node, "decorator_list", ())]) == code.co_firstlineno
    ]
    if len(candidates) > 1:
        candidates = [node for node in candidates if isinstance(node, ast.Lambda) and has_same_constants(node, code)]
    return candidates[0] if len(set(map(ast.dump, candidates))) == 1 else None


def format_location(filename: str, line_number: int) -> str:
    return f"{filename.removeprefix(os.getcwd() + os.sep)}:{line_number}"
