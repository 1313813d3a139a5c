"""Loopback stand-ins for a DNS server and for a host that vanishes. They need Linux."""

import ctypes
import select
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager

_DNS_HEADER_BYTES = 12
_TYPE_A = 1
_SO_ATTACH_FILTER = 26
_DROP_ALL_FILTER = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # BPF "ret #0".


@contextmanager
def _run_in_thread(server):
    server.address = "{}:{}".format(*server.server_address)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class _DnsHandler(socketserver.BaseRequestHandler):
    def handle(self):
        query, connection = self.request
        question_end = query.index(0, _DNS_HEADER_BYTES) + 5  # The name's end, type and class.
        is_type_a = int.from_bytes(query[question_end - 4 : question_end - 2]) == _TYPE_A
        response = query[:2] + struct.pack(">5H", 0x8180, 1, is_type_a, 0, 0)
        response += query[_DNS_HEADER_BYTES:question_end]
        if is_type_a:  # A pointer to the question's name, with a TTL of 0 (RFC 1035, 4.1.3).
            response += struct.pack(">3HIH", 0xC00C, _TYPE_A, 1, 0, 4)
            response += socket.inet_aton(self.server.resolved_ip)
        connection.sendto(response, self.client_address)


def run_dns_server(resolved_ip):
    """Resolve every name to the `resolved_ip` attribute of the yielded server."""
    server = socketserver.UDPServer(("127.0.0.1", 0), _DnsHandler)
    server.resolved_ip = resolved_ip
    return _run_in_thread(server)


class _RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.connections.append(self.request)
        with socket.create_connection(self.server.upstream) as upstream:
            destinations = {self.request: upstream, upstream: self.request}
            while True:
                source = select.select(list(destinations), [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                destinations[source].sendall(data)


def run_tcp_relay(upstream_address):
    """Forward connections to `upstream_address`."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _RelayHandler)
    server.upstream = tuple(upstream_address.split(":"))
    server.daemon_threads, server.connections = True, []
    return _run_in_thread(server)


def drop_incoming_packets(relay):
    """Make the relay's sockets ignore every packet, without an ACK or a reset."""
    program = struct.pack("HP", 1, ctypes.addressof(_DROP_ALL_FILTER))
    for relay_socket in (relay.socket, *relay.connections):
        relay_socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
