"""A worker's end of its socket to the supervisor."""

import os
import socket
import threading

from pydantic import BaseModel

from matinee_server.observability.traffic import Traffic
from matinee_server.process.ipc_messages import WorkerConfig


class SupervisorConnection:
    """Reads the worker's configuration, and exits the process when the supervisor has exited."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lines = connection.makefile("rb")
        self.config = WorkerConfig.model_validate_json(self._lines.readline())
        self._traffic_line = b""  # Parsed on demand, since few are ever used.
        threading.Thread(target=self._read_until_closed, name="supervisor", daemon=True).start()

    def send_message(self, message: BaseModel) -> None:
        self._connection.sendall(message.model_dump_json().encode() + b"\n")

    def get_traffic(self) -> Traffic | None:
        """Return the supervisor's answer to the latest heartbeat, or None before the first."""
        return Traffic.model_validate_json(self._traffic_line) if self._traffic_line else None

    def _read_until_closed(self) -> None:
        try:
            for line in self._lines:
                self._traffic_line = line
        finally:  # However the supervisor exits, its end of the socket closes.
            os._exit(1)
