"""`content`: content-based filtering on genres and tags. It needs no other user's data."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.data.rating_scale import MIN_LIKED_FRACTION
from matinee_export.errors import InputError
from matinee_export.writer.model_interface import (
    EncodedUsers,
    HistoryBatch,
    MovieFeatures,
    MovieTable,
    Scores,
)
from matinee_training.confidence import reject_confidences
from matinee_training.config import FitContext, Settings
from matinee_training.data.dataset import Dataset
from matinee_training.models.base import NonIterativeModel
from matinee_training.models.layers.side_features import build_content_vectors
from matinee_training.optimization.linalg import normalize_rows

_MAX_TAGS = 500
_PADDING_SORT_KEY = 1 << 30
_MAX_TERMS_PER_MOVIE = 32
_MOVIES_PER_CHUNK = 16_384
_POPULARITY_WEIGHT = 1e-4  # Breaks ties: many movies have identical genres.


class ContentSettings(Settings):
    similarity: Literal["cosine", "jaccard"] = "cosine"
    """`cosine` uses the signed profile; `jaccard`, the set of genres with a positive weight."""

    weighting: Literal["none", "sqrt", "tfidf"] = "none"
    """`sqrt` divides by the root of a movie's number of genres; `tfidf` takes tags too."""


class Content(NonIterativeModel):
    """A user's profile sums the term vectors of their movies: +1 if liked, and −1 if not.

    Watches count as liked for a user who has no ratings. Predicts no rating.
    """

    settings_type = ContentSettings
    needs_ratings = False
    is_baseline = True
    min_candidate_count = None

    settings: ContentSettings
    token_to_term: Tensor
    term_weights: Tensor

    def __init__(self, dataset: Dataset, settings: ContentSettings, context: FitContext) -> None:
        reject_confidences(dataset.confidences, "content")
        super().__init__()
        self.settings = settings
        catalog, tokens = dataset.catalog, dataset.catalog.tokens
        counts = np.bincount(tokens.tokens, minlength=len(catalog.vocabulary))
        term_tokens = np.flatnonzero(catalog.vocabulary.get_kind_mask("genre"))
        if settings.weighting == "tfidf":
            tags = np.flatnonzero(catalog.vocabulary.get_kind_mask("tag"))
            top_tags = tags[np.argsort(-counts[tags], kind="stable")[:_MAX_TAGS]]
            term_tokens = np.append(term_tokens, top_tags)
        if not len(term_tokens):
            raise InputError("content needs genres: pass --movies with a genres column")
        # Terms are numbered from 1; 0 is padding, and has no weight.
        token_to_term = np.zeros(len(counts), np.int64)
        token_to_term[term_tokens] = np.arange(1, len(term_tokens) + 1)
        idf = np.log(len(catalog) / counts[term_tokens]) if settings.weighting == "tfidf" else 1.0
        self.register_buffer("token_to_term", torch.from_numpy(token_to_term))
        term_weights = torch.tensor([0, *idf * np.ones(len(term_tokens))]).float()
        self.register_buffer("term_weights", term_weights)
        token_movies = np.repeat(np.arange(len(catalog)), np.diff(tokens.offsets))
        max_terms = np.bincount(token_movies[token_to_term[tokens.tokens] > 0]).max()
        self.terms_per_movie = min(int(max_terms), _MAX_TERMS_PER_MOVIE)

        chunks = np.array_split(np.arange(len(catalog)), 1 + len(catalog) // _MOVIES_PER_CHUNK)
        padded_tokens = (torch.from_numpy(tokens.pad_rows(chunk)["tokens"]) for chunk in chunks)
        terms, weights = zip(*map(self._encode_terms, padded_tokens), strict=True)
        self.terms, self.weights = MovieTable(torch.cat(terms)), MovieTable(torch.cat(weights))
        self.content_projection, content_vectors = build_content_vectors(catalog, context.seed)
        self.retrieval_vectors = MovieTable(torch.from_numpy(dataset.popularity)[:, None])
        self.similarity_vectors = MovieTable(content_vectors)

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        terms, weights = self._encode_terms(features.tokens)
        return {
            self.terms: terms,
            self.weights: weights,
            self.retrieval_vectors: torch.zeros_like(features.years)[:, None],
            self.similarity_vectors: normalize_rows(self.content_projection(features)),
        }

    def encode_users(self, history: HistoryBatch) -> EncodedUsers:
        rating_signs = history.rated * (2 * (history.ratings >= MIN_LIKED_FRACTION).float() - 1)
        signs = torch.where(history.rated.sum(1, keepdim=True) > 0, rating_signs, history.watched)
        votes = signs[:, :, None] * self.weights(history.movies)
        zeros = torch.zeros_like(signs[:, :1] + self.term_weights)
        profile = zeros.scatter_add(1, self.terms(history.movies).flatten(1), votes.flatten(1))
        # Votes that cancel may leave a rounding error, which must not count as positive.
        is_jaccard = self.settings.similarity == "jaccard"
        state = (profile > 1e-4).float() if is_jaccard else normalize_rows(profile)
        return EncodedUsers(state, torch.ones_like(signs[:, :1]))

    def score(
        self, state: Tensor, candidates: Tensor, history: HistoryBatch, now: Tensor
    ) -> Scores:
        terms = self.terms(candidates)
        matched = state.gather(1, terms.flatten(1)).view_as(terms)
        if self.settings.similarity == "jaccard":
            intersection = matched.sum(2)
            union = state.sum(1, keepdim=True) + (terms > 0).float().sum(2) - intersection
            similarity = intersection / union.clamp(min=1)
        else:
            similarity = (matched * normalize_rows(self.weights(candidates))).sum(2)
        return Scores(similarity + _POPULARITY_WEIGHT * self.retrieval_vectors(candidates)[:, :, 0])

    def _encode_terms(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return term indices and weights, `[movies, terms_per_movie]`, genres before tags."""
        terms = nn.functional.pad(self.token_to_term[tokens], (0, self.terms_per_movie))
        sort_keys = torch.where(terms > 0, -terms, -_PADDING_SORT_KEY)
        terms = terms.gather(1, sort_keys.topk(self.terms_per_movie).indices)
        weights = self.term_weights[terms]
        return terms, weights if self.settings.weighting == "none" else normalize_rows(weights)
