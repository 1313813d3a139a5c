import threading
from concurrent.futures import Future
from unittest.mock import Mock

import grpc
import pytest

from matinee_server.grpc.executor import CallExecutor, Permit
from tests.support.server_process import wait_until


def fill_executor(executor):
    """Admit calls as gRPC would until the next would be rejected; return a future to end each."""
    calls = []
    while not executor.is_full:
        calls.append(Future())
        executor.submit(calls[-1].result).add_done_callback(lambda _permit: None)
    return calls


def finish_calls(executor, calls):
    for call in calls:
        call.set_result(None)
    wait_until(lambda: len(executor._idle_threads) >= executor.max_calls)


def record_window(executor, late_count):
    for index in range(32):
        executor.record_time_remaining(0.001 if index < late_count else 5)


def test_permit_runs_callback_once_if_released_before_grpc_adds_it():
    executor, callback, finished = CallExecutor(1), Mock(), threading.Event()

    def switch_limit():
        with executor.switch_limit(threading.Semaphore()):
            finished.set()

    permit = executor.submit(switch_limit)
    wait_until(lambda: finished.is_set() and executor._idle_threads)
    permit.add_done_callback(callback)
    callback.assert_called_once_with(permit)
    assert not executor.is_full


def test_limit_drops_temporarily_only_when_most_calls_of_a_busy_worker_are_late(monkeypatch):
    monkeypatch.setattr("threading.Timer", timer := Mock())
    executor = CallExecutor(80)
    record_window(executor, late_count=32)  # Idle: these deadlines are merely short.
    calls = fill_executor(executor)
    record_window(executor, late_count=8)  # One caller's short deadlines among long ones.
    finish_calls(executor, calls)
    calls = fill_executor(executor)
    assert len(calls) == 80

    record_window(executor, late_count=20)
    finish_calls(executor, calls)
    calls = fill_executor(executor)
    assert len(calls) == 10

    finish_calls(executor, calls)
    _seconds, stop_shedding = timer.call_args.args
    stop_shedding()
    calls = fill_executor(executor)
    assert len(calls) == 80
    finish_calls(executor, calls)


def test_grpcio_counts_a_call_against_its_limit_until_the_permit_is_released():
    assert [name for name in vars(Permit) if not name.startswith("_")] == [
        "add_done_callback",
        "count_down",
    ]
    executor, started, may_switch, switched, may_return = (
        CallExecutor(1),
        *[threading.Event() for _ in range(4)],
    )

    def handle_long_call(request, _context):
        started.set()
        may_switch.wait()
        with executor.switch_limit(threading.Semaphore()):
            switched.set()
            may_return.wait()
        return request

    handlers = {
        "Long": grpc.unary_unary_rpc_method_handler(handle_long_call),
        "Echo": grpc.unary_unary_rpc_method_handler(lambda request, _context: request),
    }
    server = grpc.server(
        executor, [grpc.method_handlers_generic_handler("t", handlers)], maximum_concurrent_rpcs=1
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        long_call = channel.unary_unary("/t/Long").future(b"long")
        wait_until(started.is_set)
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            channel.unary_unary("/t/Echo")(b"echo")
        may_switch.set()
        wait_until(switched.is_set)
        assert channel.unary_unary("/t/Echo")(b"echo") == b"echo"
        may_return.set()
        assert long_call.result() == b"long"
    server.stop(None)
