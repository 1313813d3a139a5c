"""`matinee demo`."""

from contextlib import suppress
from statistics import quantiles
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from matinee_workflows.cli.output import print_message

if TYPE_CHECKING:
    from matinee_workflows.demo import LocalServer

_USER_ID = "53"
_SIMULATED_USER_COUNT = 200

_NEXT_STEPS = """
To serve your own data (columns: user, movie, rating, time):

  matinee train ratings.csv --movies movies.csv --out models
  matinee serve models --http-port 8080"""

app = typer.Typer()


@app.command("demo")
def run_demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Leave the server and its console running.")
    ] = False,
    http_port: Annotated[
        int, typer.Option(min=0, max=65535, help="For --serve. 0 selects a free port.")
    ] = 0,
) -> None:
    """Train on real MovieLens ratings, serve the model, and call it over gRPC."""
    from matinee_export.repository.model_repository import ModelRepository
    from matinee_workflows import demo
    from matinee_workflows.cli.train import print_validation
    from matinee_workflows.progress import show_progress
    from matinee_workflows.training.pipeline import train

    print_message("MovieLens ratings, collected by GroupLens Research, for non-commercial use.")
    ratings, movies = demo.movielens()
    user_ids = [*map(str, ratings["userId"].unique())]
    with TemporaryDirectory(prefix="matinee-demo-") as models:
        with show_progress() as report:
            manifest = train(ratings, models, movies=movies, say=print_message, report=report)
            # A second version, so that the console has a trial to show.
            if serve and (
                rival := train(
                    ratings, models, movies=movies, model="biased-mf", promote=False, report=report
                )
            ):
                ModelRepository(models).promote(rival.name, share=20)
        if manifest:
            print_validation(manifest)
        options = ("--http-port", str(http_port)) if serve else ()
        with demo.run_local_server(models, *options) as server:
            _print_calls(server, user_ids)
            if serve:
                _serve_console(server, user_ids[:_SIMULATED_USER_COUNT])
    print(_NEXT_STEPS)


def _print_calls(server: LocalServer, user_ids: list[str]) -> None:
    from matinee_workflows.cli.listing import print_recommendations
    from matinee_workflows.demo import measure_latencies

    print(f"\nUser {_USER_ID}'s top 10 recommendations, over gRPC from {server.address}:\n")
    print_recommendations(server.client.recommend(_USER_ID).recommendations)
    percentiles = quantiles(measure_latencies(server.client, user_ids), n=100)
    print(
        f"\n{len(user_ids)} sequential calls from the Python client: "
        f"p50 {percentiles[49] * 1000:.2f} ms, p99 {percentiles[98] * 1000:.2f} ms."
    )


def _serve_console(server: LocalServer, user_ids: list[str]) -> None:
    from matinee_workflows.demo_traffic import add_sample_rule, simulate_visits

    add_sample_rule(server.client)
    simulate_visits(server.client, user_ids)
    print(
        f"\nThe console is at http://{server.http_address}/ until you press Ctrl-C.\n"
        f"Users {user_ids[0]} to {user_ids[-1]} have simulated impressions, plays and saves.",
        flush=True,
    )
    with suppress(KeyboardInterrupt):
        for line in server.log_lines:
            print_message(line.rstrip())
