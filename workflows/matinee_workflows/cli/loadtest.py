"""`matinee loadtest`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from matinee_export.errors import InputError
from matinee_server.domain.requests import DEFAULT_COUNT
from matinee_workflows.cli import options
from matinee_workflows.cli.output import print_message, print_table
from matinee_workflows.loadtest.options import LoadOptions, Thresholds

if TYPE_CHECKING:
    from matinee_workflows.loadtest.runner import LoadReport

app = typer.Typer()


@app.command("loadtest")
def run_loadtest_command(
    target: Annotated[str, Argument(metavar="HOST:PORT", help="The server.")],
    users: Annotated[
        str | None, Option(metavar="MODELS", help="Sample users from this model.")
    ] = None,
    requests: Annotated[
        Path | None, Option(metavar="FILE", help="Replay RecommendRequests, from JSON Lines.")
    ] = None,
    rate: Annotated[float, Option(help="Calls per second.")] = LoadOptions.rate,
    seconds: Annotated[float, Option(help="The duration of the test.")] = LoadOptions.seconds,
    count: options.CountOption = DEFAULT_COUNT,
    writes: Annotated[
        float, Option(help="The fraction of calls, 0 to 1, that write as temporary users.")
    ] = LoadOptions.writes,
    timeout: Annotated[
        float, Option(help="Seconds until a call's deadline.")
    ] = LoadOptions.timeout,
    concurrency: Annotated[
        int, Option(max=4096, help="The maximum number of calls in flight.")
    ] = LoadOptions.concurrency,
    connections: Annotated[
        int, Option(max=1024, help="Use several per server worker.")
    ] = LoadOptions.connections,
    max_p99_ms: Annotated[
        float | None, Option(help="Exit with status 1 if an RPC's p99 latency is higher.")
    ] = None,
    max_error_rate: Annotated[
        float | None,
        Option(help="Exit with status 1 if a larger fraction, 0 to 1, of an RPC's calls fail."),
    ] = None,
    api_key: Annotated[str | None, Option(envvar="MATINEE_API_KEY", help="An API key.")] = None,
    tls: Annotated[bool, Option("--tls", help="Use TLS; the options below imply it.")] = False,
    tls_ca: Annotated[Path | None, Option(help="The server's CA certificate.")] = None,
    tls_cert: Annotated[Path | None, Option(help="A client certificate.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key.")] = None,
    tls_server_name: Annotated[
        str | None, Option(help="The name in the server's certificate, if not HOST.")
    ] = None,
    store: options.StoreOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Call a server at a fixed rate, and report latency and errors."""
    from matinee import Tls
    from matinee_workflows.loadtest import runner

    load_options = LoadOptions(rate, seconds, writes, timeout, concurrency, connections)
    thresholds = Thresholds(max_p99_ms, max_error_rate)
    if users and requests:
        raise InputError("--users and --requests are mutually exclusive")
    if (tls_cert is None) != (tls_key is None):
        raise InputError("--tls-cert and --tls-key must be given together")
    tls_options = (tls_ca, tls_cert, tls_key, tls_server_name)
    if requests:
        make_request = runner.replay_requests(requests)
    elif users:
        from matinee_workflows.inference.loaded_model import open_model

        make_request = runner.sample_user_requests(open_model(users, store).list_user_ids(), count)
    else:
        print_message(
            "Without --users or --requests, every call is anonymous, and gets the popular list."
        )
        make_request = runner.sample_user_requests([""], count)

    print_message(f"Calling {target} {rate:g} times a second for {seconds:g} s")
    tls_config = Tls(*tls_options) if tls or any(tls_options) else None
    report = runner.run_load_test(
        target, make_request, load_options, api_key=api_key, tls=tls_config
    )
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        _print_report(report)
    for message in report.generator_limits:
        print_message(f"warning: the generator was a bottleneck: {message}")
    violations = runner.find_violations(report, thresholds)
    for message in violations:
        print_message(f"error: {message}")
    if violations:
        raise typer.Exit(1)


def _print_report(report: LoadReport) -> None:
    percentiles = max((list(stats.latency_ms) for stats in report.rpcs.values()), key=len)
    print_table(
        ["RPC", "calls", "OK/s", *(f"{name} ms" for name in percentiles)],
        (
            [rpc, f"{stats.calls:,}", f"{stats.ok_per_second:,.0f}"]
            + [f"{milliseconds:.2f}" for milliseconds in stats.latency_ms.values()]
            for rpc, stats in report.rpcs.items()
        ),
    )
    errors = [
        f"{rpc} {status} {calls:,}"
        for rpc, stats in report.rpcs.items()
        for status, calls in stats.errors.items()
    ]
    print(f"errors: {', '.join(errors) or 'none'}")
    print(f"popular replies: {report.popular_replies:,}")
