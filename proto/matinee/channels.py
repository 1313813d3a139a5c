"""The clients' gRPC channels: credentials, retries and load balancing."""

import json
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from ipaddress import ip_address
from itertools import cycle, product
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc

from matinee.request_builders import Call
from matinee.v1.admin_pb2_grpc import AdminServiceStub
from matinee.v1.catalog_pb2_grpc import CatalogServiceStub
from matinee.v1.feedback_pb2_grpc import FeedbackServiceStub
from matinee.v1.recommender_pb2_grpc import RecommenderServiceStub

type ChannelOptions = list[tuple[str, str | int]]

_CHANNEL_OPTIONS: ChannelOptions = [
    # Otherwise channels to one address share a connection.
    ("grpc.use_local_subchannel_pool", True),
    # The defaults leave a restarted server unused for up to two minutes. The maximum is shorter
    # than a call's retries, so that no connection fails a call once the server is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 300),
    # A lost connection triggers a DNS lookup. The default cooldown of 30 s outlasts every retry.
    ("grpc.dns_min_time_between_resolutions_ms", 100),
    # The server accepts a ping every 4 s. On Linux the timeout also bounds unacknowledged TCP data,
    # so a call to a vanished replica is retried on another within the default deadline.
    ("grpc.keepalive_time_ms", 6000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.keepalive_permit_without_calls", True),
    ("grpc.http2.max_pings_without_data", 0),
    # A larger request is never retried. This exceeds the server's request limit of 6 MiB.
    ("grpc.per_rpc_retry_buffer_size", 7 * 1024 * 1024),
]


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. `Tls()` trusts the default root CAs and has no client certificate."""

    ca: Path | str | None = None
    """The CA that signed the server's certificate."""
    cert: Path | str | None = None
    """The client's certificate, for a server that requires mutual TLS."""
    key: Path | str | None = None
    """The private key of `cert`."""
    server_name: str | None = None
    """The name in the server's certificate, if it differs from the target's host."""

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("a client certificate and its private key go together: set both")

    def load_credentials(self) -> grpc.ChannelCredentials:
        ca, key, cert = (
            None if file is None else Path(file).read_bytes()
            for file in (self.ca, self.key, self.cert)
        )
        return grpc.ssl_channel_credentials(ca, key, cert)


def build_service_config() -> str:
    """Return the published config plus retries of the writes that `event_time` makes safe."""
    config = json.loads((files("matinee.v1") / "service_config.json").read_bytes())
    (method_config,) = config["methodConfig"]
    method_config["name"] += [
        {"service": "matinee.v1.FeedbackService", "method": method}
        for method in ("RecordFeedback", "RecordImpressions")
    ]
    return json.dumps(config)


def is_loopback_target(target: str) -> bool:
    """Return whether every address of a gRPC target is on this machine."""
    addresses = re.sub(r"^(dns|ipv4|ipv6):(//[^/]*/)?", "", target).split(",")
    try:
        hosts = {urlsplit(f"//{address}").hostname or "" for address in addresses} - {"localhost"}
        return all(ip.is_loopback or ip.is_unspecified for ip in map(ip_address, hosts))
    except ValueError:  # A host name, or a target that gRPC will reject.
        return False


class ChannelPool[Channel: (grpc.Channel, grpc.aio.Channel)](ABC):
    """Channels to one target, used in round-robin order."""

    def __init__(
        self,
        target: str = "localhost:50051",
        *,
        api_key: str | None = None,
        tls: Tls | None = None,
        timeout: float = 10.0,
        connections: int = 4,
        retries: bool = True,
    ) -> None:
        """Create the channels, which connect on the first call.

        Args:
            target: HOST:PORT, or any gRPC target. Calls are balanced over all of its addresses,
                as for a headless Service or "ipv4:10.0.0.1:50051,10.0.0.2:50051".
            api_key: Sent with every call, unencrypted unless `tls` is set.
            tls: None disables encryption.
            timeout: The deadline of a call in seconds, retries included.
            connections: The number of connections per address, for RecommenderService and again
                for the other services. Each reaches one worker.
            retries: Retry reads and idempotent writes when the server is unavailable or draining.
        """
        if connections < 1:
            raise ValueError(f"connections must be at least 1, got {connections}")
        # gRPC's own error message would contain the key.
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("api_key must contain only printable ASCII characters")
        options: ChannelOptions = [
            ("grpc.service_config", build_service_config()),
            ("grpc.enable_retries", retries),
            ("grpc.enable_http_proxy", not is_loopback_target(target)),
            *_CHANNEL_OPTIONS,
        ]
        if tls and tls.server_name:
            options.append(("grpc.default_authority", tls.server_name))
        credentials = tls.load_credentials() if tls else None
        self._timeout = timeout
        self._metadata = (("authorization", f"Bearer {api_key}"),) if api_key else None
        self._channels: list[Channel] = [
            self._open_channel(target, credentials, options) for _ in range(2 * connections)
        ]
        # A channel has one retry budget for all methods (gRFC A6). The services that use the store
        # get their own channels, so that its outage cannot exhaust the budget of recommendations.
        read_channels, write_channels = self._channels[:connections], self._channels[connections:]
        self._rpcs = _cycle_rpcs(read_channels, RecommenderServiceStub)
        self._rpcs |= _cycle_rpcs(
            write_channels, FeedbackServiceStub, CatalogServiceStub, AdminServiceStub
        )

    @abstractmethod
    def _open_channel(
        self, target: str, credentials: grpc.ChannelCredentials | None, options: ChannelOptions
    ) -> Channel: ...

    def _start_call(self, call: Call[Any]) -> Any:
        timeout = self._timeout if call.timeout is None else call.timeout
        return next(self._rpcs[call.rpc])(call.request, timeout=timeout, metadata=self._metadata)

    def _start_stream(self, requests: object, timeout: float | None) -> Any:
        rpc = next(self._rpcs["StreamRecommend"])
        return rpc(requests, timeout=timeout, metadata=self._metadata)


def _cycle_rpcs(channels: Iterable[object], *stub_types: type) -> dict[str, Iterator[Any]]:
    """Map each RPC name to a round-robin iterator over its callables, one per channel."""
    callables = defaultdict(list)
    for stub_type, channel in product(stub_types, channels):
        for name, rpc in vars(stub_type(channel)).items():
            callables[name].append(rpc)
    return {name: cycle(rpcs) for name, rpcs in callables.items()}
