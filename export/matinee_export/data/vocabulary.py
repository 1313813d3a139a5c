"""The bag-of-tokens representation of movie metadata."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal, Self

import numpy as np

from matinee_export.data import titles
from matinee_export.data.arrays import (
    Array,
    compute_offsets,
    compute_padded_positions,
    gather_padded,
)
from matinee_export.data.movie import Movie

type TokenKind = Literal["genre", "period", "tag", "word"]

PERIOD_YEARS = 5
MAX_TOKENS = 20_000


def extract_tokens(movie: Movie) -> list[str]:
    tokens = [f"genre:{genre.casefold()}" for genre in movie.genres]
    if movie.year:
        tokens.append(f"period:{movie.year - movie.year % PERIOD_YEARS}")
    tokens += [f"tag:{tag.casefold()}" for tag in movie.tags]
    tokens += [f"word:{word}" for word in titles.tokenize_title(movie.title)]
    return list(dict.fromkeys(tokens))


@dataclass(frozen=True)
class MovieTokens:
    """The ragged token indices and the release years of a list of movies."""

    offsets: Array  # int64 [movies + 1]
    tokens: Array  # int32
    years: Array  # float32 [movies], 0 if unknown

    def pad_rows(self, movies: Array) -> dict[str, Array]:
        """Return the ONNX inputs of the movie graph for the indices `movies`."""
        tokens = gather_padded(self.tokens, *compute_padded_positions(self.offsets, movies))
        return {"tokens": tokens.astype(np.int64), "years": self.years[movies]}


@dataclass(frozen=True)
class Vocabulary:
    """An indexed list of tokens, such as `genre:drama`. Index 0 is padding."""

    tokens: Sequence[str]

    @classmethod
    def from_movies(cls, movies: Sequence[Movie]) -> Self:
        """Keep every genre and period, and the most frequent tags and words of 2+ movies."""
        counts = Counter(chain.from_iterable(map(extract_tokens, movies)))
        retained = [
            token
            for token, count in counts.most_common()
            if count > 1 or token.startswith(("genre:", "period:"))
        ]
        return cls(["", *sorted(retained[:MAX_TOKENS])])

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def _token_indices(self) -> dict[str, int]:
        indices = {token: index for index, token in enumerate(self.tokens)}
        # Before format 3, title words were stored without transliteration.
        words = (token for token in indices if token.startswith("word:"))
        return {titles.transliterate_letters(word): indices[word] for word in words} | indices

    def get_kind_mask(self, *kinds: TokenKind) -> Array:
        """Return a mask `[tokens]` that is true for tokens of any of `kinds`."""
        return np.array([token.partition(":")[0] in kinds for token in self.tokens])

    def encode(self, movies: Sequence[Movie]) -> MovieTokens:
        """Return the token indices of `movies`, without out-of-vocabulary tokens."""
        indices = self._token_indices
        rows = [[indices[t] for t in extract_tokens(movie) if t in indices] for movie in movies]
        return MovieTokens(
            offsets=compute_offsets(map(len, rows)),
            tokens=np.fromiter(chain.from_iterable(rows), np.int32),
            years=np.array([movie.year or 0 for movie in movies], np.float32),
        )
