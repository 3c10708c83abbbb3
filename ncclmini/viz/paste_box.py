"""A box to paste or upload a cluster's output into, with the reader's explanation below it."""

from html import escape
from typing import Any

import ipywidgets

from ncclmini.analysis.reading import read
from ncclmini.errors import NcclError
from ncclmini.formats.text import printable
from ncclmini.viz.figure import Figure
from ncclmini.viz.report import draw_report

# Jupyter drops a longer message from the browser, so we never see it and can only warn beforehand.
_LIMIT = "Up to 10 MB. For more, run ncclmini explain FILE."
_INVITATION = "Paste a log, nccl-tests' output, nvidia-smi topo -m or topology XML, and press Explain."
_STILL_LINES = 4


class PasteBox(ipywidgets.VBox):  # type: ignore[misc]
    """Starts with `text`, explained. Where widgets do not run, that first explanation stands in."""

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.area = ipywidgets.Textarea(text, placeholder=_INVITATION, rows=8, layout={"width": "99%"})
        self.explain = ipywidgets.Button(description="Explain", button_style="primary")
        self.upload = ipywidgets.FileUpload(description="Upload")
        self.clear = ipywidgets.Button(description="Clear")
        self.view = ipywidgets.HTML()
        self.explain.on_click(self._explain_text)
        self.upload.observe(self._explain_file, "value")
        self.clear.on_click(self._clear)
        limit = ipywidgets.Label(_LIMIT)
        self.children = (
            self.area,
            ipywidgets.HBox([self.explain, self.upload, self.clear, limit]),
            self.view,
        )
        self.still = _Still(text, self._explain_text())

    def _explain_text(self, _button: object = None) -> Figure:
        text = self.area.value
        # As bytes, so that a pasted line is never taken for the name of a file to open.
        figure = _explained(text.encode(errors="replace")) if text.strip() else _Words(_INVITATION)
        self._show(figure)
        return figure

    def _explain_file(self, _change: object) -> None:
        if self.upload.value:
            file = self.upload.value[0]
            self.area.value = ""
            self._show(_Words(f"From {file['name']}:"), _explained(bytes(file["content"])))
            self.upload.value = ()

    def _clear(self, _button: object) -> None:
        self.area.value = ""
        self._explain_text()

    def _show(self, *figures: Figure) -> None:
        html = "".join(figure.html() for figure in figures)
        self.view.value = f'<div class="jp-RenderedHTMLCommon" style="padding:0">{html}</div>'

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        return super()._repr_mimebundle_(**kwargs) | self.still.bundle()

    def __repr__(self) -> str:
        return self.still.text()


def _explained(content: bytes) -> Figure:
    try:
        return draw_report(read(content).explain())
    except NcclError as error:
        return _Words(str(error))


class _Words(Figure):
    def __init__(self, words: str) -> None:
        self._words = "\n".join(map(printable, words.splitlines()))

    def html(self) -> str:
        return f'<p role="status" style="white-space:pre-wrap;margin:8px 0">{escape(self._words)}</p>'

    def text(self) -> str:
        return self._words


class _Still(Figure):
    """The top of the box, and what was made of its text."""

    def __init__(self, text: str, explanation: Figure) -> None:
        lines = text.splitlines()
        self._top = "\n".join([*map(printable, lines[:_STILL_LINES]), *["…"] * (len(lines) > _STILL_LINES)])
        self._explanation = explanation

    def html(self) -> str:
        style = "font-size:12px;white-space:pre;overflow:auto;padding:6px;border:1px solid #8888"
        return (
            f'<pre style="{style}">{escape(self._top)}</pre>'
            "<p><i>Run this notebook to paste or upload your own text here.</i></p>"
            f"{self._explanation.html()}"
        )

    def text(self) -> str:
        return f"{self._top}\n\n{self._explanation.text()}"
