"""The messages between the supervisor and a worker, sent as JSON lines over a socket."""

from pydantic import BaseModel

from matinee_server.domain.settings import ServerSettings
from matinee_server.observability.health import HealthState
from matinee_server.observability.metrics import Series
from matinee_server.process.ports import Address


class WorkerConfig(BaseModel):
    """Sent to a worker once. On the command line, the store's password would be visible."""

    settings: ServerSettings
    address: Address
    http_address: Address | None
    fallback_version: str | None  # The last one served, in case the live one cannot be loaded.


class VersionStatus(BaseModel):
    name: str
    create_time: float


class WorkerStatus(BaseModel):
    """A worker's heartbeat, sent several times a second once it serves. `Traffic` answers it."""

    live: VersionStatus
    candidate: VersionStatus | None
    device: str
    health: HealthState
    is_store_connected: bool
    store_lag_seconds: float | None = None
    series: list[Series]  # The increments since the previous heartbeat.


class StartupFailure(BaseModel):
    """Why a worker cannot start."""

    reason: str
    missing_module: str | None = None
    is_transient: bool = False
