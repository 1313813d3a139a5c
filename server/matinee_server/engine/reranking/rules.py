"""Resolves editorial rules to the movies that they pin, boost and bury."""

import time
from collections.abc import Hashable, Mapping
from math import inf, log
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from matinee_export.data.arrays import Array
from matinee_server.domain.errors import RequestError
from matinee_server.domain.requests import ListRequest
from matinee_server.domain.rows import Row
from matinee_server.domain.rules import Rule
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import EligibleSet, FilterResolver

_MAX_LISTED_MOVIES = 48  # Scoring this many costs about as much as searching among them.
_MAX_BOOST_SEARCHES = 3  # Each costs a retrieval. More distinct boosts share these.
_MAX_CACHED_RULE_SETS = 16
_CACHED_EFFECTS_BYTES = 32 << 20
_ENTRY_OVERHEAD_BYTES = 64 << 10
_NO_MOVIES = np.empty(0, np.int64)

type MovieSubset = Array | EligibleSet
"""The sorted indices of a few movies, which are all candidates, or a set to retrieve from."""


class Pin(NamedTuple):
    offset: int  # The position in the whole list, from 0.
    source: str
    movies: MovieSubset


class RuleEffects(NamedTuple):
    """What the rules do to the lists of one eligible set."""

    log_boosts: Array | None  # By movie index.
    pins: list[Pin]  # By position, then name.
    listed_movies: Array  # Candidates of every list.
    searched_sets: list[EligibleSet]  # The top of each is a candidate too.


class RuleBook:
    """The stored rules. Their effects are cached, so a request scans neither rules nor movies."""

    def __init__(self, catalog: Catalog, filters: FilterResolver) -> None:
        self._catalog, self._filters = catalog, filters
        self._rules: dict[str, Rule] = {}
        self._period = inf, -inf  # When `_rules_by_row` holds.
        self._rules_by_row: dict[Row, tuple[Rule, ...]] = {}
        self.clear_cache()

    def clear_cache(self) -> None:
        """Discard the resolved rules, which any catalog change invalidates."""
        self._resolved = LRUCache[tuple[Rule, ...], _ResolvedRules](_MAX_CACHED_RULE_SETS)
        self._resolved_by_row: dict[Row, _ResolvedRules] = {}
        self._effects = LRUCache[Hashable, RuleEffects](
            _CACHED_EFFECTS_BYTES + 8 * len(self._catalog), self._estimate_bytes
        )

    def update_rules(self, rules: Mapping[str, Rule | None]) -> None:
        """Upsert rules by name. None deletes one."""
        self._rules = {name: rule for name, rule in (self._rules | {**rules}).items() if rule}
        self._period = inf, -inf

    def resolve_effects(self, request: ListRequest, eligible: EligibleSet) -> RuleEffects | None:
        """Return the effects on `request`, or None if there are none. Raises `RequestError`."""
        if not (self._rules or request.preview_rules):
            return None
        now, row = time.time(), request.row
        if not self._period[0] <= now < self._period[1]:
            self._select_current_rules(now)
        rules = self._rules_by_row[row]
        if request.preview_rules or request.ignored_rules:
            resolved = self._resolve_rules(self._apply_preview(request, rules, now))
        elif not rules:
            return None
        elif row in self._resolved_by_row:
            resolved = self._resolved_by_row[row]
        else:
            resolved = self._resolved_by_row[row] = self._resolve_rules(rules)
        if (effects := self._effects.get((resolved, eligible))) is None:
            effects = self._effects[resolved, eligible] = resolved.compute_effects(eligible)
        return effects if effects.pins or effects.log_boosts is not None else None

    def _select_current_rules(self, now: float) -> None:
        rules = [rule for _, rule in sorted(self._rules.items())]
        bounds = [t for rule in rules for t in (rule.start_time, rule.end_time) if t is not None]
        self._period = now, min([bound for bound in bounds if bound > now], default=inf)
        self._rules_by_row = {
            row: tuple([rule for rule in rules if _is_active(rule, row, now)]) for row in Row
        }
        self._resolved_by_row = {}

    def _apply_preview(
        self, request: ListRequest, rules: tuple[Rule, ...], now: float
    ) -> tuple[Rule, ...]:
        ignored = set(request.ignored_rules)
        by_name = {rule.name: rule for rule in rules if rule.name not in ignored}
        by_name |= {rule.name: rule for rule in request.preview_rules}
        return tuple(
            [rule for _, rule in sorted(by_name.items()) if _is_active(rule, request.row, now)]
        )

    def _resolve_rules(self, rules: tuple[Rule, ...]) -> _ResolvedRules:
        if (resolved := self._resolved.get(rules)) is None:
            resolved = self._resolved[rules] = _ResolvedRules(rules, self._catalog, self._filters)
        return resolved

    def _estimate_bytes(self, effects: RuleEffects) -> float:
        """Count the masks, including the one in the cache's key. An entry always fits."""
        mask_bytes = (1 + len(effects.searched_sets)) * len(self._catalog)
        return min(mask_bytes + _ENTRY_OVERHEAD_BYTES, _CACHED_EFFECTS_BYTES)


class _ResolvedRules:
    """Some rules, resolved against the catalog."""

    def __init__(self, rules: tuple[Rule, ...], catalog: Catalog, filters: FilterResolver) -> None:
        self._log_boosts = np.zeros(len(catalog), np.float32)
        self._pins: list[tuple[int, str, Array]] = []
        for rule in rules:
            try:
                movies = filters.list_matching_movies(rule.filter)
            except RequestError:  # The catalog has changed under a rule, which must fail no list.
                continue
            if rule.pin_position is not None:
                self._pins.append((rule.pin_position - 1, f"rule:{rule.name}", movies))
            elif rule.boost is not None:
                self._log_boosts[movies] += log(max(rule.boost, 1e-30))
        self._pins.sort(key=lambda pin: pin[:2])
        self._levels = np.union1d(self._log_boosts[self._log_boosts != 0], [0])

    def compute_effects(self, eligible: EligibleSet) -> RuleEffects:
        pins = []
        for offset, source, movies in self._pins:
            if len(allowed := movies[eligible.allowed[movies]]):
                pins.append(Pin(offset, source, _create_subset(allowed, eligible)))
        subsets = [pin.movies for pin in pins] + self._list_boosted_subsets(eligible)
        listed = [subset for subset in subsets if not isinstance(subset, EligibleSet)]
        return RuleEffects(
            self._log_boosts if len(self._levels) > 1 else None,
            pins,
            np.unique(np.concatenate([_NO_MOVIES, *listed])),
            [subset for subset in subsets if isinstance(subset, EligibleSet)],
        )

    def _list_boosted_subsets(self, eligible: EligibleSet) -> list[MovieSubset]:
        """Return, for each boost, the eligible movies that have at least that boost.

        A movie that its boost lifts into a list is at the top of its subset without that boost.
        """
        if len(self._levels) == 1:
            return []
        boosts = self._log_boosts[eligible.allowed]
        levels, counts = np.unique(boosts, return_counts=True)
        levels, sizes = levels[1:], counts[::-1].cumsum()[::-1][1:]  # The lowest is `eligible`.
        searched, listed = levels[sizes > _MAX_LISTED_MOVIES], levels[sizes <= _MAX_LISTED_MOVIES]
        if len(searched) > _MAX_BOOST_SEARCHES:
            searched = searched[np.linspace(0, len(searched) - 1, _MAX_BOOST_SEARCHES).astype(int)]
        return [
            _create_subset(np.flatnonzero(eligible.allowed & (self._log_boosts >= level)), eligible)
            for level in [*searched, *listed[:1]]
        ]


def match_subset(subset: MovieSubset, movies: Array) -> Array:
    """Return a mask of those of `movies` that are in the non-empty `subset`."""
    if isinstance(subset, EligibleSet):
        return subset.allowed[movies]
    return subset.take(subset.searchsorted(movies), mode="clip") == movies


def _create_subset(movies: Array, eligible: EligibleSet) -> MovieSubset:
    if len(movies) <= _MAX_LISTED_MOVIES:
        return movies
    allowed = np.zeros_like(eligible.allowed)
    allowed[movies] = True
    return EligibleSet(allowed)


def _is_active(rule: Rule, row: Row, now: float) -> bool:
    has_started = rule.start_time is None or rule.start_time <= now
    has_ended = rule.end_time is not None and rule.end_time <= now
    return has_started and not has_ended and (not rule.rows or row in rule.rows)
