"""The time axis under the rows of a timeline."""

from ncclmini.viz.axis import Axis
from ncclmini.viz.palette import MUTED, RULE
from ncclmini.viz.svg import Canvas

RIGHT = 730  # where every timeline's rows end


def draw_time_axis(canvas: Canvas, left: float, bottom: float, span_us: float, title: str) -> None:
    """From 0 at `left` to `span_us` at `RIGHT`, below rows that end at `bottom`. It is about 50 high."""
    axis = Axis(title, "µs")
    canvas.line(left, bottom + 2, RIGHT, bottom + 2, stroke=RULE)
    for tick in axis.tick_values(0, span_us):
        x = left + tick / span_us * (RIGHT - left)
        canvas.line(x, bottom + 2, x, bottom + 7, stroke=RULE)
        canvas.text(x, bottom + 17, axis.format(tick), size=12, fill=MUTED, anchor="middle")
    canvas.text((left + RIGHT) / 2, bottom + 38, title, anchor="middle")
