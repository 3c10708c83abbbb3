"""Formulas as MathML, which browsers draw without a script or a network. Also a Sphinx extension that uses it."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert


def mathml(latex: str, *, block: bool) -> str:
    return str(convert(latex, display="block" if block else "inline"))


def _visit(translator: Any, node: nodes.Element) -> None:
    translator.body.append(mathml(node.astext(), block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def setup(app: Any) -> dict[str, bool]:
    app.add_html_math_renderer("mathml", (_visit, None), (_visit, None))
    return {"parallel_read_safe": True}
