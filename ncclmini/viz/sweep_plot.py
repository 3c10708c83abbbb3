"""A sweep's time and bus bandwidth as an image file, with each point coloured by NCCL's choice."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from matplotlib import figure, style

from ncclmini.viz.axis import Axis
from ncclmini.viz.palette import FAINT, INK, RULE, rank_colour

_SIZE = Axis("Size", "bytes", log=True)
_STYLE = {"text.parse_math": False, "grid.color": FAINT, "axes.spines.top": False, "axes.spines.right": False}
_MARKERS = "osD^v"  # so that colour is not the only cue
_MEASURED_MARKERS = "x+1234"


@dataclass(frozen=True)
class SweepPoint:
    size: int
    time_us: float
    busbw: float
    choice: str


def plot_sweep(
    points: Sequence[SweepPoint], title: str, image_format: str, measured: Sequence[SweepPoint] = ()
) -> bytes:
    """The content of a "png", "svg" or "pdf" file. The `choice` of a `measured` point names its run."""
    with style.context(["default", _STYLE]):
        page = figure.Figure(figsize=(9, 7), layout="constrained")
        page.suptitle(title, fontweight="bold")
        upper, lower = page.subplots(2)
        _panel(upper, points, measured, "time_us", Axis("Time", "µs", log=True))
        _panel(lower, points, measured, "busbw", Axis("Bus bandwidth", "GB/s"))
        page.legend(
            *upper.get_legend_handles_labels(),
            loc="outside lower center",
            ncols=2 if measured else 4,
            frameon=False,
        )
        file = io.BytesIO()
        page.savefig(file, format=image_format, dpi=150)
    return file.getvalue()


def _panel(
    axes: Any, points: Sequence[SweepPoint], measured: Sequence[SweepPoint], field: str, y: Axis
) -> None:
    values = [getattr(point, field) for point in points]
    sizes = [float(point.size) for point in points]
    axes.plot(sizes, values, color=RULE)
    choices = dict.fromkeys(point.choice for point in points)
    for index, (choice, marker) in enumerate(zip(choices, cycle(_MARKERS))):
        own = [n for n, point in enumerate(points) if point.choice == choice]
        axes.plot(
            [sizes[n] for n in own],
            [values[n] for n in own],
            marker,
            color=rank_colour(index),
            label=choice,
            clip_on=False,
        )
    for run, marker in zip(dict.fromkeys(point.choice for point in measured), cycle(_MEASURED_MARKERS)):
        xs, ys = zip(
            *((point.size, getattr(point, field)) for point in measured if point.choice == run), strict=True
        )
        axes.plot(xs, ys, marker, color=INK, label=run, clip_on=False)
        sizes, values = [*sizes, *xs], [*values, *ys]
    for name, axis, span in (("x", _SIZE, _SIZE.span(sizes)), ("y", y, y.span(values))):
        axes.set(**{f"{name}scale": "log" if axis.log else "linear", f"{name}label": axis.title})
        ticks = axis.tick_values(*span)
        getattr(axes, f"{name}axis").set_ticks(ticks, [axis.format(tick) for tick in ticks])
        axes.set(**{f"{name}lim": span})
    axes.minorticks_off()
    axes.grid(True)
