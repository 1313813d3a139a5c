import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from matinee import Client
from matinee_export.repository.model_repository import ModelRepository
from matinee_workflows import train
from tests.support.planted_data import generate_planted_ratings
from tests.support.server_process import run_server

AXE_PATH = Path(__file__).parents[2] / "console/node_modules/axe-core/axe.min.js"
KEYS = "write admin-key\nread read-key\ncatalog editor-key\n"

expect.set_options(timeout=20_000)


class Console:
    """A browser tab on the console, which records errors and requests to other sites."""

    def __init__(self, page, url):
        self.page, self.url, self.problems = page, url, []
        page.on("pageerror", self.problems.append)
        page.on("request", self._check_request)
        page.on(
            "console",
            lambda message: "Security Policy" in message.text and self.problems.append(message),
        )

    def _check_request(self, request):
        if not request.url.startswith(self.url):
            self.problems.append(request.url)

    def open_screen(self, path="/", key="admin-key"):
        self.page.goto(f"{self.url}/#{path}")
        self.page.get_by_label("API key").fill(key)
        self.page.keyboard.press("Enter")
        return self.page

    def check_accessibility(self):
        """Run axe, and check for sideways scrolling, at both widths and in both color schemes."""
        page = self.page
        expect(page.get_by_text("Loading", exact=True)).to_have_count(0)
        page.evaluate(AXE_PATH.read_text())
        for width, scheme in ((360, "dark"), (1280, "light")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            violations = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
            assert [(v["id"], v["nodes"][0]["html"]) for v in violations] == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    """A server with API keys, whose live version is `two-stage` and candidate `popular`."""
    directory = tmp_path_factory.mktemp("console")
    models = shutil.copytree(trained("two-stage"), directory / "models")
    ratings, movies = generate_planted_ratings()
    candidate = train(ratings, models, movies=movies, model="popular", promote=False)
    ModelRepository(models).promote(candidate.name, share=0.001)
    (directory / "keys").write_text(KEYS)
    with run_server(models, "--http-port", 0, "--api-keys", directory / "keys") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with Client(server.address, api_key="admin-key") as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def console(browser, server):
    with browser.new_context(locale="en-US", reduced_motion="reduce") as context:
        console = Console(context.new_page(), server.http_url)
        yield console
    assert console.problems == []
