"""Socket addresses, and reserving a port that only this server's workers may share."""

import errno
import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from matinee_export.errors import InputError


class Address(NamedTuple):
    ip: str
    port: int

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.ip).is_loopback

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.ip else socket.AF_INET

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if ":" in self.ip else f"{self.ip}:{self.port}"


def resolve_address(host: str, port: int) -> Address:
    """Return one address of `host`, IPv4 if it has any, so what is checked is what is bound."""
    try:
        entries = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(f"host {host!r} is not known") from error
    *_, socket_address = min(entries, key=lambda entry: entry[0] != socket.AF_INET)
    return Address(str(socket_address[0]), port)


def check_port_free(address: Address) -> None:
    """gRPC would silently share a used port, and take half of the other server's calls."""
    _bind_socket(address, socket.SO_REUSEADDR).close()


@contextmanager
def reserve_port(address: Address) -> Iterator[Address]:
    """Hold a port while workers restart. Port 0 selects a free one.

    The socket does not listen, so it gets no calls. Workers can bind beside it, but a second
    server's `check_port_free` fails even while no worker is listening.
    """
    check_port_free(address)
    with _bind_socket(address, socket.SO_REUSEPORT) as reservation:
        yield address._replace(port=reservation.getsockname()[1])


def create_listener(address: Address, is_shared: bool = False) -> socket.socket:
    """Listen as gRPC does: a wildcard address of either family covers both IPv4 and IPv6.

    With `is_shared`, listen beside the other workers on a port that `reserve_port` holds.
    """
    if not is_shared:
        check_port_free(address)
    is_dual_stack = ipaddress.ip_address(address.ip).is_unspecified and socket.has_dualstack_ipv6()
    if is_dual_stack:
        address = address._replace(ip="::")
    return socket.create_server(
        address, family=address.family, reuse_port=is_shared, dualstack_ipv6=is_dual_stack
    )


def _bind_socket(address: Address, reuse_option: int) -> socket.socket:
    bound_socket = socket.socket(address.family)
    bound_socket.setsockopt(socket.SOL_SOCKET, reuse_option, 1)
    try:
        bound_socket.bind(address)
    except OSError as error:
        bound_socket.close()
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"port {address.port} is already in use on {address.ip}") from error
        raise InputError(f"cannot listen on {address}: {error.strerror}") from error
    return bound_socket
