"""AdminService: the RPCs that describe a running server."""

from collections.abc import Callable

import numpy as np

from matinee.v1 import admin_pb2 as pb
from matinee_export.data.counters import LIKES, WATCHES
from matinee_export.errors import VersionError
from matinee_export.format.version_name import VERSION_NAME
from matinee_export.repository.model_repository import ModelRepository, Pointer
from matinee_server.api.admin_codec import encode_results, encode_traffic
from matinee_server.api.api_keys import SCOPES, Caller
from matinee_server.api.encoding import encode_model
from matinee_server.api.errors import Code, StatusError
from matinee_server.api.field_checks import check_id
from matinee_server.api.methods import Method, Reply, bind_methods, build_reply
from matinee_server.domain.errors import NotFoundError, RequestError
from matinee_server.observability.traffic import Traffic
from matinee_server.results.summary import Results
from matinee_server.runtime.errors import UnavailableError
from matinee_server.runtime.request_queue import Deadline
from matinee_server.runtime.scheduler import Scheduler
from matinee_server.runtime.served_versions import ServedVersions

ADMIN_SERVICE = pb.DESCRIPTOR.services_by_name["AdminService"]
MAX_PAGE_VERSIONS = 100

_STATES_BY_MARK = {
    None: pb.VERSION_STATE_INACTIVE,
    "rejected": pb.VERSION_STATE_REJECTED,
    "rolled-back": pb.VERSION_STATE_ROLLED_BACK,
}


class AdminService:
    def __init__(
        self,
        scheduler: Scheduler,
        repository: ModelRepository,
        get_traffic: Callable[[], Traffic | None],
        get_results: Callable[[Pointer, Deadline], tuple[Results, float]] | None,
        keys_required: bool,
    ) -> None:
        """`get_results` also returns when it read the store. It is None without a store."""
        self._scheduler = scheduler
        self._repository = repository
        self._get_results = get_results
        self._get_traffic = get_traffic
        self._keys_required = keys_required

    def list_methods(self) -> list[Method]:
        methods = bind_methods(
            ADMIN_SERVICE,
            {
                "GetAccess": self.get_access,
                "ListVersions": self.list_versions,
                "GetTraffic": self.get_traffic,
                "GetMovieTrend": self.get_movie_trend,
                "GetResults": self.get_results,
            },
        )
        return [method._replace(takes_caller=method.name == "GetAccess") for method in methods]

    def get_access(self, caller: Caller, deadline: Deadline) -> Reply:
        response = pb.GetAccessResponse(
            keys_required=self._keys_required,
            key_name=caller.key_name,
            scopes=[scope for scope in SCOPES if scope in caller.scopes],
            has_store=self._get_results is not None,
        )
        return build_reply(response, self._scheduler.versions.live.name)

    def list_versions(self, request: pb.ListVersionsRequest, deadline: Deadline) -> Reply:
        if not 0 <= request.page_size <= MAX_PAGE_VERSIONS:
            raise RequestError("page_size", f"must be from 1 to {MAX_PAGE_VERSIONS}")
        if (token := request.page_token) and not VERSION_NAME.fullmatch(token):
            raise RequestError("page_token", "is not a `next_page_token` of ListVersions")
        versions = self._scheduler.versions
        response = pb.ListVersionsResponse(live_version=versions.live.name)
        if versions.candidate:
            response.candidate_version = versions.candidate.name
            response.candidate_share = versions.candidate_percent
        page_size = request.page_size or MAX_PAGE_VERSIONS
        try:
            names = [name for name in self._repository.list_versions() if not token or name < token]
            page = names[::-1][:page_size]
            response.versions.extend(self._describe_version(name, versions) for name in page)
        except OSError as error:
            raise UnavailableError("the model repository cannot be read: call again") from error
        if len(names) > page_size:
            response.next_page_token = page[-1]
        return build_reply(response, versions.live.name)

    def get_traffic(self, request: pb.GetTrafficRequest, deadline: Deadline) -> Reply:
        if (traffic := self._get_traffic()) is None:
            raise UnavailableError("the worker is starting: call again")
        return build_reply(encode_traffic(traffic), self._scheduler.versions.live.name)

    def get_movie_trend(self, request: pb.GetMovieTrendRequest, deadline: Deadline) -> Reply:
        movie_id = check_id(request.movie_id, "movie_id")
        response = self._scheduler.run_function(
            lambda versions: _read_movie_trend(versions, movie_id), deadline
        )
        return build_reply(response, response.model_version)

    def get_results(self, request: pb.GetResultsRequest, deadline: Deadline) -> Reply:
        if self._get_results is None:
            raise StatusError(Code.FAILED_PRECONDITION, "the server has no feedback store")
        versions = self._scheduler.versions
        candidate = versions.candidate.name if versions.candidate else None
        pointer = Pointer(live=versions.live.name, candidate=candidate)
        return build_reply(
            encode_results(*self._get_results(pointer, deadline)), versions.live.name
        )

    def _describe_version(self, name: str, versions: ServedVersions) -> pb.Version:
        for served in versions.all_versions:
            if served.name == name:
                is_live = served is versions.live
                state = pb.VERSION_STATE_LIVE if is_live else pb.VERSION_STATE_CANDIDATE
                model = encode_model(served.manifest, served.engine.device)
                return pb.Version(model_version=name, state=state, model=model)
        state = _STATES_BY_MARK[self._repository.read_mark(name)]
        try:
            model = encode_model(self._repository.read_manifest(name), device="")
        except VersionError:
            return pb.Version(model_version=name, state=state)
        return pb.Version(model_version=name, state=state, model=model)


def _read_movie_trend(versions: ServedVersions, movie_id: str) -> pb.GetMovieTrendResponse:
    live = versions.live
    if (movie := live.engine.catalog.get_index(movie_id)) is None:
        raise NotFoundError("movie_id", "there is no such movie")
    response = pb.GetMovieTrendResponse(model_version=live.name)
    if live.engine.counters is None:
        return response
    windows = live.engine.counters.get_windows()
    response.trending_movie_count = len(windows.trending)
    if len(positions := np.flatnonzero(windows.trending == movie)):
        response.trending_rank = int(positions[0]) + 1
    for size, row in zip(live.manifest.counter_windows, windows.table[movie].tolist(), strict=True):
        response.windows.add(
            events=size, watches=row[WATCHES], likes=row[LIKES], watch_share=row[WATCHES] / size
        )
    return response
