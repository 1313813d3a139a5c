"""The engine's inputs. The `.proto` files document each field."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from matinee_server.domain.events import Event
from matinee_server.domain.filters import Filter
from matinee_server.domain.rows import Row
from matinee_server.domain.rules import Rule

DEFAULT_COUNT = 10

# A per-user split holds out the events after each user's last, so it needs lists as of that event.
AsOf = Literal["now", "last-event"]

DeviceChoice = Literal["auto", "cpu", "cuda"]


class ListRequest(NamedTuple):
    """A request for one page of recommendations. `history` applies to this request only."""

    user_id: str = ""
    length: int = DEFAULT_COUNT
    history: Sequence[Event] = ()
    filter: Filter | None = None
    diversity: float = 0.0
    explain: bool = False
    page_token: str = ""
    row: Row = Row.TOP_PICKS
    anchor_movie_id: str = ""
    group_user_ids: tuple[str, ...] = ()
    exploration: float = 0.0
    with_attributes: bool = False
    preview_rules: tuple[Rule, ...] = ()
    ignored_rules: tuple[str, ...] = ()
    used_anchors: frozenset[int] = frozenset()  # Set by `Engine.assign_anchors_in_steps`.

    @property
    def user_ids(self) -> tuple[str, ...]:
        return self.user_id, *self.group_user_ids
