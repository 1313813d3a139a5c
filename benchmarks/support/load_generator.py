"""A gRPC load generator that writes HTTP/2 frames itself.

A grpcio client is slower than the servers under test, and h2load repeats one body. This sends a
different request each time, at a cost of a few microseconds on its own core.
"""

import select
import socket
import struct
import time
from collections import deque
from dataclasses import dataclass, field
from itertools import count, cycle, starmap

import hpack
import numpy as np

from benchmarks.support.http_connection import HttpConnection

RPC_PREFIX = "/matinee.v1.RecommenderService/"
DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM = ACK = 1
END_HEADERS = 4
INITIAL_WINDOW_SIZE = 4
WINDOW = 1 << 30
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_HEADER = struct.Struct(">BHBBI")
MESSAGE_HEADER = struct.Struct(">BI")
TIMEOUT_SECONDS = 60


@dataclass
class LoadResult:
    seconds: float = 0.0
    failure_count: int = 0
    latencies: list = field(default_factory=list)
    samples: list = field(default_factory=list)  # (request index, response) pairs.

    @property
    def rate(self):
        return len(self.latencies) / self.seconds

    def get_latency_microseconds(self, percentile):
        return float(np.percentile(self.latencies, percentile)) * 1e6


def encode_frame(frame_type, flags, stream, payload=b""):
    return FRAME_HEADER.pack(*divmod(len(payload), 1 << 16), frame_type, flags, stream) + payload


def generate_load(
    address, method, requests, seconds, in_flight=64, rate=None, streams=0, timeout=None
):
    """Keep `in_flight` calls open or, given a `rate`, start calls on a fixed schedule.

    On a schedule, a call's latency counts from its scheduled time (no coordinated omission).
    An `address` that starts with http:// is called by the Connect protocol. A request is its
    serialized message, or a pair of another method than `method` and a message.
    """
    result, sent_count = LoadResult(), 0
    calls = (request if isinstance(request, tuple) else (method, request) for request in requests)
    with (
        HttpConnection(address.removeprefix("http://"), in_flight)
        if address.startswith("http://")
        else Connection(address, method, streams, timeout)
    ) as connection:
        bodies = cycle(enumerate(starmap(connection.encode_request, calls)))
        start = now = time.perf_counter()
        while (sending := now < start + seconds) or connection.pending_count:
            if now > start + seconds + TIMEOUT_SECONDS:
                raise TimeoutError(f"{method} did not respond within {TIMEOUT_SECONDS} s")
            while sending and connection.pending_count < in_flight:
                scheduled_time = start + sent_count / rate if rate else now
                if scheduled_time > now:
                    break
                index, body = next(bodies)
                connection.queue_request(body, (index, scheduled_time))
                sent_count += 1
            responses = connection.exchange_frames()
            now = time.perf_counter()
            for (index, scheduled_time), response in responses:
                if response is None:
                    result.failure_count += 1
                    continue
                if len(result.latencies) % 100 == 0:
                    result.samples.append((index, response))
                result.latencies.append(now - scheduled_time)
        result.seconds = now - start
    return result


def measure_call_microseconds(address, calls, seconds):
    """Return a Matinee server's time per call, with 16 of the client's `calls` in flight."""
    requests = [call.request.SerializeToString() for call in calls]
    result = generate_load(address, RPC_PREFIX + calls[0].rpc, requests, seconds, in_flight=16)
    if result.failure_count:
        raise RuntimeError(f"{result.failure_count} calls of {calls[0].rpc} failed")
    return 1e6 / result.rate


class Connection:
    """gRPC calls: each on a stream of its own, or all on a few `streams`."""

    def __init__(self, address, method, streams, timeout):
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": method,
            ":authority": address,
            "content-type": "application/grpc",
            "te": "trailers",
        }
        if timeout:
            self.headers["grpc-timeout"] = f"{round(timeout * 1000)}m"
        self.encoder, self.header_blocks = hpack.Encoder(), {}
        self.outgoing = [
            PREFACE,
            encode_frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, WINDOW)),
            encode_frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", WINDOW)),
        ]
        self.incoming, self.stream_ids, self.calls = b"", count(1, 2), {}
        self.pending_count = 0
        self.shared_streams = cycle([self.open_stream(method) for _ in range(streams)])
        self.streaming = streams > 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def encode_request(self, method, request):
        return method, MESSAGE_HEADER.pack(0, len(request)) + request

    def encode_headers(self, method):
        """A method's first block changes HPACK's table, and so invalidates the cached blocks."""
        if block := self.header_blocks.get(method):
            return block
        block = self.encoder.encode(self.headers | {":path": method})
        if method in self.header_blocks:
            self.header_blocks[method] = block
        else:
            self.header_blocks = dict.fromkeys([*self.header_blocks, method])
        return block

    def open_stream(self, method):
        stream = next(self.stream_ids)
        self.outgoing.append(
            encode_frame(HEADERS, END_HEADERS, stream, self.encode_headers(method))
        )
        self.calls[stream] = deque(), bytearray()
        return stream

    def queue_request(self, request, label):
        method, body = request
        stream = next(self.shared_streams) if self.streaming else self.open_stream(method)
        self.outgoing.append(encode_frame(DATA, 0 if self.streaming else END_STREAM, stream, body))
        self.calls[stream][0].append(label)
        self.pending_count += 1

    def exchange_frames(self):
        """Flush, and return (label, response) per finished call; a failed call has None."""
        if self.outgoing:
            self.socket.sendall(b"".join(self.outgoing))
            self.outgoing.clear()
        if not select.select([self.socket], [], [], 0)[0]:  # Polling excludes wake-up latency.
            return []
        if not (received := self.socket.recv(1 << 20)):
            raise ConnectionError("the server closed the connection")
        data, offset, responses = self.incoming + received, 0, []
        while offset + FRAME_HEADER.size <= len(data):
            high, low, frame_type, flags, stream = FRAME_HEADER.unpack_from(data, offset)
            end = offset + FRAME_HEADER.size + (high << 16 | low)
            if end > len(data):
                break
            self.handle_frame(
                frame_type, flags, stream, data[offset + FRAME_HEADER.size : end], responses
            )
            offset = end
        self.incoming = data[offset:]
        self.pending_count -= len(responses)
        return responses

    def handle_frame(self, frame_type, flags, stream, payload, responses):
        if frame_type in (SETTINGS, PING) and not flags & ACK:
            self.outgoing.append(
                encode_frame(frame_type, ACK, 0, payload if frame_type == PING else b"")
            )
        elif frame_type == DATA:
            labels, buffer = self.calls[stream]
            buffer += payload
            while self.streaming and (message := pop_message(buffer)) is not None:
                responses.append((labels.popleft(), message))
        elif stream in self.calls and (
            frame_type == RESET or (frame_type == HEADERS and flags & END_STREAM)
        ):
            labels, buffer = self.calls.pop(stream)
            responses += [(label, pop_message(buffer)) for label in labels]


def pop_message(buffer):
    if len(buffer) < MESSAGE_HEADER.size:
        return None
    end = MESSAGE_HEADER.size + MESSAGE_HEADER.unpack_from(buffer)[1]
    if len(buffer) < end:
        return None
    message = bytes(buffer[MESSAGE_HEADER.size : end])
    del buffer[:end]
    return message
