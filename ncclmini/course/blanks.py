"""Finds the `...` that a learner has not yet replaced."""

import ast
import inspect
from collections.abc import Mapping
from typing import Any


def entries(answer: object) -> dict[str, Any]:
    """The entries of a dict, list or tuple, by how a message names them."""
    if isinstance(answer, Mapping):
        return {repr(key): value for key, value in answer.items()}
    if isinstance(answer, list | tuple):
        return {f"entry {index}": value for index, value in enumerate(answer)}
    return {}


def blanks(answer: object) -> list[str]:
    """The names of the answer's unfinished parts: entries of a collection, or functions and methods."""
    if inspect.isclass(answer):
        return [name for method in vars(answer).values() if callable(method) for name in _stub(method)]
    if callable(answer):
        return _stub(answer)
    return [name for name, value in entries(answer).items() if _holds_blank(value)]


def _holds_blank(value: object, depth: int = 3) -> bool:
    if callable(value):
        return bool(blanks(value))
    return value is ... or (depth > 0 and any(_holds_blank(v, depth - 1) for v in entries(value).values()))


def _stub(function: Any) -> list[str]:
    """The function's name, if a statement in it is `...`, `name = ...` or `return ...`."""
    values = (node.value for node in _nodes(function) if isinstance(node, ast.Expr | ast.Assign | ast.Return))
    unfinished = any(isinstance(value, ast.Constant) and value.value is ... for value in values)
    return [getattr(function, "__name__", "your answer")] if unfinished else []


def is_empty(function: object) -> bool:
    """Whether the function's body is only `...` and a docstring."""
    body = next((node.body for node in _nodes(function) if isinstance(node, ast.FunctionDef)), [])
    return bool(body) and all(isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant) for s in body)


def _nodes(function: Any) -> list[ast.AST]:
    try:
        source = inspect.getsource(function)
        return list(ast.walk(ast.parse(f"if True:\n{source}" if source[0].isspace() else source)))
    except (OSError, TypeError, SyntaxError):
        return []
