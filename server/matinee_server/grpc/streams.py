"""StreamRecommend. Requests are read ahead of their replies, so even one stream forms batches."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from time import perf_counter

import grpc

from matinee.v1.recommender_pb2 import StreamRecommendRequest
from matinee_server.api.dispatcher import Dispatcher
from matinee_server.api.encoding import encode_result
from matinee_server.api.errors import convert_to_status
from matinee_server.api.methods import Reply, parse_request
from matinee_server.api.recommender_service import RecommenderService
from matinee_server.grpc.executor import CallExecutor
from matinee_server.grpc.routing import abort_call
from matinee_server.runtime.errors import UnavailableError
from matinee_server.runtime.request_queue import Deadline

STREAM_RPC = "StreamRecommend"
MAX_STREAMS = 128
MAX_READ_AHEAD = 32

# Each request's arrival time and a function that waits for its reply. Then None when the caller
# ends the stream, or an error when the server does.
type _PendingReplies = SimpleQueue[tuple[float, Callable[[], Reply]] | Exception | None]


class StreamHandler:
    def __init__(
        self, service: RecommenderService, executor: CallExecutor, dispatcher: Dispatcher
    ) -> None:
        self._service = service
        self._executor = executor
        self._dispatcher = dispatcher
        self._stream_limit = threading.Semaphore(MAX_STREAMS)
        self._open_streams: set[_PendingReplies] = set()

    def handle_stream(
        self, payloads: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        start_time = perf_counter()
        try:
            with self._executor.switch_limit(self._stream_limit):
                yield from self._generate_replies(payloads)
        except Exception as error:
            status = convert_to_status(error)
            self._dispatcher.record_call(STREAM_RPC, Reply(status), start_time)
            abort_call(context, status)

    def end_streams(self) -> None:
        """End each stream after the replies to the requests that it has read."""
        for pending in [*self._open_streams]:
            pending.put(UnavailableError("the server is stopping: call again"))

    def _generate_replies(self, payloads: Iterator[bytes]) -> Iterator[bytes]:
        pending: _PendingReplies = SimpleQueue()
        credits: SimpleQueue[None] = SimpleQueue()  # A semaphore, at a tenth of Semaphore's cost.
        for _ in range(MAX_READ_AHEAD):
            credits.put(None)
        self._open_streams.add(pending)
        arguments = payloads, pending, credits
        threading.Thread(target=self._read_requests, args=arguments, daemon=True).start()
        try:
            while (entry := pending.get()) is not None:
                if isinstance(entry, Exception):
                    raise entry
                arrival_time, wait_for_reply = entry
                reply = wait_for_reply()
                self._dispatcher.record_call(STREAM_RPC, reply, arrival_time)
                yield encode_result(reply.outcome)
                credits.put(None)
        finally:
            self._open_streams.remove(pending)
            credits.put(None)  # Wakes the reader, which then sees that the stream has ended.

    def _read_requests(
        self, payloads: Iterator[bytes], pending: _PendingReplies, credits: SimpleQueue[None]
    ) -> None:
        with suppress(grpc.RpcError):  # The caller has disconnected.
            for payload in payloads:
                pending.put((perf_counter(), self._submit_request(payload)))
                credits.get()
                if pending not in self._open_streams:
                    break
        pending.put(None)

    def _submit_request(self, payload: bytes) -> Callable[[], Reply]:
        try:
            message = parse_request(StreamRecommendRequest, payload)
            return self._service.submit_recommend(message.request, Deadline())
        except Exception as error:
            reply = Reply(convert_to_status(error))
            return lambda: reply
