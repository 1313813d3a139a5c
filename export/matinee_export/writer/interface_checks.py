"""Checks of a model's tables, so that a mistake in a user's own model gets a clear error."""

import torch

from matinee_export.errors import InputError
from matinee_export.writer.model_interface import MovieFeatures, MovieTable, Recommender


class ExportError(InputError):
    """A model violates the `Recommender` interface. No version is published."""


@torch.no_grad()
def check_movie_tables(model: Recommender, movie_count: int) -> None:
    for name in ("retrieval_vectors", "similarity_vectors"):
        if not isinstance(table := getattr(model, name, None), MovieTable):
            raise ExportError(f"the model must assign a MovieTable to {name}")
        if table.rows.dtype != torch.float32:
            raise ExportError(f"{name} must be float32, not {table.rows.dtype}")
    tokens = model.retrieval_vectors.rows.new_zeros(1, 1, dtype=torch.int64)
    new_rows = model.encode_movies(MovieFeatures(tokens, tokens[0].float()))
    for name, module in model.named_modules():
        if isinstance(module, MovieTable):
            row_count, *row_shape = module.rows.shape
            if row_count != movie_count:
                raise ExportError(f"{name} has {row_count:,} rows for {movie_count:,} movies")
            if module not in new_rows or list(new_rows[module].shape[1:]) != row_shape:
                raise ExportError(f"encode_movies must return rows of shape {row_shape} for {name}")
