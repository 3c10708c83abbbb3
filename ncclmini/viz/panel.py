"""What the widgets with controls above a figure have in common."""

from typing import Any

import ipywidgets

from ncclmini.viz.figure import Figure


class Panel(ipywidgets.VBox):  # type: ignore[misc]
    """A column of widgets, of which `view` shows the figures. Where widgets do not run, `still` stands in."""

    still: Figure

    def __init__(self) -> None:
        super().__init__()
        self.view = ipywidgets.HTML()

    def show(self, *figures: Figure) -> None:
        html = "".join(figure.html() for figure in figures)
        # The class gives tables and text the look that they have in a cell's output.
        self.view.value = f'<div class="jp-RenderedHTMLCommon" style="padding:0">{html}</div>'

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        return super()._repr_mimebundle_(**kwargs) | self.still.bundle()

    def __repr__(self) -> str:
        return self.still.text()
