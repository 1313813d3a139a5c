"""Ids that share an IMDb id, and are therefore one movie."""

import numpy as np

from matinee_export.data.arrays import Array


class DuplicateGroups:
    """The groups of movie indices with equal nonzero `imdb_keys`. It is false if there are none."""

    def __init__(self, imdb_keys: Array, popularity: Array) -> None:
        sorted_keys = np.sort(imdb_keys[imdb_keys != 0])
        shared_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
        members = np.flatnonzero(np.isin(imdb_keys, shared_keys))
        self._keys, self._popularity = imdb_keys, popularity
        self._members, self._member_keys = members, imdb_keys[members]

    def __bool__(self) -> bool:
        return len(self._members) > 0

    def add_duplicates(self, movies: Array) -> Array:
        """Return `movies`, followed by every member of their groups."""
        is_in_group = np.isin(self._member_keys, self._keys[movies])
        return np.concatenate([movies, self._members[is_in_group]])

    def find_redundant_movies(self, mask: Array, preference: Array | None = None) -> Array:
        """Return the duplicates in `mask`, except each group's preferred (or most popular) one."""
        members = self._members[mask[self._members]]
        return self._find_redundant(members, self._popularity if preference is None else preference)

    def remove_redundant_movies(self, movies: Array) -> Array:
        """Return the distinct `movies`, with only the most popular of each group among them."""
        members = movies[np.isin(movies, self._members)]
        if len(members) < 2:
            return movies
        return np.setdiff1d(movies, self._find_redundant(members, self._popularity))

    def _find_redundant(self, members: Array, preference: Array) -> Array:
        members = members[np.argsort(-preference[members], kind="stable")]
        return np.delete(members, np.unique(self._keys[members], return_index=True)[1])
