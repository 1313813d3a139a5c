"""Prints the API's responses as tables or JSON."""

from collections.abc import Sequence
from functools import partial

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message

from matinee.v1 import recommender_pb2
from matinee.v1.types_pb2 import BASIS_POPULAR, Recommendation
from matinee_export.data.titles import format_title_with_year
from matinee_server.domain.recommendation_ids import parse_recommendation_id
from matinee_server.domain.results import MODEL_SOURCE
from matinee_server.domain.rows import Row
from matinee_workflows.cli.output import print_message, print_table

_to_json = partial(
    MessageToJson, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
)


def print_response(response: Message, as_json: bool) -> None:
    if isinstance(response, recommender_pb2.RecommendResponse):
        _print_notices(response)
    match response:
        case _ if as_json:
            print(_to_json(response))
        case recommender_pb2.RecommendResponse():
            if response.HasField("anchor_movie"):
                anchor = response.anchor_movie
                title = format_title_with_year(anchor.title, anchor.year) or anchor.movie_id
                print_message(f"Because you watched {title}:")
            print_recommendations(response.recommendations)
        case recommender_pb2.SearchMoviesResponse():
            rows = (
                (m.movie_id, format_title_with_year(m.title, m.year), ", ".join(m.genres))
                for m in response.movies
            )
            print_table(("movie", "title", "genres"), rows)
        case recommender_pb2.GetUserProfileResponse():
            rows = ((g.genre, str(g.watched), f"{g.liking:+.2f}") for g in response.genres)
            print_table(("genre", "watched", "liking"), rows)


def print_recommendations(movies: Sequence[Recommendation]) -> None:
    """Print a ranked list, omitting empty columns."""
    columns = {
        "": [str(rank) for rank in range(1, len(movies) + 1)],
        "movie": [movie.movie_id for movie in movies],
        "title": [format_title_with_year(movie.title, movie.year) for movie in movies],
        "predicted rating": [_format_rating(movie) for movie in movies],
        "progress": [f"{m.progress:.0%}" if m.HasField("progress") else "" for m in movies],
        "source": ["" if movie.source == MODEL_SOURCE else movie.source for movie in movies],
        "because of": [_format_reasons(movie) for movie in movies],
    }
    if non_empty := {header: cells for header, cells in columns.items() if any(cells)}:
        print_table(list(non_empty), zip(*non_empty.values(), strict=True))


def _print_notices(response: recommender_pb2.RecommendResponse) -> None:
    version_and_row = parse_recommendation_id(response.recommendation_id)
    row = version_and_row[1] if version_and_row else Row.TOP_PICKS
    if response.basis == BASIS_POPULAR and row is Row.TOP_PICKS:
        print_message(
            "Ranked by popularity: the user has no history, or the model is not personalized."
        )
    elif response.basis == BASIS_POPULAR and row not in (Row.TRENDING, Row.POPULAR):
        print_message("Not personalized: the user has no history, or the model is not.")
    if response.unknown_movie_ids:
        print_message(f"Unknown movies: {', '.join(response.unknown_movie_ids)}")
    if not response.recommendations:
        print_message("No eligible movie remains.")


def _format_rating(movie: Recommendation) -> str:
    rating = f"{movie.predicted_rating:.2f}" if movie.HasField("predicted_rating") else ""
    return rating + (f" ± {movie.rating_stddev:.2f}" if movie.HasField("rating_stddev") else "")


def _format_reasons(movie: Recommendation) -> str:
    return "; ".join(reason.title or reason.movie_id for reason in movie.reasons)
