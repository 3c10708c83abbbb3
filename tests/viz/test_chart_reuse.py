"""A line chart may reuse the axes of an earlier one, and must look exactly as if it had not."""

from dataclasses import replace

import pytest

from ncclmini.viz import chart
from ncclmini.viz.axis import Axis
from ncclmini.viz.chart import Curve, Guide, Mark, line_chart

X = Axis("Size", "bytes", log=True, limits=(1, 1024))
Y = Axis("Time", "µs", limits=(0, 10))


def draw(label="first", level=2, **changes):
    return line_chart(
        [Curve(label, [1, 512], [level, 9])], **{"x": X, "y": Y, "alt": "A line."} | changes
    ).svg


@pytest.mark.parametrize(
    "earlier",
    [
        {"label": "other", "level": 50, "marks": [Mark("here", 8, 3)], "guides": [Guide("there", x=4, y=5)]},
        {"title": "Another title"},
        {"height": 300},
        {"x": replace(X, ticks=[1, 32])},
        {"x": replace(X, label="Length")},
        {"y": replace(Y, limits=(0, 10.5))},
    ],
)
def test_an_earlier_chart_leaves_no_trace(earlier, monkeypatch):
    monkeypatch.setattr(chart, "_spare_axes", {})
    fresh = draw()
    chart._spare_axes.clear()
    assert draw(**earlier) != fresh
    assert draw() == fresh


def test_only_a_few_axes_are_kept(monkeypatch):
    monkeypatch.setattr(chart, "_spare_axes", {})
    monkeypatch.setattr(chart, "_MOST_SPARE_AXES", 2)
    for title in "abc":
        draw(title=title)
    assert len(chart._spare_axes) == 2
