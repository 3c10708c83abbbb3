"""A button that uploads one file, and reports whatever is too large to reach the kernel."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

# Jupyter's server drops a message of over 10 MiB without a word, so only the browser can notice one.
MOST_BYTES = 10_000_000


class Upload(anywidget.AnyWidget):
    """Calls `on_file(name, content)`, or for more than `MOST_BYTES` `on_too_large(name, size)`.

    It also refuses a paste of that size into a text area of the same column of widgets. That has the name "".
    """

    _esm = Path(__file__).with_name("upload.js").read_text(encoding="utf-8")
    _most_bytes = traitlets.Int(MOST_BYTES).tag(sync=True)

    def __init__(
        self, on_file: Callable[[str, bytes], None], on_too_large: Callable[[str, int], None]
    ) -> None:
        super().__init__()
        self._on_file, self._on_too_large = on_file, on_too_large
        self.on_msg(self.receive)

    def receive(self, _widget: object, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if message["size"] > MOST_BYTES:
            self._on_too_large(message["name"], message["size"])
        else:
            self._on_file(message["name"], b"".join(buffers))
