"""What benchmarks/widgets.py compares: each of our widgets, and the same picture by `interact` and Matplotlib.

Both sides get their data ready-made, so only drawing and delivery are timed. The baseline has the same size
and the same plain tick labels, which spares it Matplotlib's slow mathematical text and minor ticks.
"""

import re
from typing import Any
from xml.etree import ElementTree

import ipywidgets
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.patches import Patch, Polygon, Rectangle

import ncclmini as nm
from ncclmini.units import GiB, KiB
from ncclmini.viz.axis import Axis
from ncclmini.viz.chart import Curve, line_chart
from ncclmini.viz.explorer import Explorer, Slider, explore
from ncclmini.viz.palette import PROTOCOL_COLOURS
from ncclmini.viz.ring import ring_frames
from ncclmini.viz.stepper import Stepper
from ncclmini.viz.svg import Picture

POSITIONS = 8
FRAMES = ring_frames(nm.run("all_reduce", np.ones((4, 16), np.float32), nm.Cluster.ideal(4)))

TITLE = "Time against size"
SIZES = np.geomspace(KiB, GiB, 61)
X = Axis("Message size", "bytes", log=True, limits=(KiB, GiB))
Y = Axis("Time", "µs", log=True, limits=(1, 1e5))
# Three invented curves for each position of the slider.
TIMES = [
    {name: (1 + position) * 2**i + SIZES / (25e3 * 2**i) for i, name in enumerate(["LL", "LL128", "Simple"])}
    for position in range(POSITIONS)
]


def our_stepper() -> Stepper:
    return Stepper(FRAMES)


def our_curves() -> Explorer:
    def draw(position: int) -> Picture:
        curves = []
        for name, times in TIMES[position].items():
            dots = Curve("", SIZES[::6], times[::6], "simulated", PROTOCOL_COLOURS[name])
            curves += [Curve(name, SIZES, times), dots]
        return line_chart(curves, x=X, y=Y, title=TITLE, alt=TITLE)

    return explore(draw, position=Slider(range(POSITIONS)))


def baseline_curves() -> None:
    def draw(position: int) -> None:
        _, axes = plt.subplots(figsize=(7.2, 3.8), dpi=100)
        for name, times in TIMES[position].items():
            axes.loglog(SIZES, times, color=PROTOCOL_COLOURS[name], label=name)
            axes.plot(SIZES[::6], times[::6], "o", color=PROTOCOL_COLOURS[name])
        for side, axis in ((axes.xaxis, X), (axes.yaxis, Y)):
            ticks = axis.tick_values(*axis.span([]))
            side.set_ticks(ticks, [axis.format(tick) for tick in ticks], fontsize=8)
        axes.minorticks_off()
        axes.set(xlim=X.limits, ylim=Y.limits, xlabel=X.title, ylabel=Y.title, title=TITLE)
        axes.grid(True)
        axes.legend(loc="upper left")
        plt.show()

    ipywidgets.interact(draw, position=ipywidgets.IntSlider(0, max=POSITIONS - 1))


def baseline_stepper() -> None:
    """Redraws the boxes, arrows and text of our own frames, the shapes as one quick collection."""
    scenes = [ElementTree.fromstring(frame.svg) for frame in FRAMES]

    def draw(position: int) -> None:
        scene = scenes[position]
        width, height = float(scene.attrib["width"]), float(scene.attrib["height"])
        axes = plt.figure(figsize=(width / 72, height / 72), dpi=72).add_axes((0, 0, 1, 1))
        axes.set(xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
        shapes = [_patch(element.attrib) for element in scene if not element.text]
        axes.add_collection(PatchCollection(shapes, match_original=True))
        for element in scene:
            if element.text:
                given = element.attrib
                align = {"start": "left", "middle": "center", "end": "right"}[given["text-anchor"]]
                style: dict[str, Any] = {"color": given["fill"], "size": given["font-size"], "ha": align}
                axes.text(float(given["x"]), float(given["y"]), element.text, **style)
        plt.show()

    ipywidgets.interact(draw, position=ipywidgets.IntSlider(0, max=POSITIONS - 1))


def _patch(given: dict[str, str]) -> Patch:
    pen: dict[str, Any] = {
        "facecolor": given["fill"],
        "edgecolor": given.get("stroke", "none"),
        "linewidth": float(given.get("stroke-width", 0)),
    }
    if "width" in given:
        x, y, width, height = (float(given[name]) for name in ("x", "y", "width", "height"))
        return Rectangle((x, y), width, height, **pen)
    numbers = re.findall(r"-?[\d.]+", given.get("points") or given["d"])
    return Polygon(np.array(numbers, float).reshape(-1, 2), closed=False, **pen)
