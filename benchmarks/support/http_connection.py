"""The load generator's client of the Connect protocol, over HTTP/1.1."""

import re
import select
import socket

_CONTENT_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


class HttpConnection:
    """A pool of keep-alive connections with one call on each, behind `Connection`'s interface."""

    def __init__(self, address, size):
        host, _, port = address.rpartition(":")
        self._headers = f"host: {address}\r\ncontent-type: application/proto\r\n"
        self._idle = [socket.create_connection((host, int(port))) for _ in range(size)]
        self._sockets = {connection.fileno(): connection for connection in self._idle}
        self._poller, self._calls = select.epoll(), {}
        for connection in self._idle:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._poller.register(connection, select.EPOLLIN)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for resource in (self._poller, *self._sockets.values()):
            resource.close()

    @property
    def pending_count(self):
        return len(self._calls)

    def encode_request(self, method, request):
        head = f"POST {method} HTTP/1.1\r\n{self._headers}content-length: {len(request)}\r\n\r\n"
        return head.encode() + request

    def queue_request(self, body, label):
        connection = self._idle.pop()
        connection.sendall(body)
        self._calls[connection] = label, bytearray()

    def exchange_frames(self):
        responses = []
        for descriptor, _ in self._poller.poll(0):
            connection = self._sockets[descriptor]
            if not (received := connection.recv(1 << 20)):
                raise ConnectionError("the server closed the connection")
            label, buffer = self._calls[connection]
            buffer += received
            head, separator, body = buffer.partition(b"\r\n\r\n")
            if separator and len(body) == int(_CONTENT_LENGTH.search(head)[1]):
                responses.append((label, bytes(body) if head.startswith(b"HTTP/1.1 200") else None))
                del self._calls[connection]
                self._idle.append(connection)
        return responses
