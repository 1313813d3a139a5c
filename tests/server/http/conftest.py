import shutil

import pytest

from tests.support.server_process import run_server

KEYS = """
read reader
events player name=tv-player
catalog editor name=cms
privacy support name=help-desk
write root
"""


@pytest.fixture(scope="session")
def server(trained, tmp_path_factory):
    """Two workers with keys, shared by this directory. Tests write only under their own ids."""
    directory = tmp_path_factory.mktemp("http")
    models = shutil.copytree(trained("biased-mf"), directory / "models")
    (directory / "keys").write_text(KEYS)
    options = ("--http-port=0", "--workers=2", "--metrics-port=0", "--drain-seconds=1")
    access = ("--allowed-hosts=Movies.example", "--allowed-origins=https://app.example:443/")
    with run_server(models, *options, *access, "--api-keys", directory / "keys") as server:
        server.models = models
        yield server
