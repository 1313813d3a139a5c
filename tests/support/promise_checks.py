"""Compares a server's responses with the reference model, for test_promises.py."""

from collections import Counter

from google.protobuf.timestamp_pb2 import Timestamp

from matinee.v1 import catalog_pb2, feedback_pb2, recommender_pb2, types_pb2
from tests.support.reference_feedback import THUMBS, Event, ReferenceUser
from tests.support.sequence_inputs import LABELS, MOVIE_IDS, OWN_ROWS, USER_IDS

_THUMB_FRACTIONS = {thumb: fraction for fraction, thumb in THUMBS.items()}
_INVALID_REQUESTS = {
    "count": {"count": -1},
    "exploration": {"exploration": 2},
    "exclude_genres": {"filter": {"exclude_genres": ["Horor"]}},
    "exclude_labels": {"filter": {"exclude_labels": ["ukk"]}},
}


class PromiseChecks:
    """A mixin that reads `deployment`, `clock`, and the reference `store` and `repository`."""

    @property
    def live(self):
        return self.repository.versions[self.repository.live]

    def check_servers(self):
        first_lists, *other_lists = map(self.check_full_lists, self.deployment.servers)
        assert all(lists == first_lists for lists in other_lists)
        for server in self.deployment.servers:
            self.check_profiles(server)
            self.check_catalog(server)

    # Lists

    def check_full_lists(self, server):
        """Check each user's whole rows and each version's by label, and return their movie ids."""
        rows = (types_pb2.ROW_UNSPECIFIED, *OWN_ROWS)
        fields = [{"user_id": user_id, "row": row} for user_id in USER_IDS for row in rows] + [
            {"model_version": version.name, "filter": {"labels": [label]}}
            for version in self.repository.list_served_versions()
            for label in LABELS
        ]
        # Rotate through the other rows, which cost too much to read after every step.
        user_id, row = USER_IDS[self.clock % len(USER_IDS)], self.clock % 5
        fields.append({"user_id": user_id, "row": row, "exploration": 0.5})
        requests = [recommender_pb2.RecommendRequest(count=99, **entry) for entry in fields]
        batch = recommender_pb2.BatchRecommendRequest(
            requests=[*_INVALID_REQUESTS.values(), {"count": 1001}, *requests]
        )
        results = server.recommender.BatchRecommend(batch).results
        errors = [(r.error.code, r.error.field.split(".")[-1]) for r in results[: -len(requests)]]
        assert errors == [(3, field) for field in (*_INVALID_REQUESTS, "count")]
        lists = []
        for request, result in zip(requests, results[-len(requests) :], strict=True):
            assert not result.HasField("error"), result.error
            self.check_list(request, result.response)
            lists.append(list_movie_ids(result.response.recommendations))
        return lists

    def check_home_page(self, server, requests):
        """Check a `distinct` batch of one user's requests."""
        batch = recommender_pb2.BatchRecommendRequest(requests=requests, distinct=True)
        results = server.recommender.BatchRecommend(batch).results
        earlier_ids, anchor_ids = set(), set()
        for request, result in zip(requests, results, strict=True):
            assert not result.HasField("error"), result.error
            self.check_list(request, result.response, earlier_ids, anchor_ids)
            earlier_ids |= set(list_movie_ids(result.response.recommendations))
            anchor_ids.add(result.response.anchor_movie.movie_id)

    def check_list(self, request, response, earlier_ids=frozenset(), used_anchor_ids=frozenset()):
        """Check a response, and return the eligible movie ids that are left for later pages."""
        catalog = self.store.catalog
        version = self.check_version(response, request.user_id, request.model_version)
        user = self.store.get_user(version, request.user_id)
        eligible_ids = self.store.get_eligible_ids(version, request, self.clock) - earlier_ids
        if request.row == types_pb2.ROW_BECAUSE_YOU_WATCHED:
            anchor_id = response.anchor_movie.movie_id
            if not request.page_token:
                self.check_anchor(request, anchor_id, user, used_anchor_ids)
            eligible_ids = eligible_ids - {anchor_id} if anchor_id else set()
        listed_ids = set(list_movie_ids(response.recommendations))
        assert listed_ids <= eligible_ids, request
        assert len(response.recommendations) == len(listed_ids), request
        remaining_ids = eligible_ids - listed_ids
        assert len(listed_ids) == min(request.count, len(eligible_ids)), (request, remaining_ids)
        assert bool(response.next_page_token) == bool(remaining_ids), request
        named_ids = {*request.filter.movie_ids, *request.filter.exclude_movie_ids}
        assert set(response.unknown_movie_ids) == named_ids - catalog.keys()
        has_ratings = version.model != "popular"
        progress = user.get_progress() if request.row == types_pb2.ROW_CONTINUE_WATCHING else {}
        for movie in response.recommendations:
            assert movie.title == catalog[movie.movie_id].title
            assert movie.HasField("predicted_rating") == has_ratings, request
            assert not has_ratings or movie.predicted_rating in version.scale
            assert get_optional(movie, "progress") == progress.get(movie.movie_id)
        if request.row == types_pb2.ROW_UNSPECIFIED:
            self.check_basis(request, response.basis, version)
        self.check_sources(request, response.recommendations, eligible_ids)
        return remaining_ids

    def check_anchor(self, request, anchor_id, user, used_anchor_ids):
        fields = ("genres", "exclude_genres", "labels", "any_labels", "exclude_labels")
        anchor_filter = types_pb2.Filter(**{f: getattr(request.filter, f) for f in fields})
        movie_ids = self.store.select_movie_ids(anchor_filter) & user.get_favorite_times().keys()
        movie_ids &= self.store.get_visible_ids(self.clock)
        movie_ids -= user.get_dismissed_ids() | used_anchor_ids
        if anchor_id:
            assert anchor_id in movie_ids, request
        else:
            # The model may know nothing by which to compare a movie of `MOVIE_IDS`.
            assert movie_ids <= set(MOVIE_IDS), request

    def check_basis(self, request, basis, version):
        """A watch makes a list personal. A click, a save or an unfinished play may."""
        watched_ids, opened_ids = set(), set()
        for user_id in (request.user_id, *request.group_user_ids):
            user = self.store.get_user(version, user_id)
            watched_ids |= user.get_ratings().keys()
            opened_ids |= user.get_saved_ids() | user.select_latest("click", "partial").keys()
        known_ids = self.store.catalog.keys() if version.model != "popular" else set()
        if watched_ids & known_ids:
            assert basis == types_pb2.BASIS_PERSONAL, request
        elif not opened_ids & known_ids:
            assert basis == types_pb2.BASIS_POPULAR, request

    def check_sources(self, request, recommendations, eligible_ids):
        pins = {
            f"rule:{rule.name}": (rule.pin_position, movie_ids)
            for rule in self.store.list_active_pins(request, self.clock)
            if (movie_ids := self.store.select_movie_ids(rule.filter) & eligible_ids)
        }
        sources = [movie.source for movie in recommendations]
        for movie in recommendations:
            if movie.source not in ("model", "exploration"):
                assert movie.movie_id in pins[movie.source][1], request
                assert sources.count(movie.source) == 1, request
        if request.page_token:
            return
        assert sources.count("exploration") <= request.exploration * request.count, request
        if pins:
            source, (position, _) = next(iter(pins.items()))
            if position <= min(request.count, len(eligible_ids) - len(pins) + 1):
                assert sources[position - 1] == source, (request, sources)

    def check_version(self, response, user_id, requested_name=""):
        """Check that a permitted version responded, and return it."""
        live, candidate = self.repository.live, self.repository.candidate
        names_by_share = {0: [live], 50: [live, candidate], 100: [candidate]}
        names = names_by_share[self.repository.share if user_id else 0]
        assert response.model_version in ([requested_name] if requested_name else names)
        return self.repository.versions[response.model_version]

    # Users and the catalog

    def check_profiles(self, server):
        for user_id in USER_IDS:
            request = recommender_pb2.GetUserProfileRequest(user_id=user_id)
            profile = server.recommender.GetUserProfile(request)
            version = self.check_version(profile, user_id, self.live.name)
            events = [self.decode_event(entry) for entry in profile.feedback]
            actual = ReferenceUser(events)
            expected = self.store.get_user(version, user_id)
            assert actual.get_ratings() == expected.get_ratings(), user_id
            assert actual.get_saved_ids() == expected.get_saved_ids(), user_id
            progress = {e.movie_id: e.progress for e in events if e.is_unfinished}
            assert progress == expected.get_progress(), user_id
            assert actual.get_dismissed_ids() == expected.get_dismissed_ids(), user_id

    def check_exports(self, server):
        for user_id in USER_IDS:
            request = feedback_pb2.ExportUserRequest(user_id=user_id, page_size=7)
            pages = [server.feedback.ExportUser(request)]
            while pages[-1].next_page_token:
                request.page_token = pages[-1].next_page_token
                pages.append(server.feedback.ExportUser(request))
            entries = [entry for page in pages for entry in page.feedback]
            exported = [self.decode_event(entry) for entry in entries]
            assert [e.HasField("thumb") for e in entries] == [e.rating in THUMBS for e in exported]
            expected = self.store.get_user(None, user_id).list_retained_events()
            assert Counter(e._replace(time=int(e.time)) for e in exported) == Counter(
                e._replace(user_id="", time=int(e.time)) for e in expected
            ), user_id
            impressions = [
                (impression.recommendation_id, movie_id)
                for page in pages
                for impression in page.impressions
                for movie_id in impression.movie_ids
            ]
            assert sorted(impressions) == self.store.list_impressions(user_id), user_id

    def decode_event(self, entry):
        rating = _THUMB_FRACTIONS.get(entry.thumb)
        if entry.HasField("rating"):
            rating = round(self.live.scale.to_fraction(entry.rating), 5)
        time, progress = entry.event_time.ToNanoseconds() / 1e9, get_optional(entry, "progress")
        return Event("", entry.movie_id, rating, time, entry.action, progress)

    def check_catalog(self, server):
        store, visible_ids = self.store, self.store.get_visible_ids(self.clock)
        expected = {id_: encode_movie(movie) for id_, movie in store.catalog.items()}
        for movie_id in store.hidden_ids & expected.keys():
            expected[movie_id].hidden = True
        listed = server.catalog.ListMovies(catalog_pb2.ListMoviesRequest()).movies
        assert {movie.movie_id: movie for movie in listed} == expected
        rules = server.catalog.ListRules(catalog_pb2.ListRulesRequest()).rules
        assert list(rules) == [store.rules[name] for name in sorted(store.rules)]

        user_id = USER_IDS[self.clock % len(USER_IDS)]
        search = recommender_pb2.SearchMoviesRequest(query="picture", count=99, user_id=user_id)
        found = server.recommender.SearchMovies(search).movies
        dismissed_ids = store.get_user(None, user_id).get_dismissed_ids()
        assert {m.movie_id: m for m in found} == {
            i: expected[i] for i in visible_ids - dismissed_ids
        }
        request = recommender_pb2.FindSimilarMoviesRequest(movie_id="m5", count=99, user_id=user_id)
        similar = server.recommender.FindSimilarMovies(request)
        watched_ids = store.get_user(
            self.check_version(similar, user_id), user_id
        ).get_watched_ids()
        expected_ids = visible_ids - {"m5", *dismissed_ids, *watched_ids}
        assert sorted(list_movie_ids(similar.recommendations)) == sorted(expected_ids)


def select_movie_fields(movie):
    names = ("movie_id", "title", "year", "genres", "tags", "labels")
    return {name: getattr(movie, name) for name in names}


def encode_movie(movie):
    return types_pb2.Movie(
        available_from=encode_time(movie.available_from),
        available_until=encode_time(movie.available_until),
        **select_movie_fields(movie),
    )


def encode_time(seconds):
    return seconds and Timestamp(seconds=seconds)


def get_optional(message, field):
    return getattr(message, field) if message.HasField(field) else None


def list_movie_ids(recommendations):
    return [movie.movie_id for movie in recommendations]
