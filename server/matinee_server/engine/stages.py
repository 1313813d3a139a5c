"""The immutable values that pass between the pipeline's stages, and the pluggable stages."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from matinee_export.data.arrays import Array
from matinee_server.domain.requests import ListRequest
from matinee_server.engine.eligibility import Eligibility, EligibleSet
from matinee_server.engine.scorer import ScoredCandidates
from matinee_server.engine.steps import Steps
from matinee_server.engine.user_state import UserState


class RankingPlan(NamedTuple):
    """A request, resolved against the engine's state: everything that ranking it needs."""

    request: ListRequest
    user: UserState
    query: Array  # The retrieval vector: the user's, the group's, or the anchor movie's.
    eligibility: Eligibility
    retriever: Retriever
    depth: int  # The number of candidates to retrieve.
    reason_mask: Array | None = None  # The movies that may be reasons; None for no reasons.
    anchor: int | None = None  # The movie that the list is similar to.
    members: Sequence[UserState] = ()  # The group's other users who have a history.
    earlier_movies: Array | None = None  # Those of the earlier pages, in order.
    reranker: Reranker | None = None  # None lists the top scores, which is done for a whole batch.


class Ranking(NamedTuple):
    """The top of one list, as parallel columns in rank order."""

    movies: list[int]
    scores: list[float]
    ratings: list[float] | None
    rating_stddevs: list[float] | None
    has_more: bool  # Whether more eligible movies follow.
    sources: dict[int, str] | None = None  # By position, where it is not the model.


class Retriever(Protocol):
    """A candidate source."""

    def get_depth(self, length: int) -> int:
        """Return the number of candidates, above `length`, that a list of that length needs."""

    def retrieve_candidates(
        self, plans: Sequence[RankingPlan], eligible: EligibleSet, depth: int
    ) -> list[Array]:
        """Return `depth` distinct movie indices for each plan, or all if there are fewer.

        A retriever that merges several sources may return more.
        They are in `eligible`, which the plans share, and not in the plan's `eligibility.excluded`.
        """

    def compute_scores(self, query: Array, movies: Array) -> Array | None:
        """Return the scores that order the list, or None to keep the model's."""


class Reranker(Protocol):
    """Arranges one list that is more than its top scores."""

    def add_candidates(self, plan: RankingPlan, retrieved: Array) -> Array:
        """Return `retrieved`, followed by the other movies that could enter the list."""

    def rerank_candidates(
        self, plan: RankingPlan, candidates: ScoredCandidates, retrieved_count: int
    ) -> Steps[Ranking | None]:
        """Return the list, or None if it needs a greater `plan.depth`."""
