"""A connection's eight slots and its two counters, moment by moment."""

import textwrap

from ncclmini.engine.history import FifoMoment, Slot
from ncclmini.engine.trace import Trace
from ncclmini.planning.chunks import SLOTS
from ncclmini.units import format_size, format_time, whole_number
from ncclmini.viz.palette import ALERT, CARD, FAINT, INK, MUTED, RULE, rank_colour, text_on, tint
from ncclmini.viz.svg import Canvas, Picture

_LEFT, _PITCH, _TOP, _HEIGHT = 22, 86, 122, 104
_STRENGTHS = {"in flight": 0.12, "torn": 0.4, "landed": 0.4, "ready": 1.0}


def fifo_frames(
    trace: Trace, sender: int, receiver: int, channel: int = 0, *, limit: int = 80
) -> list[Picture]:
    """A picture of the FIFO at the start and after each change, up to `limit` pictures."""
    moments = trace.fifo(sender, receiver, channel)
    shown = moments[: whole_number("limit", limit, minimum=1)]
    title = f"The FIFO from rank {sender} to rank {receiver}" + (f", channel {channel}" if channel else "")
    note = f"Only the first {len(shown)} of {len(moments):,} moments are shown." * (len(shown) < len(moments))
    return [_frame(moment, sender, receiver, title, note) for moment in shown]


def _frame(moment: FifoMoment, sender: int, receiver: int, title: str, note: str) -> Picture:
    canvas = Canvas(2 * _LEFT + SLOTS * _PITCH - 6, 344)
    right, time = canvas.width - _LEFT, format_time(moment.time_us)
    sentence = _sentence(moment, sender, receiver)
    canvas.text(_LEFT, 24, title, size=15, bold=True)
    canvas.text(right, 24, f"{time}, simulated", anchor="end", fill=MUTED)
    canvas.text(_LEFT, 50, textwrap.fill(sentence, 100), size=14)
    for index in range(SLOTS):
        _slot(canvas, moment, index, sender, receiver)
    protocol = next((slot.transfer.protocol for slot in moment.slots if slot.transfer), "Simple")
    if moment.tail or protocol == "Simple":
        _counter(canvas, "tail", moment.tail, _TOP - 22, _TOP - 2)
    else:
        canvas.text(_LEFT, _TOP - 22, f"{protocol} has flags in the data, and uses no tail.", fill=MUTED)
    _counter(canvas, "head", moment.head, _TOP + _HEIGHT + 46, _TOP + _HEIGHT + 24)
    key = f"tail: slots that rank {receiver} knows are filled.   head: slots that rank {sender} knows were read."
    canvas.text(_LEFT, 308, key, size=12, fill=MUTED)
    canvas.text(_LEFT, 326, "The bar in a slot shows how full it is.", size=12, fill=MUTED)
    canvas.text(right, 326, note, size=12, fill=ALERT, anchor="end")
    states = ", ".join(slot.state for slot in moment.slots)
    counters = f"Head is {moment.head} and tail is {moment.tail}."
    return canvas.picture(f"{title} at {time}. {sentence} {counters} The slots: {states}. {note}".strip())


def _slot(canvas: Canvas, moment: FifoMoment, index: int, sender: int, receiver: int) -> None:
    slot, event = moment.slots[index], moment.event
    x, width = _LEFT + index * _PITCH, _PITCH - 6
    strength = _STRENGTHS.get(slot.state)
    fill = tint(rank_colour(sender), strength) if strength else FAINT
    if slot.state == "read":
        fill = tint(rank_colour(receiver), 0.3)
    changed = event is not None and (index - event.step) % SLOTS < event.slots
    stroke = ALERT if slot.state == "torn" else INK if changed else RULE
    canvas.rect(
        x, _TOP, width, _HEIGHT, fill=fill, stroke=stroke, thickness=2.5 if changed else 1,
        dashed=slot.state == "in flight",
    )  # fmt: skip
    middle, ink = x + width / 2, MUTED if slot.state == "free" else text_on(fill)
    canvas.text(middle, _TOP + 16, slot.state, anchor="middle", bold=True, fill=ink)
    canvas.text(middle, _TOP + _HEIGHT + 13, f"slot {index}", anchor="middle", size=12, fill=MUTED)
    if slot.transfer and slot.state != "free":
        slot_size = moment._slot_sizes[slot.transfer.protocol]
        used = _bytes_in(slot, slot_size)
        lines = f"step {slot.step}\nchunk {slot.transfer.chunk}\n{format_size(used)}"
        canvas.text(middle, _TOP + 38, lines, anchor="middle", size=12, fill=ink)
        canvas.rect(x + 7, _TOP + 86, width - 14, 9, fill=CARD, stroke=MUTED, radius=0)
        if used:
            canvas.rect(x + 7, _TOP + 86, max(2, (width - 14) * used / slot_size), 9, fill=INK, radius=0)


def _bytes_in(slot: Slot, slot_size: int) -> int:
    """A message that takes several slots fills the first before it spills into the next."""
    assert slot.transfer
    assert slot.step is not None
    earlier = (slot.step - slot.transfer.step) * slot_size
    return min(max(slot.transfer.wire_size - earlier, 0), slot_size)


def _counter(canvas: Canvas, name: str, value: int, y: float, tip: float) -> None:
    """A counter points at the slot that it will count next."""
    x = _LEFT + value % SLOTS * _PITCH + (_PITCH - 6) / 2
    canvas.arrow(x, y, x, tip)
    canvas.text(x, y + (10 if y > tip else -10), f"{name} = {value}", anchor="middle", bold=True)


def _sentence(moment: FifoMoment, sender: int, receiver: int) -> str:
    if moment.event is None:
        return "Nothing has been sent yet, and all eight slots are free."
    _, kind, step, count, transfer = moment.event
    slots = ("slots " if count > 1 else "slot ") + " and ".join(str((step + i) % SLOTS) for i in range(count))
    if kind == "send" and transfer:
        what = f"{format_size(transfer.payload_size)} of chunk {transfer.chunk}"
        full = " No slot is free now." * all(slot.state != "free" for slot in moment.slots)
        return (
            f"Rank {sender} sends {what if transfer.payload_size else 'an empty message'} to {slots}.{full}"
        )
    if kind == "land" and transfer:
        simple = transfer.protocol == "Simple"
        news = f"Rank {receiver} cannot know until the tail moves." if simple else "The flags came with it."
        return f"The data has landed in {slots}. {news}"
    return {
        "tear": f"Only some of the bytes for {slots} have arrived, and rank {receiver} looks just now.",
        "tail": f"After the fence, the tail moves to {moment.tail}: rank {receiver} may read {slots}.",
        "read": f"Rank {receiver} has read {slots}, and sends a new head back to say so.",
        "head": f"The new head, {moment.head}, reaches rank {sender}, which may now reuse {slots}.",
    }[kind]
