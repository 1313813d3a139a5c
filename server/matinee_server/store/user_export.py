"""Reading everything that is stored about one user, a page at a time."""

from collections.abc import Generator
from typing import NamedTuple

from sqlalchemy import Connection, tuple_

from matinee_export.data.events import hash_id
from matinee_server.domain.events import Event, Impression
from matinee_server.store import impressions, schema
from matinee_server.store.snapshot import SELECT_ALL_EVENTS, parse_event


class ExportCursor(NamedTuple):
    """The key of the last row that was read. All events precede all impressions."""

    movie_id: str = ""
    slot: int = 0
    impression_number: int = 0


def read_user_rows(
    connection: Connection, user_id: str, cursor: ExportCursor, now: float
) -> Generator[tuple[Event | Impression, ExportCursor]]:
    """Yield the user's rows after `cursor`, each with the cursor that resumes after it."""
    options = {"stream_results": True}
    if not cursor.impression_number:
        key = schema.events.c.movie_id, schema.events.c.slot
        query = SELECT_ALL_EVENTS.add_columns(schema.events.c.slot).where(
            schema.users.c.user_hash == hash_id(user_id), tuple_(*key) > cursor[:2]
        )
        with connection.execute(query.order_by(*key), execution_options=options) as rows:
            for row in rows:
                yield parse_event(row[:-1]), ExportCursor(row.movie_id, row.slot)
    # With `+ 0`, no planner prefers a scan of all users' rows in this order to the user's index.
    number = schema.impressions.c.number + 0
    query = impressions.SELECT_IMPRESSIONS.add_columns(number).where(
        impressions.match_user(user_id), impressions.IS_RETAINED, number > cursor.impression_number
    )
    values = {"cutoff": impressions.compute_cutoff(now)}
    with connection.execute(query.order_by(number), values, execution_options=options) as rows:
        for row in rows:
            yield impressions.parse_impression(row), ExportCursor(impression_number=row[-1])
