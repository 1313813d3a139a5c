"""`matinee serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from matinee_server.domain.requests import DeviceChoice
from matinee_server.domain.settings import ServerSettings

app = typer.Typer()


def _create_option(name: str, help_text: str, **constraints: Any) -> Any:
    """Create an option that is also a MATINEE_* variable."""
    variable = "MATINEE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=help_text, **constraints)


def _create_port_option(name: str, help_text: str) -> Any:
    return _create_option(name, f"{help_text} 0 selects a free one.", min=0, max=65535, metavar="N")


def _create_file_option(name: str, help_text: str) -> Any:
    return _create_option(name, help_text, exists=True, dir_okay=False, metavar="FILE")


def _create_seconds_option(name: str, help_text: str) -> Any:
    return _create_option(name, help_text, min=0, max=86_400, metavar="SECONDS")


@app.command()
def serve(
    models: Annotated[
        str,
        typer.Argument(envvar="MATINEE_MODELS", help="A model repository: a directory or a URL."),
    ],
    host: Annotated[
        str,
        _create_option("host", "Other than loopback needs --api-keys, --client-ca or --insecure."),
    ] = ServerSettings.host,
    port: Annotated[int, _create_port_option("port", "The port of gRPC.")] = ServerSettings.port,
    http_port: Annotated[
        int | None, _create_port_option("http-port", "A port for JSON over HTTP, and the console.")
    ] = None,
    allowed_hosts: Annotated[
        str,
        _create_option(
            "allowed-hosts",
            "Comma-separated DNS names by which callers reach --http-port.",
            metavar="NAMES",
        ),
    ] = "",
    allowed_origins: Annotated[
        str,
        _create_option(
            "allowed-origins",
            "Comma-separated origins of other sites whose pages may call --http-port.",
            metavar="ORIGINS",
        ),
    ] = "",
    workers: Annotated[
        int, _create_option("workers", "Processes. 0 starts one for each CPU.", min=0, max=256)
    ] = ServerSettings.workers,
    device: Annotated[
        DeviceChoice, _create_option("device", "Where the ONNX graphs run.")
    ] = ServerSettings.device,
    store: Annotated[
        str | None,
        _create_option("store", "The feedback store. Default: that of MODELS.", metavar="URL"),
    ] = None,
    api_keys: Annotated[
        Path | None, _create_file_option("api-keys", "Lines of `SCOPES KEY name=NAME`.")
    ] = None,
    tls_cert: Annotated[
        Path | None, _create_file_option("tls-cert", "The server's PEM certificates.")
    ] = None,
    tls_key: Annotated[
        Path | None, _create_file_option("tls-key", "The server's PEM private key.")
    ] = None,
    client_ca: Annotated[
        Path | None,
        _create_file_option("client-ca", "Admit only clients with a certificate from this CA."),
    ] = None,
    insecure: Annotated[
        bool, _create_option("insecure", "Let anyone who can reach --host read and write.")
    ] = False,
    health_host: Annotated[
        str | None, _create_option("health-host", "The host of --health-port. Default: --host.")
    ] = None,
    health_port: Annotated[
        int | None,
        _create_port_option("health-port", "A port for health checks alone, without TLS or keys."),
    ] = None,
    metrics_port: Annotated[
        int | None, _create_port_option("metrics-port", "A port for Prometheus metrics, over HTTP.")
    ] = None,
    otlp_endpoint: Annotated[
        str | None, _create_option("otlp-endpoint", "Send traces to this collector.", metavar="URL")
    ] = None,
    max_calls: Annotated[
        int, _create_option("max-calls", "Concurrent calls for each worker.", min=1, max=10_000)
    ] = ServerSettings.max_calls,
    max_connection_age: Annotated[
        int,
        _create_seconds_option(
            "max-connection-age", "Ask clients to reconnect this often. 0 is never."
        ),
    ] = ServerSettings.max_connection_age,
    drain_seconds: Annotated[
        int,
        _create_seconds_option("drain-seconds", "How long calls in progress may take at shutdown."),
    ] = ServerSettings.drain_seconds,
) -> None:
    """Serve the live model over gRPC and HTTP, and follow it as it changes."""
    settings = ServerSettings(**locals())  # Each parameter is the setting of the same name.
    from matinee_server.process.supervisor import run_server

    run_server(settings)
