"""The report of `matinee report`: the live version's data, metrics and embeddings."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from matinee_export.errors import InputError
from matinee_export.format.manifest import LearningCurvePoint, Manifest
from matinee_workflows.inference.loaded_model import open_model
from matinee_workflows.reporting import charts
from matinee_workflows.reporting.page import prepare_report_path, write_page
from matinee_workflows.reporting.projections import project_movies_and_users
from matinee_workflows.reporting.statistics import VersionStatistics

MAX_MAP_SIZE = 20_000


def report(
    models: str | Path,
    out: str | Path,
    *,
    users: Sequence[str] = (),
    map_size: int = 3000,
    seed: int = 0,
    store: str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> None:
    """Write the live version's report to the HTML file `out`, without deleted or hidden data.

    `users` are the ids to profile (by default three, sampled with `seed`), `map_size` is the
    maximum number of points on a map, `store` is a store URL, and `say` receives progress messages.
    """
    if not 0 <= map_size <= MAX_MAP_SIZE:
        raise InputError(f"map_size must be from 0 to {MAX_MAP_SIZE:,}, got {map_size:,}")
    model = open_model(models, store)
    model.check_output_path(Path(out))
    prepare_report_path(Path(out))
    statistics = VersionStatistics(model.live)
    manifest, ratings = model.manifest, statistics.ratings
    summaries = list(map(statistics.summarize_user, users or statistics.sample_active_users(seed)))
    say("Computing the t-SNE maps")
    movie_map, user_map = project_movies_and_users(statistics, map_size, seed)
    counts = statistics.watch_counts[statistics.watched_movies]
    head_count = np.searchsorted(counts.cumsum(), counts.sum() / 2) + 1
    write_page(
        Path(out),
        "version.html",
        manifest=manifest,
        statistics=statistics,
        head_fraction=head_count / max(1, len(counts)),
        histogram=manifest.scale and len(ratings) and charts.plot_ratings(ratings, manifest.scale),
        long_tail=len(counts) and charts.plot_long_tail(counts),
        curves=_plot_learning_curves(manifest),
        movie_map=movie_map,
        user_map=user_map,
        biases=statistics.compute_biases(),
        user_summaries=summaries,
    )


def _plot_learning_curves(manifest: Manifest) -> dict[str, charts.Chart]:
    if not (scale := manifest.scale):
        return {}
    stages: dict[str, list[LearningCurvePoint]] = defaultdict(list)
    for point in manifest.training.curves:
        stages[point.stage].append(point)
    return {stage: charts.plot_learning_curve(points, scale) for stage, points in stages.items()}
