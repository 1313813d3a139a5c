"""RecommenderService: the RPCs that read."""

from collections.abc import Callable, Sequence
from time import perf_counter

from matinee.v1 import recommender_pb2 as pb
from matinee_export.data.movie_validation import MAX_TITLE_BYTES
from matinee_server.api import decoding, encoding
from matinee_server.api.catalog_codec import decode_filter
from matinee_server.api.errors import convert_to_status
from matinee_server.api.feedback_codec import decode_events
from matinee_server.api.field_checks import check_id, check_string, check_strings
from matinee_server.api.list_batches import ListBatcher, ListCall
from matinee_server.api.list_encoder import get_list_encoder
from matinee_server.api.methods import Method, Reply, bind_methods, build_reply
from matinee_server.domain.errors import RequestError
from matinee_server.engine.steps import Steps
from matinee_server.observability.metrics import STAGE_SECONDS, MetricsRecorder
from matinee_server.runtime.request_queue import BatchFunction, Deadline
from matinee_server.runtime.scheduler import Scheduler
from matinee_server.runtime.served_versions import ServedVersions

RECOMMENDER_SERVICE = pb.DESCRIPTOR.services_by_name["RecommenderService"]


class RecommenderService:
    """Each RPC decodes on the caller's thread, and runs its inner function on the engine thread."""

    def __init__(self, scheduler: Scheduler, metrics: MetricsRecorder) -> None:
        self._scheduler = scheduler
        self._metrics = metrics
        self._batcher = ListBatcher(metrics)

    def list_methods(self) -> list[Method]:
        return bind_methods(
            RECOMMENDER_SERVICE,
            {
                "Recommend": self.recommend,
                "BatchRecommend": self.batch_recommend,
                "PredictRatings": self.predict_ratings,
                "FindSimilarMovies": self.find_similar_movies,
                "SearchMovies": self.search_movies,
                "GetUserProfile": self.get_user_profile,
                "GetModel": self.get_model,
            },
        )

    def recommend(self, request: pb.RecommendRequest, deadline: Deadline) -> Reply:
        return self.submit_recommend(request, deadline)()

    def submit_recommend(
        self, request: pb.RecommendRequest, deadline: Deadline
    ) -> Callable[[], Reply]:
        """Queue `request`, and return a function that waits for its reply. Streams pipeline so."""
        function, call, user_ids = self.prepare_recommend(request)
        return self._scheduler.submit_task(function, call, deadline, user_ids).wait_for_result

    def prepare_recommend(
        self, request: pb.RecommendRequest
    ) -> tuple[BatchFunction[ListCall, Reply], ListCall, Sequence[str]]:
        """Decode `request`, and return its task's function, argument and users. It never blocks."""
        start_time = perf_counter()
        call = self._decode_list_call(request)
        self._metrics.observe(STAGE_SECONDS, ("decode",), perf_counter() - start_time)
        return self._batcher.serve_lists, call, call.request.user_ids

    def batch_recommend(self, request: pb.BatchRecommendRequest, deadline: Deadline) -> Reply:
        decoding.check_batch_size(request.requests)
        calls: dict[int, ListCall] = {}
        replies: dict[int, Reply] = {}
        for index, message in enumerate(request.requests):
            try:
                calls[index] = self._decode_list_call(message)
            except RequestError as error:
                replies[index] = Reply(convert_to_status(error))

        def serve_batch(versions: ServedVersions) -> Steps[str]:
            served = yield from self._batcher.serve_lists_in_slices(
                versions, [*calls.values()], request.distinct
            )
            replies.update(zip(calls, served, strict=True))
            return versions.live.name

        user_ids = [user_id for call in calls.values() for user_id in call.request.user_ids]
        version = self._scheduler.run_steps(serve_batch, deadline, user_ids)
        outcomes = [replies[index].outcome for index in range(len(replies))]
        return Reply(encoding.encode_batch_response(outcomes), version)

    def predict_ratings(self, request: pb.PredictRatingsRequest, deadline: Deadline) -> Reply:
        user_id = check_string(request.user_id, "user_id")
        movie_ids = check_strings(request.movie_ids, "movie_ids")
        history = decode_events(request.history, "history", self._scheduler.versions.scale)

        def run_prediction(versions: ServedVersions) -> Steps[Reply]:
            version = versions.select_version(user_id, request.model_version)
            predictions = yield from version.engine.predict_ratings_in_steps(
                user_id, movie_ids, history
            )
            return build_reply(encoding.encode_predictions(predictions, version.name), version.name)

        return self._scheduler.run_steps(run_prediction, deadline, [user_id])

    def find_similar_movies(
        self, request: pb.FindSimilarMoviesRequest, deadline: Deadline
    ) -> Reply:
        movie_id = check_id(request.movie_id, "movie_id")
        user_id = check_string(request.user_id, "user_id")
        count = decoding.decode_count(request.count)
        movie_filter = decode_filter(request.filter)

        def run_search(versions: ServedVersions) -> Steps[Reply]:
            version = versions.select_version(user_id, request.model_version)
            similar = yield from version.engine.find_similar_movies_in_steps(
                movie_id, count, movie_filter, user_id
            )
            recommendations = get_list_encoder(version.engine).encode_recommendations(
                similar, request.with_attributes
            )
            other_fields = pb.FindSimilarMoviesResponse(
                unknown_movie_ids=similar.unknown_movie_ids, model_version=version.name
            )
            return build_reply(recommendations + other_fields.SerializeToString(), version.name)

        return self._scheduler.run_steps(run_search, deadline, [user_id])

    def search_movies(self, request: pb.SearchMoviesRequest, deadline: Deadline) -> Reply:
        query = check_string(request.query, "query", MAX_TITLE_BYTES)
        count = decoding.decode_count(request.count)
        movie_filter = decode_filter(request.filter)
        user_id = check_string(request.user_id, "user_id")

        def run_search(versions: ServedVersions) -> Reply:
            engine, name = versions.live.engine, versions.live.name
            movies = engine.search_movies(
                query, count, movie_filter, user_id, request.include_hidden
            )
            return build_reply(encoding.encode_search_results(movies, engine.catalog, name), name)

        return self._scheduler.run_function(run_search, deadline, [user_id])

    def get_user_profile(self, request: pb.GetUserProfileRequest, deadline: Deadline) -> Reply:
        user_id = check_id(request.user_id, "user_id")
        live, profile = self._scheduler.run_function(
            lambda versions: (versions.live, versions.live.engine.get_user_profile(user_id)),
            deadline,
            [user_id],
        )
        return build_reply(encoding.encode_profile(profile, live.manifest), live.name)

    def get_model(self, request: pb.GetModelRequest, deadline: Deadline) -> Reply:
        versions = self._scheduler.versions
        version = versions.select_version(version=request.model_version)
        response = encoding.encode_model(version.manifest, version.engine.device)
        if versions.candidate:
            response.candidate_version = versions.candidate.name
            response.candidate_share = versions.candidate_percent
        return build_reply(response, version.name)

    def _decode_list_call(self, message: pb.RecommendRequest) -> ListCall:
        request = decoding.decode_list_request(message, self._scheduler.versions.scale)
        return ListCall(request, message.model_version)
