"""The service's promises, under any order of writes, trainings, rollouts, restores and restarts.

A Hypothesis state machine drives two real servers, and compares each with a reference model after
every step. `MATINEE_TEST_EXAMPLES=50` runs that many long sequences, with more kinds of model, and
`MATINEE_TEST_SEED` selects other sequences. A failure prints its steps, unshrunk.

 1. A list has exactly min(count, eligible) movies: none watched, dismissed, hidden, unavailable,
    filtered out or repeated. That holds for every row, page, group, rule and exploration.
 2. A fallback is reported, and a value that the model lacks is unset.
 3. Predictions lie on the scale, and a stored rating keeps its meaning on another scale.
 4. An acknowledged write shapes every worker's next reply, and survives SIGKILL, retraining and
    rollback. The health of a worker that lags is tested in tests/server/runtime.
 5. A deleted user and their impressions are gone from replies, the store, its log and every later
    training.
 6. A bad request fails alone and names its field. Heavy requests: test_scheduler.py.
 7. Loopback is the default, and other addresses need credentials: only in test_access.py.
 8. Input over a limit is refused. Every limit: test_decoding.py; 4 MiB replies: test_services.py.
 9. Lists are the same on every worker and after a restart. Training: test_model_contract.py.
10. A version trained on a truncated file is not promoted. Worse models: tests/workflows/training.
"""

import itertools
import os
import time
from collections import Counter
from copy import deepcopy
from unittest.mock import ANY
from uuid import uuid4

import grpc
import hypothesis
import polars as pl
import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from matinee.v1 import catalog_pb2, feedback_pb2, recommender_pb2, types_pb2
from matinee_export.format.model_version import ModelVersion
from matinee_export.repository.model_repository import ModelRepository
from matinee_training.data.options import ReadOptions
from matinee_workflows import train
from matinee_workflows.training.promotion_checks import NotPromotedError
from tests.support.cli_runner import run_cli
from tests.support.deployment import SERVER_COUNT, Deployment
from tests.support.promise_checks import (
    PromiseChecks,
    encode_movie,
    encode_time,
    list_movie_ids,
    select_movie_fields,
)
from tests.support.reference_feedback import THUMBS, Event
from tests.support.reference_model import ReferenceRepository, ReferenceStore, ReferenceVersion
from tests.support.sequence_inputs import (
    FILE_TIME,
    FRACTIONS,
    MOVIE_IDS,
    MOVIES,
    ROWS,
    RULE_NAMES,
    SCALES,
    TRUNCATED_ROW_COUNT,
    USER_IDS,
    concurrent_writes,
    event_details,
    event_times,
    feedback_entries,
    list_indices,
    list_requests,
    movie_ids,
    movies,
    rules,
    update_masks,
    user_id_pairs,
    user_ids,
    window_bounds,
)
from tests.support.server_process import capture_rpc_error, wait_until
from tests.support.stores import DATABASES

LONG_EXAMPLE_COUNT = int(os.environ.get("MATINEE_TEST_EXAMPLES", "0"))
SEED = int(os.environ.get("MATINEE_TEST_SEED", "0"))
RECOVERY_TIMEOUT_SECONDS = 20
MAX_CLOCK_SKEW_SECONDS = 300
HOUR = 3600

MODELS = ["popular", "biased-mf"] * 4 + ["bayes-mf", "two-stage"] * bool(LONG_EXAMPLE_COUNT)


class PromisesMachine(PromiseChecks, RuleBasedStateMachine):
    def __init__(self, database, step_counts):
        super().__init__()
        self.deployment = Deployment(database)
        self.step_counts = step_counts
        self.server_indices = itertools.cycle(range(SERVER_COUNT))
        self.version_numbers = itertools.count()
        self.rows, self.movies_file = ROWS, {movie.movie_id: movie for movie in MOVIES}
        row_owners = {row[:2]: (row.user_id,) for row in ROWS}
        self.store = ReferenceStore(dict(self.movies_file), self.movies_file, row_owners)
        self.backup = None  # The reference store and repository.
        self.delivered_events = []  # Those with an `event_time`.
        self.delivered_deletions = []  # Likewise.
        self.next_page = None  # The request, and the movie ids of the earlier pages.
        self.clock = int(time.time())
        self.future_time = self.clock + 3 * HOUR

    def teardown(self):
        self.deployment.close()

    @initialize(model=st.sampled_from(MODELS))
    def deploy_first_version(self, model="popular"):
        self.step_counts["examples"] += 1
        name = self.run_training(self.rows, SCALES[0], self.movies_file, model=model).name
        number = next(self.version_numbers)
        version = ReferenceVersion(
            name,
            number,
            model,
            SCALES[0],
            self.rows,
            self.movies_file,
            [],
            dict(self.store.row_owners),
        )
        self.repository = ReferenceRepository({name: version}, name)
        self.adjust_clock(0)
        self.deployment.start_servers()

    def get_next_server(self):
        return self.deployment.servers[next(self.server_indices)]

    def resolve_time(self, value):
        return value if value is None or value > 60 else self.clock + value

    # Feedback

    @rule(seconds=st.sampled_from([-HOUR, -5, HOUR]))
    def adjust_clock(self, seconds):
        self.clock += seconds
        self.deployment.set_clock(self.clock)

    @rule(
        entries=st.lists(feedback_entries, min_size=1, max_size=6),
        is_batch=st.booleans(),
        allow_partial=st.booleans(),
    )
    def record_feedback(self, entries, is_batch=True, allow_partial=False):
        events = [Event(*entry)._replace(time=self.resolve_time(entry[3])) for entry in entries]
        for batch in [events] if is_batch else [[event] for event in events]:
            self.send_events(batch, allow_partial)

    @rule(
        user_id=user_ids,
        movie_id=movie_ids,
        details=st.lists(event_details, min_size=2, max_size=5),
        is_batch=st.booleans(),
    )
    def record_pair_feedback(self, user_id, movie_id, details, is_batch=True):
        """Several kinds of event on one movie, which independent entries rarely share."""
        self.record_feedback([(user_id, movie_id, *entry) for entry in details], is_batch, True)

    @rule(entry=feedback_entries, ratings=st.permutations([0.25, *THUMBS]), is_batch=st.booleans())
    def record_tied_ratings(self, entry, ratings, is_batch):
        self.record_feedback([(*entry[:2], rating, entry[3]) for rating in ratings], is_batch)

    @precondition(lambda self: self.delivered_events)
    @rule(indices=st.lists(list_indices, min_size=1, max_size=6))
    def redeliver_feedback(self, indices):
        for index in indices:
            self.send_events([self.delivered_events[index % len(self.delivered_events)]])

    def send_events(self, events, allow_partial=False):
        """Record `events` in one call. An event whose time is None gets the server's."""
        request = feedback_pb2.RecordFeedbackRequest(
            feedback=map(self.encode_event, events), allow_partial=allow_partial
        )
        record = self.get_next_server().feedback.RecordFeedback
        invalid_indices = [i for i, event in enumerate(events) if self.has_invalid_time(event)]
        if invalid_indices and not allow_partial:
            code, details = capture_rpc_error(record, request)
            assert code == grpc.StatusCode.INVALID_ARGUMENT
            assert any(f"feedback[{i}].event_time" in details for i in invalid_indices), details
            return
        response = record(request)
        errors = [(error.index, error.field) for error in response.errors]
        assert errors == [(index, "event_time") for index in invalid_indices]
        stored = [event for i, event in enumerate(events) if i not in invalid_indices]
        unknown_ids = {event.movie_id for event in stored} - self.store.catalog.keys()
        assert set(response.unknown_movie_ids) == unknown_ids
        self.delivered_events += [event for event in stored if event.time is not None]
        if stored:
            self.store.record_events(stored, self.clock)

    def has_invalid_time(self, event):
        return event.time is not None and (
            event.time > self.clock + MAX_CLOCK_SKEW_SECONDS or self.store.may_be_redelivery(event)
        )

    def encode_event(self, event):
        is_rating = event.rating in FRACTIONS
        return types_pb2.Feedback(
            user_id=event.user_id,
            movie_id=event.movie_id,
            rating=self.live.scale.to_rating(event.rating) if is_rating else None,
            thumb=THUMBS.get(event.rating),
            event_time=encode_time(event.time),
            action=event.action,
            progress=event.progress,
        )

    @rule(user_id=user_ids, movie_id=movie_ids)
    def record_invalid_feedback(self, user_id, movie_id):
        """Each call has a valid entry too, which only `allow_partial` stores."""
        high, ids = self.live.scale.high, {"user_id": user_id, "movie_id": movie_id}
        invalid_values = {
            "rating": high + 1,
            "event_time": Timestamp(),
            "user_id": "u" * 257,
            "progress": 1.5,
        }
        record = self.get_next_server().feedback.RecordFeedback
        for field, value in invalid_values.items():
            feedback = [ids | {"rating": high}, ids | {field: value}]
            code, details = capture_rpc_error(
                record, feedback_pb2.RecordFeedbackRequest(feedback=feedback)
            )
            assert code == grpc.StatusCode.INVALID_ARGUMENT
            assert f"feedback[1].{field}" in details
        feedback = [ids | {field: value} for field, value in invalid_values.items()]
        feedback.append(ids | {"action": types_pb2.ACTION_SAVE})
        response = record(feedback_pb2.RecordFeedbackRequest(feedback=feedback, allow_partial=True))
        assert [(e.index, e.field) for e in response.errors] == list(enumerate(invalid_values))
        self.store.record_events(
            [Event(user_id, movie_id, None, None, types_pb2.ACTION_SAVE)], self.clock
        )

    @rule(user_id=user_ids, count=st.integers(1, 5), time=event_times)
    def record_impressions(self, user_id, count, time=None):
        """Show the user's top three movies in `count` lists, and deliver each call twice."""
        server, time = self.get_next_server(), self.resolve_time(time)
        for _ in range(count):
            shown = server.recommender.Recommend(
                recommender_pb2.RecommendRequest(user_id=user_id, count=3)
            )
            shown_ids = list_movie_ids(shown.recommendations)
            request = feedback_pb2.RecordImpressionsRequest(
                user_id=user_id,
                recommendation_id=shown.recommendation_id,
                movie_ids=shown_ids,
                event_time=encode_time(time),
            )
            if self.has_invalid_time(Event(user_id, None, None, time)):
                code, details = capture_rpc_error(server.feedback.RecordImpressions, request)
                assert (code, "event_time" in details) == (grpc.StatusCode.INVALID_ARGUMENT, True)
                return
            for receiver in self.deployment.servers:
                receiver.feedback.RecordImpressions(request)
            self.store.record_impressions(
                user_id, shown.recommendation_id, shown_ids, time or self.clock, self.clock
            )
        # No read waits for an impression, but every worker applies it before a later write.
        self.set_hidden("unused", False)

    @rule(user_id=user_ids, movie_id=movie_ids, time=event_times)
    def delete_feedback(self, user_id, movie_id, time=None):
        self.send_deletion(user_id, movie_id, self.resolve_time(time))

    @rule(user_id=user_ids, time=event_times)
    def delete_user(self, user_id, time=None):
        self.send_deletion(user_id, None, self.resolve_time(time))
        if self.store.is_user_deleted(user_id) and not self.store.list_impressions(user_id):
            # SQLite's log cannot be truncated while the other server is reading it.
            wait_until(lambda: user_id.encode() not in self.deployment.read_store_bytes())

    @precondition(lambda self: self.delivered_deletions)
    @rule(index=list_indices)
    def redeliver_deletion(self, index):
        deletion = self.delivered_deletions[index % len(self.delivered_deletions)]
        if deletion[2] <= self.clock + MAX_CLOCK_SKEW_SECONDS:
            self.send_deletion(*deletion)

    def send_deletion(self, user_id, movie_id, time):
        """A `movie_id` of None deletes the user. A `time` of None deletes later events too."""
        service = self.get_next_server().feedback
        fields = {"user_id": user_id, "event_time": encode_time(time)}
        if movie_id is None:
            service.DeleteUser(feedback_pb2.DeleteUserRequest(**fields))
        else:
            service.DeleteFeedback(feedback_pb2.DeleteFeedbackRequest(movie_id=movie_id, **fields))
        self.store.delete_events(user_id, movie_id, time or self.clock, keeps_later=bool(time))
        if time:
            self.delivered_deletions.append((user_id, movie_id, time))

    @rule(user_id_pair=user_id_pairs, call_count=st.integers(1, 2))
    def merge_users(self, user_id_pair, call_count=1):
        source_id, target_id = user_id_pair
        request = feedback_pb2.MergeUsersRequest(source_user_id=source_id, target_user_id=target_id)
        for _ in range(call_count):
            self.get_next_server().feedback.MergeUsers(request)
        versions = self.repository.list_served_versions()
        self.store.merge_users(source_id, target_id, versions, self.clock)

    # The catalog and its rules

    @rule(movie=movies)
    def upsert_movie(self, movie):
        request = catalog_pb2.UpsertMoviesRequest(movies=[encode_movie(movie)])
        self.get_next_server().catalog.UpsertMovies(request)
        self.store.upsert_movie(movie)

    @rule(movie=movies, paths=update_masks)
    def update_movie(self, movie, paths):
        request = catalog_pb2.UpsertMoviesRequest(
            movies=[encode_movie(movie)], update_mask={"paths": paths}
        )
        upsert = self.get_next_server().catalog.UpsertMovies
        if current := self.store.catalog.get(movie.movie_id):
            upsert(request)
            self.store.upsert_movie(current._replace(**{p: getattr(movie, p) for p in paths}))
        else:
            assert capture_rpc_error(upsert, request)[0] == grpc.StatusCode.NOT_FOUND

    @rule(movie=movies, start=window_bounds, duration=st.sampled_from([None, 2, 6]))
    def set_availability(self, movie, start, duration):
        """The clock advances by a second with each step, so the window opens and closes."""
        end = duration and self.resolve_time((start or 0) + duration)
        movie = movie._replace(available_from=self.resolve_time(start), available_until=end)
        self.update_movie(movie, ["available_from", "available_until"])

    @rule(movie_id=movie_ids)
    def delete_movie(self, movie_id):
        request = catalog_pb2.DeleteMoviesRequest(movie_ids=[movie_id])
        response = self.get_next_server().catalog.DeleteMovies(request)
        assert set(response.unknown_movie_ids) == {movie_id} - self.store.catalog.keys()
        self.store.delete_movie(movie_id)

    @rule(movie_id=movie_ids, is_hidden=st.booleans())
    def set_hidden(self, movie_id, is_hidden):
        request = catalog_pb2.SetMoviesHiddenRequest(movie_ids=[movie_id], hidden=is_hidden)
        response = self.get_next_server().catalog.SetMoviesHidden(request)
        assert set(response.unknown_movie_ids) == {movie_id} - self.store.catalog.keys()
        self.store.set_hidden(movie_id, is_hidden)

    @rule(fields=rules, start=window_bounds, duration=st.sampled_from([None, None, 6]))
    def upsert_rule(self, fields, start=None, duration=None):
        new_rule = types_pb2.Rule(
            start_time=encode_time(self.resolve_time(start)),
            end_time=encode_time(duration and self.resolve_time((start or 0) + duration)),
            **fields,
        )
        self.get_next_server().catalog.UpsertRules(catalog_pb2.UpsertRulesRequest(rules=[new_rule]))
        self.store.set_rule(new_rule.name, new_rule)

    @precondition(lambda self: self.store.rules)
    @rule(name=st.sampled_from(RULE_NAMES))
    def delete_rule(self, name):
        self.get_next_server().catalog.DeleteRules(catalog_pb2.DeleteRulesRequest(names=[name]))
        self.store.set_rule(name, None)

    # Training and rollout

    @rule(user_id=user_ids)
    def postdate_file_rows(self, user_id):
        """Date a user's rows hours ahead, as a file in a time zone east of UTC does."""
        self.rows = [
            row._replace(time=self.future_time) if row.user_id == user_id else row
            for row in self.rows
        ]

    @rule(
        edited_movies=st.none() | st.lists(movies, max_size=2),
        model=st.none() | st.sampled_from(MODELS),
        scale=st.none() | st.sampled_from(SCALES),
        is_truncated=st.sampled_from([False, False, False, True]),
        promote=st.sampled_from([True, True, False]),
        concurrent_write=concurrent_writes,
    )
    def retrain_model(
        self,
        edited_movies=(),
        model=None,
        scale=None,
        is_truncated=False,
        promote=True,
        concurrent_write=None,
    ):
        """None omits the movies file, the model or the scale, so the live version's is kept."""
        self.movies_file = self.movies_file | {m.movie_id: m for m in edited_movies or ()}
        version = ReferenceVersion(
            name="",
            number=next(self.version_numbers),
            model=model or self.live.model,
            scale=scale or self.live.scale,
            rows=self.rows[:TRUNCATED_ROW_COUNT] if is_truncated else self.rows,
            movies_file=None if edited_movies is None else self.movies_file,
            writes=list(self.store.writes),
            row_owners=dict(self.store.row_owners),
        )
        deleted_user_ids = set(filter(self.store.is_user_deleted, USER_IDS))

        def write_during_training(progress):
            if concurrent_write and (progress.stage, progress.iteration) == ("export", 0):
                getattr(self, concurrent_write[0])(*concurrent_write[1:])

        options = {"model": model, "promote": promote, "report": write_during_training}
        options["read_options"] = ReadOptions(scale=scale)
        try:
            manifest = self.run_training(
                version.rows, version.scale, version.movies_file, **options
            )
            rejection = None
        except NotPromotedError as error:
            manifest, rejection = error.manifest, error
        is_worse = 2 * len(version.rows) < len(self.live.rows)
        assert bool(rejection) == (promote and is_worse), rejection
        assert (manifest.training.model, manifest.scale) == (version.model, version.scale)
        directory = ModelRepository(self.deployment.models).fetch_version(manifest.name)
        assert deleted_user_ids.isdisjoint(ModelVersion(directory).user_ids)

        version.name = manifest.name
        self.repository.versions[version.name] = version
        if rejection:
            self.repository.marked.add(version.name)
        elif promote:
            self.repository.promote_version(version.name)
        self.wait_for_rollout()

    def run_training(self, rows, scale, movies_file, **options):
        columns = ["user_id", "movie_id", "rating", "timestamp"]
        ratings = pl.DataFrame([row[:4] for row in rows], columns, orient="row")
        return train(
            ratings.with_columns(rating=scale.to_rating(pl.col("rating"))),
            self.deployment.models,
            movies=movies_file and pl.DataFrame([*map(select_movie_fields, movies_file.values())]),
            store=self.deployment.store_url,
            **options,
        )

    @precondition(lambda self: len(self.repository.versions) > 1)
    @rule(index=st.none() | list_indices, share=st.sampled_from([None, 50, 100]))
    def promote_version(self, index, share):
        """`index` counts from the newest version; None names no version."""
        names = [name for name in reversed(self.repository.versions) if name != self.live.name]
        arguments = [] if index is None else [names[index % len(names)]]
        name = arguments[0] if arguments else self.repository.get_default_name()
        if share:
            arguments += ["--share", share]
        if name is None or (share and name == self.live.name):
            run_cli("models", "promote", self.deployment.models, *arguments, status=2)
        elif self.try_rollout(name, "promote", *arguments):
            if share:
                self.repository.start_trial(name, share)
            else:
                self.repository.promote_version(name)
        self.wait_for_rollout()

    @precondition(lambda self: self.repository.candidate or self.repository.previous)
    @rule()
    def roll_back(self):
        if self.repository.candidate:
            run_cli("models", "rollback", self.deployment.models)
            self.repository.roll_back()
        elif self.try_rollout(self.repository.previous[-1], "rollback"):
            self.repository.roll_back()
        self.wait_for_rollout()

    def try_rollout(self, name, command, *arguments):
        """Run a command that would serve version `name`, and return whether it succeeded.

        It may fail only after a restore. If it succeeds then, the invariants find any lost write.
        """
        status = 0 if self.store.has_writes_of(self.repository.versions[name]) else ANY
        output = run_cli("models", command, self.deployment.models, *arguments, status=status)
        assert output.out or "backup" in output.err
        return bool(output.out)

    @precondition(lambda self: len(self.repository.versions) > 2)
    @rule(keep=st.integers(0, 2))
    def prune_versions(self, keep):
        run_cli("models", "prune", self.deployment.models, "--keep", keep)
        self.repository.prune_versions(keep)
        assert ModelRepository(self.deployment.models).list_versions() == [
            *self.repository.versions
        ]

    def wait_for_rollout(self):
        served_versions = self.repository.list_served_versions()
        for version in served_versions:
            self.store.apply_movies_file(version)

        def assert_versions_are_served():
            for server in self.deployment.servers:
                model = server.recommender.GetModel(recommender_pb2.GetModelRequest())
                assert model.model_version == self.repository.live
                assert model.candidate_version == self.repository.candidate
                assert model.candidate_share == self.repository.share

        retry_until_timeout(assert_versions_are_served)

    # Restarts and backups

    @rule(indices=st.sampled_from([(0,), (1,), (0, 1)]), kill=st.booleans())
    def restart_servers(self, indices, kill):
        expected_lists = self.check_full_lists(self.get_next_server())
        self.deployment.stop_servers(indices, kill=kill)
        self.deployment.start_servers()
        assert self.check_full_lists(self.get_next_server()) == expected_lists

    @rule()
    def create_backup(self):
        self.deployment.create_backup()
        self.backup = deepcopy((self.store, self.repository))

    @precondition(lambda self: self.backup)
    @rule(kill=st.booleans())
    def restore_offline(self, kill):
        self.deployment.stop_servers(kill=kill)
        self.deployment.restore_offline()
        self.store, self.repository = deepcopy(self.backup)
        self.deployment.start_servers()

    @precondition(lambda self: self.backup)
    @rule(reuses_revisions=st.booleans())
    def restore_store_online(self, reuses_revisions):
        """Restore only the store, and follow the recovery steps of the documentation."""
        lost_store, self.store = self.store, deepcopy(self.backup[0])
        self.deployment.restore_store_online()
        if reuses_revisions:
            self.deployment.advance_revision(len(lost_store.writes) - len(self.store.writes) + 1)
            self.store.writes.append(uuid4())
        has_lost_file_edits = self.store.apply_lost_file_edits(lost_store)
        can_serve = all(map(self.store.has_writes_of, self.repository.list_served_versions()))
        if self.repository.candidate and not can_serve:
            run_cli("models", "rollback", self.deployment.models)
            self.repository.roll_back()
        if has_lost_file_edits or not can_serve:
            self.retrain_model()
        retry_until_timeout(self.check_servers)
        # If no lost write was visible, a worker may not have reloaded yet. A commit forces it.
        self.deployment.advance_revision(1)
        self.store.writes.append(uuid4())
        retry_until_timeout(self.check_servers)

    # Reads

    @rule(fields=list_requests)
    def read_first_page(self, fields):
        """The other pages are read one after each later step."""
        self.read_page(recommender_pb2.RecommendRequest(**fields), set(), None)

    def read_page(self, request, earlier_ids, anchor_id):
        response = self.get_next_server().recommender.Recommend(request)
        assert anchor_id in (None, response.anchor_movie.movie_id)
        remaining_ids = self.check_list(request, response, earlier_ids)
        request.page_token = response.next_page_token
        earlier_ids = earlier_ids | set(list_movie_ids(response.recommendations))
        anchor_id = response.anchor_movie.movie_id
        self.next_page = (request, earlier_ids, anchor_id) if remaining_ids else None

    @rule(user_id=user_ids, entries=st.lists(list_requests, min_size=2, max_size=8))
    def read_home_page(self, user_id, entries):
        requests = [recommender_pb2.RecommendRequest(**e | {"user_id": user_id}) for e in entries]
        self.check_home_page(self.get_next_server(), requests)

    @invariant()
    def check_step(self):
        self.step_counts["steps"] += 1
        self.check_servers()
        self.check_exports(self.get_next_server())
        if self.next_page:
            self.read_page(*self.next_page)
        self.adjust_clock(1)


def retry_until_timeout(check):
    """Call `check` until it passes. Only rollouts and restores may take effect with a delay."""
    deadline = time.monotonic() + RECOVERY_TIMEOUT_SECONDS
    while True:
        try:
            return check()
        except AssertionError, grpc.RpcError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.02)


@pytest.mark.parametrize("database", DATABASES)
def test_promises_hold_in_generated_sequences(database):
    step_counts = Counter()

    @hypothesis.seed(SEED)
    def create_machine():
        return PromisesMachine(database, step_counts)

    settings = hypothesis.settings(
        max_examples=LONG_EXAMPLE_COUNT or 3,
        stateful_step_count=80 if LONG_EXAMPLE_COUNT else 25,
        phases=[hypothesis.Phase.generate],  # Each attempt to shrink would take many seconds.
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_state_machine_as_test(create_machine, settings=settings)
    print(dict(step_counts))


@pytest.mark.parametrize("database", DATABASES)
def test_promises_hold_in_a_sequence_with_every_rule(database):
    """Hypothesis enables a random subset of the rules, so a short run can miss some."""
    relabeled, upserted = MOVIES[1]._replace(labels=("us",)), MOVIES[1]._replace(title="Picture A")
    machine = PromisesMachine(database, Counter())
    home_page = [
        {"row": row, "count": 4, "exploration": 0.5} for row in (5, 7, 6, 3, 3, 1, 2, 4, 0)
    ]
    group_request = {"user_id": "user-01", "group_user_ids": ["user-02"], "count": 5}
    dismissal, save, click = (
        (None, None, action)
        for action in (types_pb2.ACTION_DISMISS, types_pb2.ACTION_SAVE, types_pb2.ACTION_CLICK)
    )
    steps = [
        (machine.deploy_first_version,),
        (
            machine.read_first_page,
            {"user_id": "user-00", "count": 2, "filter": {"labels": ["us"]}, "diversity": 0.5},
        ),
        (machine.record_tied_ratings, ("user-new", "m0", None, 60), [0.9, 0.2], True),
        (machine.record_feedback, [("user-01", "unknown", 1.0, 0), ("user-01", "m0", None, None)]),
        (machine.record_invalid_feedback, "user-01", "m2"),
        (machine.upsert_movie, upserted),
        (machine.set_hidden, "m2", True),
        (
            machine.upsert_rule,
            {"name": "first", "filter": {"movie_ids": MOVIE_IDS}, "pin_position": 1},
        ),
        (
            machine.upsert_rule,
            {"name": "second", "filter": {"movie_ids": MOVIE_IDS}, "boost": 1e6},
            0,
            6,
        ),
        (machine.record_pair_feedback, "user-02", "m29", [save, (None, None, 0, 0.5), dismissal]),
        (
            machine.record_pair_feedback,
            "user-02",
            "m1",
            [(None, FILE_TIME + 1, types_pb2.ACTION_CLEAR_OPINION), click],
        ),
        (machine.record_pair_feedback, "user-new", "m1", [save, (None, 0, 0, 0.5)]),
        (machine.record_impressions, "user-00", 4),
        (machine.set_availability, MOVIES[0], 2, 2),
        (machine.postdate_file_rows, "user-00"),
        (machine.retrain_model, [relabeled], "biased-mf", SCALES[1]),
        (machine.read_home_page, "user-02", home_page),
        (machine.create_backup,),
        (machine.merge_users, ("user-02", "user-new"), 2),
        (machine.delete_feedback, "user-new", "m1", -20),
        (machine.delete_movie, "m29"),
        (machine.update_movie, upserted._replace(year=None), ["year"]),
        (machine.redeliver_deletion, 0),
        (machine.delete_user, "user-00"),
        (machine.delete_feedback, "user-new", "m0"),
        (machine.adjust_clock, -5),
        (machine.redeliver_feedback, [0, 1, 2]),
        (machine.record_feedback, [("user-00", "m1", 0.0, None), ("user-new", "m0", None, None)]),
        (machine.retrain_model, None, None, None, True),
        (machine.promote_version, 1, 100),
        (machine.restart_servers, [0], True),
        (machine.roll_back,),
        (machine.roll_back,),
        (machine.promote_version, 0, None),
        (machine.restore_store_online, True),
        (machine.read_first_page, group_request),
        (machine.delete_rule, "first"),
        (machine.prune_versions, 0),
        (machine.set_hidden, "m2", False),
        (machine.restore_offline, True),
    ]
    try:
        for method, *arguments in steps:
            print(method.__name__, arguments)
            method(*arguments)
            machine.check_step()
    finally:
        machine.teardown()
