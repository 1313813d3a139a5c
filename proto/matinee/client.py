"""The Python clients. `matinee.request_builders` has the arguments of their methods.

Responses are the messages of `matinee.v1`, and a failed call raises `grpc.RpcError`.
"""

import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Generator, Iterable
from copy import deepcopy
from functools import update_wrapper
from typing import Any, Concatenate, Self

import grpc
from google.protobuf.message import Message

from matinee import request_builders
from matinee.channels import ChannelOptions, ChannelPool
from matinee.request_builders import Call
from matinee.v1.recommender_pb2 import (
    RecommendRequest,
    RecommendResponse,
    StreamRecommendRequest,
    StreamRecommendResponse,
)


def _copy_signature[Method: Callable[..., object]](
    build_call: Callable[..., object], method: Method
) -> Method:
    """Give `method` the docstring and parameters of `build_call`, for `help` and `inspect`."""
    update_wrapper(method, build_call)
    self = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    arguments = inspect.signature(build_call).parameters.values()
    vars(method)["__signature__"] = inspect.Signature([self, *arguments])
    return method


def _make_sync_method[**Arguments, Response: Message](
    build_call: Callable[Arguments, Call[Response]],
) -> Callable[Concatenate[Client, Arguments], Response]:
    def method(self: Client, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Response:
        return self.send(build_call(*args, **kwargs))

    return _copy_signature(build_call, method)


def _make_async_method[**Arguments, Response: Message](
    build_call: Callable[Arguments, Call[Response]],
) -> Callable[Concatenate[AsyncClient, Arguments], Coroutine[Any, Any, Response]]:
    async def method(
        self: AsyncClient, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Response:
        return await self.send(build_call(*args, **kwargs))

    return _copy_signature(build_call, method)


def _make_sync_pager[**Arguments, Page: Message](
    build_call: Callable[Arguments, Call[Page]],
) -> Callable[Concatenate[Client, Arguments], Generator[Page]]:
    def method(
        self: Client, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Generator[Page]:
        return self.iterate_pages(build_call(*args, **kwargs))

    return _copy_signature(build_call, method)


def _make_async_pager[**Arguments, Page: Message](
    build_call: Callable[Arguments, Call[Page]],
) -> Callable[Concatenate[AsyncClient, Arguments], AsyncGenerator[Page]]:
    def method(
        self: AsyncClient, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> AsyncGenerator[Page]:
        return self.iterate_pages(build_call(*args, **kwargs))

    return _copy_signature(build_call, method)


def _build_next_page_call[Page: Message](call: Call[Page], page: Any) -> Call[Page] | None:
    if not page.next_page_token:
        return None
    request: Any = deepcopy(call.request)
    request.page_token = page.next_page_token
    return call._replace(request=request)


class Client(ChannelPool[grpc.Channel]):
    """A blocking client. It is thread-safe: create one and share it."""

    recommend = _make_sync_method(request_builders.recommend)
    batch_recommend = _make_sync_method(request_builders.batch_recommend)
    predict_ratings = _make_sync_method(request_builders.predict_ratings)
    find_similar_movies = _make_sync_method(request_builders.find_similar_movies)
    search_movies = _make_sync_method(request_builders.search_movies)
    get_user_profile = _make_sync_method(request_builders.get_user_profile)
    get_model = _make_sync_method(request_builders.get_model)
    record_feedback = _make_sync_method(request_builders.record_feedback)
    rate = _make_sync_method(request_builders.rate)
    thumb = _make_sync_method(request_builders.thumb)
    watch = _make_sync_method(request_builders.watch)
    delete_feedback = _make_sync_method(request_builders.delete_feedback)
    delete_user = _make_sync_method(request_builders.delete_user)
    upsert_movies = _make_sync_method(request_builders.upsert_movies)
    set_movies_hidden = _make_sync_method(request_builders.set_movies_hidden)
    record_action = _make_sync_method(request_builders.record_action)
    record_impressions = _make_sync_method(request_builders.record_impressions)
    merge_users = _make_sync_method(request_builders.merge_users)
    export_user = _make_sync_method(request_builders.export_user)
    delete_movies = _make_sync_method(request_builders.delete_movies)
    get_movies = _make_sync_method(request_builders.get_movies)
    list_movies = _make_sync_method(request_builders.list_movies)
    match_movies = _make_sync_method(request_builders.match_movies)
    upsert_rules = _make_sync_method(request_builders.upsert_rules)
    delete_rules = _make_sync_method(request_builders.delete_rules)
    list_rules = _make_sync_method(request_builders.list_rules)
    get_access = _make_sync_method(request_builders.get_access)
    list_versions = _make_sync_method(request_builders.list_versions)
    get_traffic = _make_sync_method(request_builders.get_traffic)
    get_movie_trend = _make_sync_method(request_builders.get_movie_trend)
    get_results = _make_sync_method(request_builders.get_results)

    iterate_movie_pages = _make_sync_pager(request_builders.list_movies)
    iterate_rule_pages = _make_sync_pager(request_builders.list_rules)
    iterate_export_pages = _make_sync_pager(request_builders.export_user)
    iterate_version_pages = _make_sync_pager(request_builders.list_versions)

    def send[Response: Message](self, call: Call[Response]) -> Response:
        """Send a prebuilt call and return its response."""
        return self._start_call(call)

    def pages(
        self, request: RecommendRequest, *, timeout: float | None = None
    ) -> Generator[RecommendResponse]:
        """Yield the pages of a list, fetching each on demand. `timeout` applies per page."""
        return self.iterate_pages(Call("Recommend", request, timeout))

    def iterate_pages[Page: Message](self, call: Call[Page]) -> Generator[Page]:
        """Yield the response to a call with a `page_token`, and then each later page on demand."""
        next_call: Call[Page] | None = call
        while next_call is not None:
            page = self.send(next_call)
            next_call = _build_next_page_call(next_call, page)
            yield page

    def stream_recommend(
        self, requests: Iterable[RecommendRequest], *, timeout: float | None = None
    ) -> Generator[StreamRecommendResponse]:
        """Yield a `response` or an `error` per request, in order, with no default deadline."""
        stream_requests = (StreamRecommendRequest(request=request) for request in requests)
        stream = self._start_stream(stream_requests, timeout)
        try:
            yield from stream
        finally:
            stream.cancel()

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_channel(
        self, target: str, credentials: grpc.ChannelCredentials | None, options: ChannelOptions
    ) -> grpc.Channel:
        if credentials is None:
            return grpc.insecure_channel(target, options)
        return grpc.secure_channel(target, credentials, options)


class AsyncClient(ChannelPool[grpc.aio.Channel]):
    """`Client` for asyncio. Create it inside the event loop that will use it."""

    recommend = _make_async_method(request_builders.recommend)
    batch_recommend = _make_async_method(request_builders.batch_recommend)
    predict_ratings = _make_async_method(request_builders.predict_ratings)
    find_similar_movies = _make_async_method(request_builders.find_similar_movies)
    search_movies = _make_async_method(request_builders.search_movies)
    get_user_profile = _make_async_method(request_builders.get_user_profile)
    get_model = _make_async_method(request_builders.get_model)
    record_feedback = _make_async_method(request_builders.record_feedback)
    rate = _make_async_method(request_builders.rate)
    thumb = _make_async_method(request_builders.thumb)
    watch = _make_async_method(request_builders.watch)
    delete_feedback = _make_async_method(request_builders.delete_feedback)
    delete_user = _make_async_method(request_builders.delete_user)
    upsert_movies = _make_async_method(request_builders.upsert_movies)
    set_movies_hidden = _make_async_method(request_builders.set_movies_hidden)
    record_action = _make_async_method(request_builders.record_action)
    record_impressions = _make_async_method(request_builders.record_impressions)
    merge_users = _make_async_method(request_builders.merge_users)
    export_user = _make_async_method(request_builders.export_user)
    delete_movies = _make_async_method(request_builders.delete_movies)
    get_movies = _make_async_method(request_builders.get_movies)
    list_movies = _make_async_method(request_builders.list_movies)
    match_movies = _make_async_method(request_builders.match_movies)
    upsert_rules = _make_async_method(request_builders.upsert_rules)
    delete_rules = _make_async_method(request_builders.delete_rules)
    list_rules = _make_async_method(request_builders.list_rules)
    get_access = _make_async_method(request_builders.get_access)
    list_versions = _make_async_method(request_builders.list_versions)
    get_traffic = _make_async_method(request_builders.get_traffic)
    get_movie_trend = _make_async_method(request_builders.get_movie_trend)
    get_results = _make_async_method(request_builders.get_results)

    iterate_movie_pages = _make_async_pager(request_builders.list_movies)
    iterate_rule_pages = _make_async_pager(request_builders.list_rules)
    iterate_export_pages = _make_async_pager(request_builders.export_user)
    iterate_version_pages = _make_async_pager(request_builders.list_versions)

    async def send[Response: Message](self, call: Call[Response]) -> Response:
        """Send a prebuilt call and return its response."""
        return await self._start_call(call)

    def pages(
        self, request: RecommendRequest, *, timeout: float | None = None
    ) -> AsyncGenerator[RecommendResponse]:
        """Yield the pages of a list, fetching each on demand. `timeout` applies per page."""
        return self.iterate_pages(Call("Recommend", request, timeout))

    async def iterate_pages[Page: Message](self, call: Call[Page]) -> AsyncGenerator[Page]:
        """Yield the response to a call with a `page_token`, and then each later page on demand."""
        next_call: Call[Page] | None = call
        while next_call is not None:
            page = await self.send(next_call)
            next_call = _build_next_page_call(next_call, page)
            yield page

    async def stream_recommend(
        self,
        requests: Iterable[RecommendRequest] | AsyncIterable[RecommendRequest],
        *,
        timeout: float | None = None,
    ) -> AsyncGenerator[StreamRecommendResponse]:
        """Yield a `response` or an `error` per request, in order, with no default deadline."""
        stream = self._start_stream(
            (StreamRecommendRequest(request=request) async for request in requests)
            if isinstance(requests, AsyncIterable)
            else (StreamRecommendRequest(request=request) for request in requests),
            timeout,
        )
        try:
            async for response in stream:
                yield response
        finally:
            stream.cancel()

    async def close(self) -> None:
        for channel in self._channels:
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open_channel(
        self, target: str, credentials: grpc.ChannelCredentials | None, options: ChannelOptions
    ) -> grpc.aio.Channel:
        if credentials is None:
            return grpc.aio.insecure_channel(target, options)
        return grpc.aio.secure_channel(target, credentials, options)
