"""Does each screen's job in Chromium, against a real server."""

import re
import zipfile

import grpc
import pytest
from playwright.sync_api import expect

from matinee import Feedback, Movie
from matinee.v1.types_pb2 import ACTION_SAVE
from tests.support.planted_data import get_genre

pytestmark = pytest.mark.external

MARKUP = "<img src=x onerror='throw 1'> &amp; #?%2F"


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def get_row(page, name):
    return page.get_by_role("region", name=name)


def list_titles(row):
    expect(row.locator(".card-title").first).to_be_visible()
    return row.locator(".card-title").all_inner_texts()


def expect_first_genre(row, genre):
    expect(row.locator(".card-subtitle").first).to_contain_text(genre)


def test_a_visitor_rates_by_keyboard_and_their_page_changes_without_being_stored(console):
    page = console.open_screen()
    methods = []
    page.on("request", lambda request: methods.append(request.url))
    for number in (11, 15, 19):
        page.get_by_role("searchbox").fill(f"pictrue {number}")
        stars = get_row(page, "Search results").get_by_label(f"Rate Picture {number}", exact=True)
        get_button(stars, "5 stars").press("Enter")
    expect_first_genre(get_row(page, "Top picks"), get_genre("m11"))
    expect(get_row(page, "Top picks")).to_contain_text("Because of Picture")
    expect(get_row(page, "Because you watched")).to_have_count(2)
    titles = page.locator(".row .card-title").all_inner_texts()
    assert len(titles) == len(set(titles))
    console.check_accessibility()

    page.reload()
    expect(get_row(page, "Your history").get_by_role("listitem")).to_have_count(3)
    title = list_titles(get_row(page, "Top picks"))[0]
    get_row(page, "Top picks").get_by_role("button", name=title).first.press("Enter")
    get_button(page.get_by_role("dialog"), "Save").click()
    console.check_accessibility()
    page.keyboard.press("Escape")
    assert list_titles(get_row(page, "Saved for later")) == [title]
    assert not any("FeedbackService" in method for method in methods)


def test_a_visitor_imports_letterboxd_and_imdb_exports(console, tmp_path):
    header = "\ufeffDate,Name,Year,Letterboxd URI,Rating\r\n"
    rows = "".join(f"2024-01-0{n // 4},Picture {n},{1980 + n},x,4.5\r\n" for n in (6, 10, 14))
    with zipfile.ZipFile(tmp_path / "letterboxd.zip", "w") as archive:
        archive.writestr("ratings.csv", f'{header}{rows}2024-02-01,"Absent, The",2000,x,1\r\n')
        archive.writestr(
            "watchlist.csv", "Date,Name,Year,Letterboxd URI\n2024-03-01,Picture 1,1981,x\n"
        )
    page = console.open_screen()
    page.locator("[type=file]").set_input_files(tmp_path / "letterboxd.zip")
    expect(page.get_by_text("Imported 4 movies.")).to_be_visible()
    expect(page.get_by_text("1 not found in the catalog")).to_be_visible()
    expect_first_genre(get_row(page, "Top picks"), get_genre("m6"))
    assert list_titles(get_row(page, "Saved for later")) == ["Picture 1"]

    imdb = "Const,Your Rating,Date Rated,Title,Title Type,Year\n"
    (tmp_path / "imdb.csv").write_text(f"{imdb}tt1,7,2025-01-01,Picture 2,Movie,1982\n")
    page.locator("[type=file]").set_input_files(tmp_path / "imdb.csv")
    expect(get_row(page, "Your history")).to_contain_text("Picture 2 · 3.5★")
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    page.locator("[type=file]").set_input_files(tmp_path / "other.csv")
    expect(page.get_by_role("alert")).to_contain_text("not a Letterboxd or IMDb export")


def test_support_sees_a_users_page_and_history_and_deletes_them(console, client):
    entries = {"m4": {"rating": 5}, "m8": {"progress": 0.4}, "m12": {"action": ACTION_SAVE}}
    client.record_feedback(
        Feedback(user_id=MARKUP, movie_id=id_, **e) for id_, e in entries.items()
    )
    page = console.open_screen("/users")
    page.get_by_label("User id").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(get_row(page, "Continue watching")).to_contain_text("40% watched")
    get_button(page, "History").click()
    page.reload()
    expect(page.get_by_role("row", name="Picture 4")).to_contain_text("Rated 5")
    console.check_accessibility()
    page.go_back()
    assert list_titles(get_row(page, "Saved for later")) == ["Picture 12"]

    get_button(page, "Delete user").click()
    get_button(page, "Cancel").click()
    assert client.get_user_profile(MARKUP).feedback
    get_button(page, "Delete user").click()
    get_button(page.get_by_role("dialog"), "Delete user").click()
    expect(page.get_by_text(f"User {MARKUP} has no history")).to_be_visible()
    assert not client.get_user_profile(MARKUP).feedback


def test_an_editor_adds_edits_hides_and_finds_a_movie(console, client):
    page = console.open_screen("/movies", "editor-key")
    expect(page.locator(".card")).to_have_count(42)
    console.check_accessibility()
    get_button(page, "Add a movie").click()
    page.get_by_label("Id", exact=True).fill("m1")
    page.get_by_label("Title", exact=True).fill(f"Zebra {MARKUP}")
    page.get_by_label("Genres").fill("Drama")
    page.get_by_label("Poster URL").fill("javascript:throw 1")
    console.check_accessibility()
    get_button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("The id m1 belongs to Picture 1")
    page.get_by_label("Id", exact=True).fill(MARKUP)
    get_button(page, "Save").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Zebra {MARKUP}")
    expect_first_genre(get_row(page, "More like this"), "Drama")
    expect(page.locator("main img")).to_have_count(0)

    get_button(page, "Edit").click()
    page.get_by_label("Poster URL").fill(f"{console.url}/icon.svg")
    client.upsert_movies([Movie(movie_id=MARKUP, labels=["meanwhile"])], update_mask=["labels"])
    get_button(page, "Save").click()
    expect(page.locator("main img")).to_have_count(1)
    assert client.get_movies([MARKUP]).movies[0].labels == ["meanwhile"]
    client.record_feedback([Feedback(user_id="fan", movie_id=MARKUP, rating=5)])
    expect(get_row(page, "Trend")).to_contain_text("trending movies")
    console.check_accessibility()

    get_button(page, "Hide").click()
    get_button(page.get_by_role("dialog"), "Hide").click()
    expect(get_button(page, "Unhide")).to_be_visible()
    assert not client.search_movies("zebra").movies
    page.go_back()
    page.get_by_role("searchbox").fill("zebar")
    expect(get_row(page, "Search results")).to_contain_text("Hidden")


def test_an_editor_previews_saves_and_deletes_a_rule(console, client):
    page = console.open_screen("/rules", "editor-key")
    expect(page.get_by_text("No rules yet")).to_be_visible()
    get_button(page, "New rule").click()
    page.get_by_label("Preview for user").fill("u0")
    page.keyboard.press("Enter")
    page.get_by_label("Name").fill(MARKUP)
    page.get_by_label("At position").fill("2")
    page.get_by_role("searchbox").fill("Picture 157")
    page.get_by_role("button", name="Picture 157").click()
    expect(get_row(page, "After, for user u0").locator(".card-title").nth(1)).to_have_text(
        "Picture 157"
    )
    assert "Picture 157" not in list_titles(get_row(page, "Before, for user u0"))
    page.reload()
    expect(page.get_by_label("Name")).to_have_value(MARKUP)
    console.check_accessibility()
    assert not client.list_rules().rules

    get_button(page, "Save").click()
    expect(page.get_by_role("row", name="Pin at 2")).to_contain_text("Picture 157")
    assert client.recommend("u0").recommendations[1].source == f"rule:{MARKUP}"
    console.check_accessibility()
    get_button(page, "Delete").click()
    get_button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("No rules yet")).to_be_visible()


def test_versions_shows_figures_results_and_both_versions_lists(console, client):
    model = client.get_model()
    for version in (model.model_version, model.candidate_version):
        response = client.recommend("u1", model_version=version)
        client.record_impressions("u1", response.recommendation_id, ["m1", "m2"])
    page = console.open_screen("/versions?user=u1")
    expect(get_row(page, "Live version")).to_contain_text("NDCG@10")
    expect(get_row(page, "Candidate version")).to_contain_text("popular")
    expect(page.get_by_text("not yet more than chance")).to_be_visible()
    expected = [f"Picture {movie.movie_id[1:]}" for movie in response.recommendations]
    assert list_titles(get_row(page, "Candidate, for user u1"))[:10] == expected
    expect_first_genre(get_row(page, "Live, for user u1"), get_genre("u1"))
    console.check_accessibility()


def test_traffic_shows_calls_and_errors_as_they_happen(console, client):
    page = console.open_screen("/traffic")
    expect(get_row(page, "Workers")).to_contain_text("Healthy")
    expect(get_row(page, "Calls a second")).not_to_contain_text("–")
    client.predict_ratings("u1", ["m1"])
    with pytest.raises(grpc.RpcError, match="movie_ids"):
        client.predict_ratings("u1", ["m" * 300])
    expect(page.get_by_role("row", name="PredictRatings")).to_contain_text("1 INVALID_ARGUMENT")
    expect(get_row(page, "Errors a second")).to_contain_text(re.compile(r"Peak: (0\.|[1-9])"))
    console.check_accessibility()


def test_the_console_asks_for_a_key_and_offers_only_what_it_may_do(console):
    page = console.open_screen("/users?user=u2", "wrong-key")
    expect(page.get_by_role("alert")).to_contain_text("does not accept that key")
    console.check_accessibility()
    page.get_by_label("API key").fill("read-key")
    page.keyboard.press("Enter")
    expect(get_row(page, "Top picks")).to_be_visible()
    expect(get_button(page, "Delete user")).to_have_count(0)
    expect(page.get_by_role("link", name="Rules")).to_have_count(0)
    page.goto(f"{console.url}/#/movies?movie=m1")
    expect(get_row(page, "More like this")).to_be_visible()
    expect(page.get_by_role("button", name=re.compile("Edit|Hide"))).to_have_count(0)
    get_button(page, "Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()


@pytest.mark.parametrize(
    "path", ["/", "/users?user=u1", "/movies", "/rules", "/versions", "/traffic"]
)
def test_each_screen_shows_a_failure_and_recovers(console, path):
    calls = re.compile(r"/matinee\.v1\.\w+/(?!GetAccess)")
    console.page.route(calls, lambda route: route.abort())
    page = console.open_screen(path)
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    page.unroute(calls)
    get_button(page, "Try again").dispatch_event("click")
    expect(page.get_by_role("alert")).to_have_count(0)
