import json
import re
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from matinee_export.data.movie import Movie
from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store import open_store
from matinee_workflows import evaluate, report, train
from matinee_workflows.cli import app
from matinee_workflows.reporting.comparison import report_comparison
from tests.support.planted_data import (
    GENRES,
    MOVIE_COUNT,
    USER_COUNT,
    generate_planted_ratings,
    get_genre,
)

MARKUP_TITLES = (
    "</script><script>window.ran = true</script>",
    "<img src=x onerror='window.ran = true'>",
    '<a href="other.html">Amélie</a><br><b>&amp;</b> %{x}',
    '<!--<script> " onmouseover="window.ran = true',
)


def get_section(page, name):
    return re.search(rf'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def get_traces(page, name):
    charts = re.findall(r'<script type="application/json">(.*?)</script>', get_section(page, name))
    return [trace for chart in charts for trace in json.loads(chart)["data"]]


def compute_neighbor_genre_accuracy(page, name):
    points = [
        (trace["name"], complex(x, y))
        for trace in get_traces(page, name)
        for x, y in zip(trace["x"], trace["y"], strict=True)
    ]
    assert {genre for genre, _ in points} == set(GENRES)
    nearest = [
        sorted(points, key=lambda other: abs(other[1] - position))[1] for _, position in points
    ]
    return sum(point[0] == other[0] for point, other in zip(points, nearest, strict=True)) / len(
        points
    )


def render_report(models, output_directory, **options):
    report(models, output_directory / "report.html", **{"map_size": 40} | options)
    return (output_directory / "report.html").read_text()


def test_report_shows_planted_pattern(trained, tmp_path):
    command = ["report", str(trained("biased-mf")), "--out", str(tmp_path / "new/report.html")]
    CliRunner().invoke(app, [*command, "--user", "u5", "--map-size", "60"], catch_exceptions=False)
    page = (tmp_path / "new/report.html").read_text()
    histogram, long_tail = get_traces(page, "data")
    assert (histogram["x"], sum(histogram["y"])) == ([1, 2, 4, 5], 30 * USER_COUNT)
    assert long_tail["y"] == sorted(long_tail["y"], reverse=True)
    assert "Validation" in [line["name"] for line in get_traces(page, "quality")]
    assert f"the 60 most watched of {MOVIE_COUNT} movies" in " ".join(
        get_section(page, "movies").split()
    )
    assert f"sample of 60 of {USER_COUNT} users" in " ".join(get_section(page, "users").split())
    assert compute_neighbor_genre_accuracy(page, "movies") >= 0.9
    assert compute_neighbor_genre_accuracy(page, "users") >= 0.9
    assert get_section(page, "biases").count("Picture") == 20
    listed_genres = re.findall(r'title="(\w+)">Picture', get_section(page, "profiles"))
    assert listed_genres == [get_genre("u5")] * 20


def test_report_excludes_deleted_users_and_hidden_movies(trained, tmp_path):
    models = shutil.copytree(trained("biased-mf"), tmp_path / "models")
    ratings, _ = generate_planted_ratings()
    hidden = ratings.filter(user_id="u5")["movie_id"].to_list()
    with open_store(ModelRepository(models)) as store:
        store.delete_user("u7")
        store.set_hidden(hidden, True)
    page = render_report(models, tmp_path, users=["u5", "u9"], map_size=USER_COUNT)
    assert '"User u8"' in page
    assert '"User u7"' not in page
    assert not [movie for movie in hidden if f"Picture {movie[1:]} " in page]
    remaining = ratings.filter(pl.col("user_id") != "u7", ~pl.col("movie_id").is_in(hidden))
    assert sum(get_traces(page, "data")[0]["y"]) == len(remaining)
    with pytest.raises(InputError, match="no user 'u7'"):
        render_report(models, tmp_path, users=["u7"])


def test_report_names_sections_omitted_for_popular_model(trained, tmp_path):
    page = render_report(trained("popular"), tmp_path)
    assert "predicts no rating" in get_section(page, "biases")
    assert "Omitted" in get_section(page, "users")
    assert get_section(page, "profiles").count("<article>") == 3


def test_report_projects_users_without_query_vectors(trained, tmp_path):
    assert (
        compute_neighbor_genre_accuracy(render_report(trained("content"), tmp_path), "users") >= 0.9
    )


def test_report_handles_tiny_and_empty_data(tmp_path):
    watches = pl.DataFrame({"user_id": ["ann", "bo"], "movie_id": ["7", "8"]})
    train(watches, tmp_path / "models", model="popular")
    page = render_report(tmp_path / "models", tmp_path)
    assert "there are no ratings" in get_section(page, "data")
    assert "Movie 7" in get_section(page, "profiles")
    with open_store(ModelRepository(tmp_path / "models")) as store:
        store.delete_user("ann")
        store.delete_user("bo")
    assert "<article>" not in get_section(render_report(tmp_path / "models", tmp_path), "profiles")


@pytest.fixture
def open_page():
    """Yield a function that opens a file in offline Chromium. Errors and requests fail."""
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on the PATH"
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])

        def open_file(path):
            page = browser.new_page(offline=True)
            page.on("pageerror", errors.append)
            page.on("console", lambda message: message.type == "error" and errors.append(message))
            page.on(
                "request",
                lambda request: request.url != path.as_uri() and errors.append(request.url),
            )
            page.goto(path.as_uri())
            expect(page.locator(".js-plotly-plot")).to_have_count(page.locator(".chart").count())
            return page

        yield open_file
    assert errors == []


@pytest.mark.external
def test_report_escapes_markup_in_tables_labels_and_tooltips(trained, tmp_path, open_page):
    models = shutil.copytree(trained("biased-mf"), tmp_path / "models")
    movies = [
        Movie(f"m{n}", MARKUP_TITLES[n % 4], genres=(MARKUP_TITLES[n % 4],))
        for n in range(MOVIE_COUNT)
    ]
    with open_store(ModelRepository(models)) as store:
        store.upsert_movies(movies)
    render_report(models, tmp_path, users=["u0", "u1", "u2", "u3"])
    page = open_page(tmp_path / "report.html")
    assert set(MARKUP_TITLES) <= set(page.locator("#profiles td").all_text_contents())
    assert set(page.locator("#movies .legendtext").all_text_contents()) == set(MARKUP_TITLES)
    for title in MARKUP_TITLES:
        page.fill("#movies input", title)
        expect(page.locator("#movies .annotation-text").first).to_have_text(title)
    for trace in page.locator("#movies .scatterlayer .trace").all():
        trace.locator(".point").first.hover(force=True)
        page.wait_for_timeout(100)  # plotly.js throttles hovering.
        lines = page.locator("#movies .hovertext tspan.line").all_text_contents()
        assert lines[0] == lines[1] in MARKUP_TITLES
        assert page.locator("main a:not(.modebar-btn), main img").count() == 0
    assert page.evaluate("window.ran") is None


@pytest.mark.external
def test_report_map_supports_labels_search_and_zoom_without_upload(trained, tmp_path, open_page):
    render_report(trained("biased-mf"), tmp_path, map_size=MOVIE_COUNT)
    page = open_page(tmp_path / "report.html")
    labels, chart = page.locator("#movies .annotation-text"), page.locator("#movies .chart")
    expect(labels.first).to_contain_text("Picture")
    page.fill("#movies input", "PÍCTURE 151")
    expect(labels).to_have_text(["Picture 151 (1983)"])
    expect(page.locator("#movies output")).to_have_text("1 on the map")
    width = "chart => chart.layout.xaxis.range[1] - chart.layout.xaxis.range[0]"
    before = chart.evaluate(width)
    chart.hover()
    page.mouse.wheel(0, -300)
    page.wait_for_function(f"chart => ({width})(chart) < {before}", arg=chart.element_handle())
    buttons = [button.get_attribute("data-title") for button in chart.locator(".modebar-btn").all()]
    assert buttons == ["Download plot as a PNG", "Zoom", "Pan", "Zoom in", "Zoom out", "Reset axes"]


@pytest.mark.external
def test_report_comparison_plots_two_curves_per_model(tmp_path, open_page):
    evaluation = evaluate(generate_planted_ratings()[0], models=["biased-mf"], confusion=True)
    report_comparison(evaluation, tmp_path / "comparison.html")
    page = open_page(tmp_path / "comparison.html")
    assert list(evaluation.models) == ["biased-mf", "trending", "popular"]
    expect(page.locator("#curves .scatterlayer .point")).to_have_count(3 * 2 * 6)
    ndcg = evaluation.models["biased-mf"].metrics["ndcg"].value
    expect(page.locator("#metrics tr", has_text="NDCG").locator(".best")).to_contain_text(
        f"{ndcg:.4f}"
    )
