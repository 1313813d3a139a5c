"""The inputs of a training: what the caller gave, completed from the live version and the store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, cast

from matinee_export.data.movie import Movie
from matinee_export.errors import InputError, VersionError
from matinee_export.format.manifest import SourceStatistics, StoreCheckpoint
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store import open_store
from matinee_training.data.dataset import Dataset
from matinee_training.data.loader import DataSource, read_catalog, read_raw_dataset
from matinee_training.data.options import ReadOptions
from matinee_training.data.raw_dataset import RawDataset, build_dataset
from matinee_training.models.registry import DEFAULT_MODEL
from matinee_workflows.training.live_version import LiveVersion
from matinee_workflows.training.movies_file import MoviesFile
from matinee_workflows.training.settings import format_model_options, get_overrides, parse_settings
from matinee_workflows.training.store_merge import EVENT_SCHEMA, merge_store

_RECENT_QUANTILE = 0.9


@dataclass(frozen=True)
class TrainingData:
    dataset: Dataset
    source: SourceStatistics
    latest_file_time: float  # 0 if the file has no times.
    checkpoint: StoreCheckpoint | None
    movies_file: MoviesFile


def select_model(
    model_name: str | None,
    overrides: Mapping[str, Any],
    live: LiveVersion | None,
    log_message: Callable[[str], None],
) -> tuple[str, dict[str, Any]]:
    """Return the model and its validated overrides.

    Without `model_name`, `overrides` are applied on top of the live version's model and settings.
    A named model starts from its defaults, so that `--model` and `--set` describe it completely.
    """
    if live is None:
        model_name = model_name or DEFAULT_MODEL
        return model_name, get_overrides(parse_settings(model_name, overrides))
    live_choice = live.manifest.training.model, live.overrides
    if not model_name:
        model_name, overrides = live_choice[0], {**live.overrides, **overrides}
    choice = model_name, get_overrides(parse_settings(model_name, overrides))
    options, live_options = format_model_options(*choice), format_model_options(*live_choice)
    if choice == live_choice:
        log_message(f"Keeping the live version's model and settings: {options}")
    else:
        log_message(f"Training with {options}; the live version has {live_options}")
    return choice


def load_training_data(
    data: DataSource | None,
    movies: DataSource | None,
    options: ReadOptions,
    repository: ModelRepository,
    store_url: str | None,
    live: LiveVersion | None,
    log_message: Callable[[str], None],
) -> TrainingData:
    """Read the files on the live version's scale, and merge the store into them."""
    read_time = datetime.now(UTC)
    options = replace(options, live_scale=live.manifest.scale if live else None)
    if data is None:
        file_movies = [] if movies is None else _read_movies_alone(movies, options, log_message)
        raw_dataset = RawDataset(
            EVENT_SCHEMA.to_frame(), file_movies, options.scale or options.live_scale
        )
        inherits_movies = movies is None
    else:
        raw_dataset, summary = read_raw_dataset(data, movies, options)
        is_joined = not summary.columns.keys().isdisjoint(("title", "genres"))
        file_movies = raw_dataset.movies
        inherits_movies = movies is None and (is_joined or not raw_dataset.movies)
        if live and inherits_movies:  # The file alone does not say which titles are missing.
            summary = replace(summary, movies_without_title=0)
        for line in str(summary).splitlines():
            log_message(line)
    if live and inherits_movies:
        inherited = _inherit_descriptions(raw_dataset.movies, live, log_message)
        raw_dataset, file_movies = replace(raw_dataset, movies=inherited), []
    movies_file = MoviesFile.from_movies(file_movies, repository)
    source, checkpoint = _measure_source(raw_dataset, read_time), None
    latest_time = cast(float, raw_dataset.events["time"].max() or 0)
    if store := open_store(repository, store_url, create=False):
        with store:
            raw_dataset, checkpoint = merge_store(raw_dataset, store, movies_file)
        if overridden_ids := movies_file.find_overridden_ids(raw_dataset.movies):
            log_message(
                f"Movies whose later upsert overrides the movies file: {len(overridden_ids):,}, "
                f"such as {overridden_ids[0]!r}"
            )
    if data is None:
        if raw_dataset.events.is_empty():
            raise InputError(f"no DATA was given, and {repository} has no stored feedback")
        log_message(f"Read {len(raw_dataset.events):,} events from the store")
        # The promotion checks then notice if this lacks the live version's training file.
        source = _measure_source(raw_dataset, read_time)
    if raw_dataset.events.is_empty():
        raise InputError("no training events remain: every rating has been deleted")
    return TrainingData(build_dataset(raw_dataset), source, latest_time, checkpoint, movies_file)


def _read_movies_alone(
    movies: DataSource, options: ReadOptions, log_message: Callable[[str], None]
) -> list[Movie]:
    catalog = read_catalog(movies, options)
    for warning in catalog.warnings:
        log_message(f"warning: {warning}")
    return catalog.movies


def _inherit_descriptions(
    joined_movies: Sequence[Movie], live: LiveVersion, log_message: Callable[[str], None]
) -> list[Movie]:
    """Return the live version's movies, updated by any title or genres columns of the ratings."""
    try:
        by_id = {movie.movie_id: movie for movie in live.described_movies}
    except VersionError as error:
        raise InputError(f"cannot keep the live version's movies: {error}; pass --movies") from None
    if by_id:
        log_message(f"Keeping the live version's descriptions of {len(by_id):,} movies")
    for movie in joined_movies:
        values = {name: value for name, value in movie._asdict().items() if value}
        by_id[movie.movie_id] = by_id.get(movie.movie_id, movie)._replace(**values)
    return list(by_id.values())


def _measure_source(raw_dataset: RawDataset, read_time: datetime) -> SourceStatistics:
    recent_time = raw_dataset.events["time"].quantile(_RECENT_QUANTILE) or 0
    return SourceStatistics(
        read_time=read_time,
        event_count=len(raw_dataset.events),
        # Future times are ignored, so that they do not block a corrected file.
        recent_event_time=recent_time if recent_time <= read_time.timestamp() else 0,
        movie_count=len(raw_dataset.movies),
    )
