"""The report's charts, as inline SVG. They hold numbers only: users' text stays in the HTML."""

import io

import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from elsewise.core.results import Outcome
from elsewise.evaluation.profile import EDGES, Profile

_BLUE, _ORANGE, _GREY = "#2563a8", "#c26a12", "#6b7280"
_MOST_TICKS = 9


def _axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.6, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _ticks(axes: Axes, edges: np.ndarray) -> None:
    labels = [f"1/{1 / edge:g}" if 0 < edge < 1 else f"{edge:.4g}" for edge in edges]
    step = -(-len(labels) // _MOST_TICKS)
    axes.set_xticks(range(len(labels))[::-step], labels[::-step])


def _svg(figure: Figure) -> Markup:
    text = io.StringIO()
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "elsewise"}):
        figure.savefig(text, format="svg", metadata=unsigned)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def weights(profile: Profile) -> Markup:
    figure, axes = _axes("weight, up to", "share of rows")
    shares = profile.event_shares
    axes.bar(range(len(shares)), shares, color=_BLUE)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    _ticks(axes, EDGES[: len(shares)])
    return _svg(figure)


def sensitivity(profile: Profile, logged: float, outcome: Outcome) -> Markup:
    figure, axes = _axes("weights capped at", "estimate")
    sign = outcome.own(1.0)
    axes.plot(sign * profile.clipped_snips, "o-", color=_BLUE, label="self-normalised")
    axes.plot(sign * profile.clipped_ips, "s--", color=_ORANGE, markersize=4, label="plain")
    axes.axhline(sign * logged, color=_GREY, linestyle=":", label="logging policy")
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    _ticks(axes, profile.clips)
    return _svg(figure)
