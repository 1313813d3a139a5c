"""The server's settings and their defaults. docs/reference/serving.md describes each."""

from dataclasses import dataclass, field
from pathlib import Path

from matinee_server.domain.requests import DeviceChoice


@dataclass(frozen=True)
class ServerSettings:
    models: str
    host: str = "127.0.0.1"
    port: int = 50051
    http_port: int | None = None
    allowed_hosts: str = ""  # Comma-separated, as is `allowed_origins`.
    allowed_origins: str = ""
    workers: int = 1
    device: DeviceChoice = "auto"
    store: str | None = field(default=None, repr=False)  # It may contain a password.
    api_keys: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    client_ca: Path | None = None
    insecure: bool = False
    health_host: str | None = None
    health_port: int | None = None
    metrics_port: int | None = None
    otlp_endpoint: str | None = None
    max_calls: int = 512
    max_connection_age: int = 300
    drain_seconds: int = 10
