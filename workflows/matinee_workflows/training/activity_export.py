"""Writes users' activity into a version, with their encodings, so that serving need not fold in."""

from pathlib import Path

import numpy as np

from matinee_export.data.arrays import compute_offsets
from matinee_export.data.histories import Histories
from matinee_export.format import paths
from matinee_export.writer.model_interface import Recommender, encode_all_users
from matinee_server.engine.user_activity import UserHistory, resolve_user
from matinee_training.data.dataset import Dataset


def write_activity(model: Recommender, dataset: Dataset, directory: Path) -> None:
    """Call it before `write_version`, whose manifest covers every file of `directory`."""
    if not (activity := dataset.activity):
        return
    users, histories = activity.list_users(), dataset.histories
    movie_order, tastes = np.arange(dataset.movie_count), []
    for user in users.tolist():
        history = UserHistory.from_histories(histories, user)
        tastes.append(resolve_user(history, activity.list_events(user), movie_order).taste)
    lengths = np.zeros(dataset.user_count, np.int64)
    lengths[users] = [len(taste.movies) for taste in tastes]
    columns = zip(*((taste.movies, taste.ratings, taste.times) for taste in tastes), strict=True)
    encoded = encode_all_users(
        model, Histories(compute_offsets(lengths), *map(np.concatenate, columns))
    )
    states, queries = (tensor.cpu().numpy()[users] for tensor in encoded)
    paths.save_arrays(directory / paths.USER_ACTIVITY, activity.serialize())
    encodings = {"users": users, "states": states, "queries": queries}
    paths.save_arrays(directory / paths.USER_ACTIVITY_ENCODINGS, encodings)
