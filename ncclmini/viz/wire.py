"""The bytes in a FIFO slot, four to a cell: data and flags, fresh and stale."""

import numpy as np

from ncclmini.engine.history import FifoMoment
from ncclmini.errors import InvalidArgument
from ncclmini.protocols.fifo import Bytes
from ncclmini.units import format_time
from ncclmini.viz.palette import ALERT, CARD, FAINT, INK, MUTED, PROTOCOL_COLOURS, RULE, tint
from ncclmini.viz.svg import Canvas, Picture

_COLUMNS, _CELL, _ROW, _LEFT, _TOP = 16, 38, 32, 74, 72
_LINE_CELLS = {"LL": 4, "LL128": 32}


def wire_view(moment: FifoMoment, slot: int = 0, size: int = 128, protocol: str | None = None) -> Picture:
    """The first `size` bytes of a slot, with data read as float32.

    A cell is fresh if it holds what the slot's latest message puts there. Give `protocol` if nothing has
    been sent yet.
    """
    if size not in range(128, 2049, 128):
        raise InvalidArgument(f"size must be a multiple of 128 bytes, up to 2048, not {size!r}.")
    protocol = protocol or next((s.transfer.protocol for s in moment.slots if s.transfer), "Simple")
    memory = moment.peek(slot, size, protocol)
    state, step, transfer = moment.slots[slot]
    sent = transfer.wire if transfer and transfer.protocol == protocol else None
    fresh, stale = _compare(memory, sent, arrived=state != "in flight")
    rows = -(-fresh.size // _COLUMNS)
    canvas = Canvas(_LEFT + _COLUMNS * _CELL + 62, _TOP + rows * _ROW + 44)
    title = f"{protocol}, slot {slot} at {format_time(moment.time_us)}: {state}"
    awaited = "a new tail" if protocol == "Simple" else f"the flag {(step or 0) + 1}"
    subtitle = "Nothing has been sent to it." if step is None else f"Step {step} is announced by {awaited}."
    canvas.text(20, 24, title, size=15, bold=True)
    canvas.text(20, 48, f"{subtitle} Each cell is 4 bytes (simulated).", fill=MUTED)
    for cell in range(fresh.size):
        _cell(canvas, memory, cell, protocol, bool(fresh[cell]))
    torn = _torn_lines(fresh, stale, protocol) if state == "torn" else []
    for row in range(rows):
        y = _TOP + row * _ROW + 13
        canvas.text(_LEFT - 8, y, f"{64 * row} B", anchor="end", size=12, fill=MUTED)
        if any(row * _COLUMNS in line or line.start // _COLUMNS == row for line in torn):
            canvas.text(_LEFT + _COLUMNS * _CELL + 6, y, "torn", bold=True, fill=ALERT)
    _legend(canvas, protocol)
    counts = f"{4 * fresh.sum()} of the first {memory.size} bytes are fresh. Torn lines: {len(torn)}."
    return canvas.picture(f"{title}. {subtitle} {counts}")


def _compare(memory: Bytes, sent: Bytes | None, arrived: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which cells agree with the message, and which do not. Cells beyond its end do neither."""
    cells = memory[: memory.size // 4 * 4].view(np.uint32)
    fresh, stale = np.zeros((2, cells.size), bool)
    if sent is not None and arrived:
        count = min(cells.size, sent.size // 4)
        fresh[:count] = cells[:count] == sent[: 4 * count].view(np.uint32)
        stale[:count] = ~fresh[:count]
    return fresh, stale


def _torn_lines(fresh: np.ndarray, stale: np.ndarray, protocol: str) -> list[range]:
    length = _LINE_CELLS.get(protocol, _COLUMNS)
    lines = [slice(start, start + length) for start in range(0, fresh.size, length)]
    return [range(line.start, line.stop) for line in lines if fresh[line].any() and stale[line].any()]


def _cell(canvas: Canvas, memory: Bytes, cell: int, protocol: str, fresh: bool) -> None:
    if protocol == "LL128" and cell % 32 == 31:
        return  # the second half of a flag
    flag_bytes = 4 * (protocol == "LL" and cell % 2) + 8 * (protocol == "LL128" and cell % 32 == 30)
    raw = memory[4 * cell : 4 * cell + (flag_bytes or 4)]
    label = f"f{int.from_bytes(raw.tobytes(), 'little')}" if flag_bytes else f"{raw.view(np.float32)[0]:.3g}"
    x, y = _LEFT + cell % _COLUMNS * _CELL, _TOP + cell // _COLUMNS * _ROW
    _box(canvas, x, y, raw.size // 4, protocol, bool(flag_bytes), fresh, label if len(label) < 6 else "…")


def _box(
    canvas: Canvas, x: float, y: float, cells: int, protocol: str, flag: bool, fresh: bool, label: str = ""
) -> None:
    fill = tint(PROTOCOL_COLOURS[protocol], 1 if flag else 0.3) if fresh else FAINT if flag else CARD
    canvas.rect(
        x, y, cells * _CELL - 3, 26, fill=fill, stroke=INK if flag else RULE, radius=12 if flag else 2,
        dashed=not fresh, label=label, size=12,
    )  # fmt: skip


def _legend(canvas: Canvas, protocol: str) -> None:
    kinds = [(flag, fresh) for flag in (False, True)[: 1 + (protocol != "Simple")] for fresh in (True, False)]
    for index, (flag, fresh) in enumerate(kinds):
        x, y = _LEFT + 4 * _CELL * index, canvas.height - 36
        _box(canvas, x, y, 1, protocol, flag, fresh, "f" * flag)
        canvas.text(x + _CELL + 4, y + 13, f"{'fresh' if fresh else 'stale'} {'flag' if flag else 'data'}")
