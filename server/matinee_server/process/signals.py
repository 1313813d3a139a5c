"""Waiting for a termination signal."""

import signal
from queue import Empty, SimpleQueue


class StopSignal:
    """Catches SIGTERM and SIGINT. Construct it on the main thread."""

    def __init__(self) -> None:
        # Setting an Event from a signal handler can deadlock; SimpleQueue is reentrant.
        self._received: SimpleQueue[int] = SimpleQueue()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda received, _frame: self._received.put(received))

    def wait(self, timeout_seconds: float) -> bool:
        """Return whether a signal was received."""
        try:
            self._received.get(timeout=timeout_seconds)
        except Empty:
            return False
        return True
