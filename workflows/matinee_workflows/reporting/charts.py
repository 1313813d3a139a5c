"""Chart builders. Each returns the `data` and `layout` of a plotly.js figure."""

import html
from collections import Counter
from collections.abc import Sequence
from itertools import chain, cycle
from typing import Any, NamedTuple

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.rating_scale import RatingScale
from matinee_export.format.manifest import LearningCurvePoint
from matinee_training.evaluation.metrics import ConfusionMatrix, Estimate

type Chart = dict[str, Any]

COLORS = (
    *("#3b6fb6", "#ee8a2b", "#3d9a50", "#d6404a", "#8e63c0", "#1fb0c0"),
    *("#e06fb4", "#8c5a44", "#b5b82a", "#1d2f5c", "#f0c419", "#86d0a0"),
)
GRAY = "#a3a9b4"

_MAX_BAR_COUNT = 21
_CURVE_POINT_COUNT = 300
_LEGEND = {"orientation": "h", "y": 1, "yanchor": "bottom"}


class MapPoint(NamedTuple):
    """A movie or a user on an embedding map."""

    name: str
    genres: Sequence[str]
    event_count: int


def plot_ratings(fractions: Array, scale: RatingScale) -> Chart:
    values, counts = np.unique(fractions, return_counts=True)
    axis = _make_axis("Rating")
    if len(values) > _MAX_BAR_COUNT:
        counts, edges = np.histogram(fractions, _MAX_BAR_COUNT - 1, (0, 1))
        values = (edges[1:] + edges[:-1]) / 2
    ratings = scale.to_rating(values.astype(float)).round(4).tolist()
    if len(values) < _MAX_BAR_COUNT - 1:
        axis["tickvals"] = ratings
    bars = {
        "type": "bar",
        "x": ratings,
        "y": counts.tolist(),
        "hovertemplate": "%{y:,} ratings of %{x}<extra></extra>",
    }
    return _make_chart([bars], xaxis=axis, yaxis=_make_axis("Ratings"))


def plot_long_tail(counts: Array) -> Chart:
    """Plot the viewer counts of the watched movies, given in descending order."""
    grids = [space(1, len(counts), _CURVE_POINT_COUNT) for space in (np.geomspace, np.linspace)]
    ranks = np.unique(np.concatenate(grids).round().astype(int))
    curve = {
        "x": ranks.tolist(),
        "y": counts[ranks - 1].tolist(),
        "mode": "lines",
        "fill": "tozeroy",
        "hovertemplate": "Rank %{x:,}: %{y:,} viewers<extra></extra>",
    }
    return _make_chart([curve], xaxis=_make_axis("Popularity rank"), yaxis=_make_axis("Viewers"))


def plot_learning_curve(points: Sequence[LearningCurvePoint], scale: RatingScale) -> Chart:
    errors = {
        "Training": {point.iteration: point.training_error for point in points},
        "Validation": {point.iteration: point.validation_error for point in points},
    }
    lines = [
        {"name": name, "x": list(rmse), "y": list(rmse.values()), "line": {"color": color}}
        for (name, by_step), color in zip(errors.items(), COLORS, strict=False)
        if (rmse := {step: e * scale.span for step, e in by_step.items() if e is not None})
    ]
    return _make_chart(
        lines,
        xaxis=_make_axis("Epoch or sweep"),
        yaxis=_make_axis("RMSE", hoverformat=".4f"),
        showlegend=True,
        hovermode="x unified",
    )


def plot_embedding_map(
    points: Sequence[MapPoint], coordinates: Array, unit: str, colors: dict[str, str]
) -> Chart:
    """Plot `[points, 2]` coordinates, colored by each point's rarest, most specific genre."""
    groups: dict[str | None, list[int]] = {genre: [] for genre in (*colors, None)}
    for index, point in enumerate(points):
        groups[next((g for g in reversed(colors) if g in point.genres), None)].append(index)
    event_counts = np.array([point.event_count for point in points])
    sizes = 5 + 11 * np.sqrt(event_counts / event_counts.max())
    traces = [
        {
            "name": "Other" if genre is None else _escape_label(genre),
            "mode": "markers",
            "x": coordinates[indices, 0].round(3).tolist(),
            "y": coordinates[indices, 1].round(3).tolist(),
            "text": [_escape_label(points[index].name) for index in indices],
            "customdata": [
                [_escape_label(", ".join(points[index].genres)), points[index].event_count]
                for index in indices
            ],
            "hovertemplate": "<b>%{text}</b><br>%{customdata[0]}<br>%{customdata[1]:,} "
            f"{unit}<extra></extra>",
            "marker": {
                "color": GRAY if genre is None else colors[genre],
                "size": sizes[indices].round(1).tolist(),
                "opacity": 0.8,
                "line": {"width": 0},
            },
            "unselected": {"marker": {"opacity": 0.1}},
        }
        for genre, indices in groups.items()
        if indices
    ]
    # Fixed ranges, or the view would shift to make room for each new label.
    margin = 0.06 * np.ptp(coordinates, axis=0)
    ranges = np.column_stack([coordinates.min(0) - margin, coordinates.max(0) + margin]).tolist()
    return _make_chart(
        traces,
        xaxis={"visible": False, "range": ranges[0]},
        yaxis={"visible": False, "range": ranges[1]},
        dragmode="pan",
        showlegend=bool(colors),
        legend=_LEGEND | {"itemsizing": "constant"},
        margin={"l": 0, "r": 0, "t": 30, "b": 0},
    )


def assign_genre_colors(points: Sequence[MapPoint]) -> dict[str, str]:
    """Assign colors to the most frequent genres, in descending order of frequency."""
    counts = Counter(chain.from_iterable(point.genres for point in points))
    return dict(zip((genre for genre, _ in counts.most_common()), COLORS, strict=False))


def assign_model_colors(models: Sequence[str]) -> dict[str, str]:
    """Assign a color to each model, and gray to the last, which is the baseline."""
    return dict(zip(models, cycle(COLORS))) | {models[-1]: GRAY}


def plot_confidence_intervals(by_model: dict[str, Estimate], colors: dict[str, str]) -> Chart:
    points = [
        {
            "mode": "markers",
            "x": [estimate.value],
            "y": [model],
            "error_x": {
                "array": [(estimate.high or estimate.value) - estimate.value],
                "arrayminus": [0 if estimate.low is None else estimate.value - estimate.low],
                "color": colors[model],
            },
            "marker": {"color": colors[model], "size": 11},
            "hovertemplate": "%{y}: %{x:.4f}<extra></extra>",
        }
        for model, estimate in by_model.items()
    ]
    y_axis = _make_axis("", range=[len(points) - 0.5, -0.5])
    return _make_chart(points, xaxis=_make_axis(""), yaxis=y_axis, height=70 + 36 * len(points))


def plot_tradeoff_curves(
    by_model: dict[str, list[ConfusionMatrix]], x: str, y: str, colors: dict[str, str]
) -> Chart:
    """Plot the `Confusion` field `y` against the field `x`, with one point per list length."""
    lines = [
        {
            "name": model,
            "mode": "lines+markers",
            "x": [getattr(row, x) for row in rows],
            "y": [getattr(row, y) for row in rows],
            "text": [row.length for row in rows],
            "line": {"color": colors[model]},
            "hovertemplate": "Top %{text}: %{x:.4f}, %{y:.4f}",
        }
        for model, rows in by_model.items()
    ]
    axes = [_make_axis(name.replace("_", " ").capitalize(), rangemode="tozero") for name in (x, y)]
    return _make_chart(lines, xaxis=axes[0], yaxis=axes[1], showlegend=True)


def _escape_label(text: str) -> str:
    """Escape `text`, because plotly.js interprets tags such as <a href> in every label."""
    return html.escape(text, quote=False)


def _make_axis(title: str, **options: Any) -> dict[str, Any]:
    defaults = {
        "gridcolor": "#eceef2",
        "zeroline": False,
        "automargin": True,
        "ticklabelstandoff": 5,
    }
    defaults |= {"exponentformat": "none", "separatethousands": True}
    return {"title": {"text": title, "standoff": 10}} | defaults | options


def _make_chart(traces: list[dict[str, Any]], **layout: Any) -> Chart:
    defaults = {
        "colorway": COLORS,
        "font": {"family": "system-ui, sans-serif", "color": "#3a4150"},
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "showlegend": False,
        "legend": _LEGEND,
        "hoverlabel": {"bgcolor": "white", "align": "left"},
    }
    return {"data": traces, "layout": defaults | layout}
