"""`matinee recommend`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Option, Typer

from matinee_export.errors import InputError
from matinee_server.domain.requests import AsOf
from matinee_server.domain.rows import Row
from matinee_workflows.cli import options
from matinee_workflows.cli.output import print_message

app = Typer()

Strings = list[str] | None
RowName = Literal[
    "top-picks",
    "trending",
    "popular",
    "because-you-watched",
    "new",
    "continue-watching",
    "watch-again",
    "saved",
]
Year = Annotated[int | None, Option(metavar="YEAR", min=0, max=9999, help="An inclusive bound.")]


@app.command()
def recommend(
    models: options.ModelsArgument,
    user: Annotated[str | None, Option(metavar="ID", help="Recommend to this user.")] = None,
    history: Annotated[
        Path | None, Option(metavar="FILE", help="A Letterboxd or IMDb export, or a title list.")
    ] = None,
    history_profile: Annotated[
        str | None, Option(metavar="NAME", help="For --history: the profile or user to read.")
    ] = None,
    all_users: Annotated[bool, Option("--all", help="Write every user's list.")] = False,
    audience: Annotated[
        str | None, Option(metavar="ID", help="Write the users most likely to want this movie.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="For --all and --audience: .csv or .parquet.")
    ] = None,
    as_of: Annotated[AsOf, Option(help="For --all: the time that each list is made for.")] = "now",
    similar_to: Annotated[str | None, Option(metavar="ID", help="List similar movies.")] = None,
    search: Annotated[str | None, Option(metavar="TEXT", help="Find by title or tag.")] = None,
    profile: Annotated[bool, Option("--profile", help="Show the user's genre affinities.")] = False,
    row: Annotated[RowName | None, Option(help="The kind of list. Default: top-picks.")] = None,
    anchor: Annotated[
        str, Option(metavar="ID", help="The movie of a because-you-watched row.")
    ] = "",
    group: Annotated[Strings, Option(metavar="ID", help="These users watch together.")] = None,
    count: Annotated[
        int | None,
        Option("--count", "-n", min=1, help="Movies per list (10), or users of --audience (all)."),
    ] = None,
    genre: Annotated[Strings, Option(metavar="NAME", help="Require any of these genres.")] = None,
    exclude_genre: Annotated[Strings, Option(metavar="NAME", help="Exclude these genres.")] = None,
    label: Annotated[Strings, Option(metavar="NAME", help="Require all of these labels.")] = None,
    any_label: Annotated[
        Strings, Option(metavar="NAME", help="Require any of these labels.")
    ] = None,
    exclude_label: Annotated[Strings, Option(metavar="NAME", help="Exclude these labels.")] = None,
    tag: Annotated[Strings, Option(metavar="NAME", help="Require any of these tags.")] = None,
    include_watched: Annotated[
        bool, Option("--include-watched", help="Keep the movies that the user has watched.")
    ] = False,
    min_year: Year = None,
    max_year: Year = None,
    movie: Annotated[Strings, Option(metavar="ID", help="Rank only these movies.")] = None,
    exclude_movie: Annotated[Strings, Option(metavar="ID", help="Exclude these movies.")] = None,
    min_predicted_rating: Annotated[
        float | None, Option(metavar="RATING", help="An inclusive bound.")
    ] = None,
    diversity: Annotated[float, Option(min=0, max=1, help="The MMR diversity weight.")] = 0,
    exploration: Annotated[
        float, Option(min=0, max=1, help="The share of positions for rarely shown movies.")
    ] = 0,
    with_attributes: Annotated[
        bool, Option("--with-attributes", help="For --json: include each movie's attributes.")
    ] = False,
    explain: Annotated[bool, Option("--explain", help="Explain each recommendation.")] = False,
    page_token: Annotated[str, Option(metavar="TOKEN", help="next_page_token of --json.")] = "",
    store: options.StoreOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Recommend movies for one user, a group, an exported history, or all users."""
    from matinee.v1 import types_pb2
    from matinee.v1.recommender_pb2 import RecommendRequest
    from matinee_server.api.decoding import MAX_COUNT
    from matinee_workflows.cli import listing
    from matinee_workflows.inference.loaded_model import open_model

    modes = [history, all_users, audience, similar_to, search, profile]
    has_subject = user or any(modes) or row or anchor or group
    if sum(map(bool, modes)) > 1 or not has_subject or (user and (all_users or audience)):
        raise InputError(
            "specify one of --user, --history, --all, --audience, --similar-to and --search"
        )
    if bool(all_users or audience) != bool(out):
        raise InputError(f"{'--audience' if audience else '--all'} and --out must be used together")
    if count and count > MAX_COUNT and not audience:
        raise BadParameter(f"must be at most {MAX_COUNT:,}", param_hint="--count")
    if history_profile and not history:
        raise InputError("--history-profile requires --history")
    if with_attributes and not as_json:
        raise InputError("--with-attributes requires --json")
    if as_of != "now" and not all_users:
        raise InputError("--as-of requires --all")
    if all_users and (explain or page_token or as_json):
        raise InputError("--all cannot be used with --explain, --page-token or --json")
    is_recommendation = not (audience or similar_to or search or profile)
    if not is_recommendation and (diversity or explain or page_token):
        raise InputError("--diversity, --explain and --page-token apply only to recommendations")
    if not is_recommendation and (row or anchor or group or exploration):
        raise InputError("--row, --anchor, --group and --exploration apply only to recommendations")
    if profile and not user:
        raise InputError("--profile requires --user")
    movie_filter = types_pb2.Filter(
        genres=genre,
        exclude_genres=exclude_genre,
        labels=label,
        min_year=min_year,
        max_year=max_year,
        movie_ids=movie,
        exclude_movie_ids=exclude_movie,
        min_predicted_rating=min_predicted_rating,
        any_labels=any_label,
        exclude_labels=exclude_label,
        tags=tag,
        include_watched=include_watched,
    )
    if audience and (movie_filter.ListFields() or as_json):
        raise InputError("--audience cannot be used with a filter or --json")
    row = row or ("because-you-watched" if anchor else "top-picks")
    request = RecommendRequest(
        user_id=user or "",
        count=0 if audience else count or 0,
        filter=movie_filter,
        diversity=diversity,
        explain=explain,
        page_token=page_token,
        row=types_pb2.Row.ValueType(Row[row.replace("-", "_").upper()]),
        anchor_movie_id=anchor,
        group_user_ids=group,
        exploration=exploration,
        with_attributes=with_attributes,
    )
    if out:
        from matinee_workflows.inference import batch_output  # Needs Polars.

        if audience:
            user_count = batch_output.write_audience(models, audience, out, count, store=store)
            print_message(f"Wrote an audience of {user_count:,} users to {out}.")
        else:
            user_count = batch_output.recommend_all(models, out, request, store=store, as_of=as_of)
            print_message(f"Wrote recommendations for {user_count:,} users to {out}.")
        return
    model = open_model(models, store)
    if search:
        listing.print_response(model.search_movies(search, request), as_json)
    elif profile:
        print_message(f"Movies watched: {model.count_watched_movies(request.user_id):,}.")
        listing.print_response(model.get_user_profile(request.user_id), as_json)
    elif similar_to:
        listing.print_response(model.find_similar_movies(similar_to, request), as_json)
    else:
        response = model.recommend(request, history, print_message, history_profile)
        listing.print_response(response, as_json)
