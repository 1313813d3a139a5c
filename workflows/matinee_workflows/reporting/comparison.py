"""The report of `matinee evaluate`."""

from pathlib import Path

from matinee_workflows.evaluation.comparison import Evaluation
from matinee_workflows.evaluation.holdout import CONFUSION_LENGTHS
from matinee_workflows.reporting import charts
from matinee_workflows.reporting.page import prepare_report_path, write_page

_PLOTTED_METRICS = ("ndcg", "rmse", "disliked")
_CURVE_AXES = {
    "Precision and recall": ("recall", "precision"),
    "ROC": ("false_positive_rate", "recall"),
}


def report_comparison(evaluation: Evaluation, out: str | Path) -> None:
    """Write `evaluation` to the HTML file `out`, with curves if it has `confusion=True`."""
    prepare_report_path(Path(out))
    estimates = evaluation.group_by_metric()
    colors = charts.assign_model_colors(list(evaluation.models))
    confusions = {model: result.confusion for model, result in evaluation.models.items()}
    write_page(
        Path(out),
        "comparison.html",
        evaluation=evaluation,
        estimates=estimates,
        lengths=CONFUSION_LENGTHS,
        intervals={
            name: charts.plot_confidence_intervals(estimates[name], colors)
            for name in _PLOTTED_METRICS
            if name in estimates
        },
        curves={
            title: charts.plot_tradeoff_curves(confusions, x, y, colors)
            for title, (x, y) in _CURVE_AXES.items()
            if any(confusions.values())
        },
    )
