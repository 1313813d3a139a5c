"""FeedbackService: the RPCs that store, export and delete users' data."""

import time

from matinee.v1 import feedback_pb2
from matinee_server.api.feedback_codec import decode_entries, decode_event_time
from matinee_server.api.field_checks import MAX_ENTRIES, check_id, check_ids, check_length
from matinee_server.api.methods import Method, Reply, bind_methods
from matinee_server.api.user_export import DEFAULT_PAGE_SIZE, decode_cursor, encode_export_page
from matinee_server.api.write_support import WriteService
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Event, Impression, TrainedEvents
from matinee_server.engine.trained_events import list_trained_events
from matinee_server.runtime.request_queue import Deadline
from matinee_server.store.errors import PredatesDeletionError
from matinee_server.store.validation import MAX_IMPRESSIONS_PER_LIST

FEEDBACK_SERVICE = feedback_pb2.DESCRIPTOR.services_by_name["FeedbackService"]


class FeedbackService(WriteService):
    def list_methods(self) -> list[Method]:
        return bind_methods(
            FEEDBACK_SERVICE,
            {
                "RecordFeedback": self.record_feedback,
                "RecordImpressions": self.record_impressions,
                "DeleteFeedback": self.delete_feedback,
                "DeleteUser": self.delete_user,
                "MergeUsers": self.merge_users,
                "ExportUser": self.export_user,
            },
            is_write=True,
        )

    def record_feedback(
        self, request: feedback_pb2.RecordFeedbackRequest, deadline: Deadline
    ) -> Reply:
        messages, scale = request.feedback[:], self._scheduler.versions.scale
        errors: dict[int, RequestError] | None = {} if request.allow_partial else None
        events = decode_entries(messages, "feedback", scale, require_user_id=True, errors=errors)
        unknown_ids = self._find_unknown_ids([e.movie_id for e in events.values()], deadline)
        while True:
            untimed = {n for n, i in enumerate(events) if not messages[i].HasField("event_time")}
            try:
                self._get_store(deadline).record_events(events.values(), untimed)
                break
            except PredatesDeletionError as error:
                if errors is None:
                    raise
                _move_to_errors(error, events, errors)
                remaining_ids = {event.movie_id for event in events.values()}
                unknown_ids = [id_ for id_ in unknown_ids if id_ in remaining_ids]
        response = feedback_pb2.RecordFeedbackResponse(unknown_movie_ids=unknown_ids)
        for index, failure in sorted(errors.items()) if errors else ():
            response.errors.add(index=index, field=failure.field, message=failure.description)
        return self._build_reply(response)

    def record_impressions(
        self, request: feedback_pb2.RecordImpressionsRequest, deadline: Deadline
    ) -> Reply:
        user_id = check_id(request.user_id, "user_id")
        recommendation_id = check_id(request.recommendation_id, "recommendation_id")
        check_length(request.movie_ids, "movie_ids", MAX_IMPRESSIONS_PER_LIST)
        movie_ids = check_ids(request.movie_ids, "movie_ids")
        event_time = decode_event_time(request, now := time.time())
        impression = Impression(user_id, recommendation_id, movie_ids, event_time or now)
        self._get_store(deadline).record_impression(impression, is_server_timed=event_time is None)
        return self._build_reply(feedback_pb2.RecordImpressionsResponse())

    def delete_feedback(
        self, request: feedback_pb2.DeleteFeedbackRequest, deadline: Deadline
    ) -> Reply:
        user_id = check_id(request.user_id, "user_id")
        movie_id = check_id(request.movie_id, "movie_id")
        event_time = decode_event_time(request, time.time())
        self._get_store(deadline).delete_feedback(user_id, movie_id, event_time)
        return self._build_reply(feedback_pb2.DeleteFeedbackResponse())

    def delete_user(self, request: feedback_pb2.DeleteUserRequest, deadline: Deadline) -> Reply:
        user_id = check_id(request.user_id, "user_id")
        self._get_store(deadline).delete_user(user_id, decode_event_time(request, time.time()))
        return self._build_reply(feedback_pb2.DeleteUserResponse())

    def merge_users(self, request: feedback_pb2.MergeUsersRequest, deadline: Deadline) -> Reply:
        source_id = check_id(request.source_user_id, "source_user_id")
        target_id = check_id(request.target_user_id, "target_user_id")
        trained = []
        for served in self._scheduler.versions.all_versions:  # Versions are immutable.
            checkpoint = served.manifest.training.store
            events = list_trained_events(served.engine.version, source_id)
            trained.append(TrainedEvents(checkpoint.revision if checkpoint else 0, events))
        self._get_store(deadline).merge_users(source_id, target_id, trained)
        return self._build_reply(feedback_pb2.MergeUsersResponse())

    def export_user(self, request: feedback_pb2.ExportUserRequest, deadline: Deadline) -> Reply:
        user_id = check_id(request.user_id, "user_id")
        if not 0 <= request.page_size <= MAX_ENTRIES:
            raise RequestError("page_size", f"must be from 1 to {MAX_ENTRIES:,}, or unset")
        cursor = decode_cursor(request.page_token, user_id)
        page_size, scale = request.page_size or DEFAULT_PAGE_SIZE, self._scheduler.versions.scale
        with self._get_store(deadline).open_user_rows(user_id, cursor) as rows:
            return self._build_reply(encode_export_page(rows, user_id, page_size, scale))


def _move_to_errors(
    error: PredatesDeletionError, events: dict[int, Event], errors: dict[int, RequestError]
) -> None:
    """Move the rejected entries from `events` to `errors`. Both are keyed by request index."""
    request_indices = list(events)
    for index in (request_indices[position] for position in error.indices):
        del events[index]
        errors[index] = RequestError("event_time", error.description)
