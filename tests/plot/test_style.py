import io

import matplotlib
import pytest

from berkson import plot
from berkson.plot import style


@pytest.mark.parametrize("label", [r"cost $\oops$", "$5 to $10", "_hidden", "<b>&</b>"])
def test_a_users_label_is_drawn_as_it_is(label):
    ax = style.offscreen_axes()
    ax.plot([0, 1], label=style.plain(label))
    style.finish(ax, "title", "x", "y", legend=True)
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    escaped = label.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert escaped in svg.getvalue()


def test_a_long_label_is_cut_to_one_line():
    assert style.plain("first\nsecond and more", width=13) == "first second…"


def test_neighbouring_lines_differ_in_more_than_colour():
    first, second = style.line_style(0), style.line_style(1)
    assert first["color"] != second["color"]
    assert first["linestyle"] != second["linestyle"]


def test_each_public_name_is_the_plot_of_that_name():
    found = [getattr(plot, name) for name in plot.__all__]
    assert [each.__name__ for each in found] == plot.__all__
    assert all(each.__module__.startswith("berkson.plot.") for each in found)
