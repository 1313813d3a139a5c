"""The supervisor and its worker processes: ports, signals, restarts and summed metrics."""
