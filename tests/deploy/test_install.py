"""Installation as users do it: through make, and with pip outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from matinee import Client
from matinee_workflows.extras import find_missing_extra
from tests.support.server_process import run_server

ROOT = Path(__file__).parents[2]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
UV = Path(sys.executable).with_name("uv")

CLIENT_SCRIPT = """
import sys
from matinee import Client
with Client(sys.argv[1]) as client:
    print(sys.version_info[:2], len(client.recommend("u1").recommendations))
"""


def install_environment(directory, requirement, python=sys.executable):
    """Create a virtual environment that has `requirement`, and return its `bin` directory."""
    subprocess.run([python, "-m", "venv", directory], check=True)
    install = ["install", "--quiet", "--constraint", ROOT / "constraints.txt", requirement]
    # uv reuses its unpacked copy of torch, which takes pip minutes to install each time.
    if "[demo]" in requirement:
        subprocess.run([UV, "pip", *install, "--python", directory], check=True)
    else:
        subprocess.run([directory / "bin/pip", *install], check=True)
    return directory / "bin"


def list_packages(bin_directory):
    output = subprocess.check_output([bin_directory / "pip", "freeze"], text=True)
    return {re.split("[ =]", line)[0].lower().replace("_", "-") for line in output.splitlines()}


def assert_names_extra(bin_directory, arguments, extra):
    result = subprocess.run([bin_directory / "matinee", *arguments], capture_output=True, text=True)
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert f"pip install '.[{extra}]'" in line


def run_make_without_python(directory):
    """Create the environment with a PATH that has only `cat` and the programs in `directory`."""
    (directory / "cat").symlink_to(shutil.which("cat"))
    environment = directory / "environment"
    command = [shutil.which("make"), f"VENV={environment}", f"{environment}/bin/pip"]
    variables = {"PATH": str(directory), "UV_PYTHON_DOWNLOADS": "never"}
    variables["UV_PYTHON_SEARCH_PATH"] = str(Path(sys.executable).resolve().parent)
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", directory, ROOT], check=True)
    return next(directory.glob("*.whl"))


def test_project_and_images_use_the_pinned_python_version():
    assert PROJECT["requires-python"] == f">={PYTHON_VERSION}"
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    assert set(re.findall(r"FROM python:([\d.]+)", dockerfile)) == {PYTHON_VERSION}


def test_every_extra_includes_the_server_extra():
    extras = PROJECT["optional-dependencies"]

    def includes_server(extra):
        included = re.findall(r"matinee\[(\w+)", " ".join(extras[extra]))
        return extra == "server" or any(map(includes_server, included))

    assert all(map(includes_server, extras))


@pytest.mark.parametrize(
    ("module_name", "command", "expected"),
    [
        ("typer", "serve", "server"),
        ("typer", "train", "train"),
        ("torch", "demo", "demo"),
        ("polars", "recommend", "files"),
        ("psycopg", "train", "postgres"),
        ("opentelemetry.sdk", "serve", "tracing"),
        ("misspelled", "train", None),
    ],
)
def test_find_missing_extra_covers_both_module_and_command(module_name, command, expected):
    assert find_missing_extra(module_name, [command]) == expected


def test_make_names_what_to_install_without_python_or_uv(tmp_path):
    result = run_make_without_python(tmp_path)
    assert result.returncode != 0
    assert f"Put python{PYTHON_VERSION} on PATH, or install uv" in result.stderr


@pytest.mark.external
def test_make_obtains_python_through_uv(tmp_path):
    (tmp_path / "uv").symlink_to(UV)
    result = run_make_without_python(tmp_path)
    assert result.returncode == 0, result.stderr
    version = subprocess.check_output([tmp_path / "environment/bin/python", "-V"], text=True)
    assert version.startswith(f"Python {PYTHON_VERSION}.")


@pytest.mark.external
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_extra_runs_the_demo_outside_the_checkout(source, wheel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = wheel.as_uri() if source == "wheel" else f"git+{ROOT.as_uri()}"
    bin_directory = install_environment(tmp_path / "demo", f"matinee[demo] @ {url}")
    output = subprocess.check_output([bin_directory / "matinee", "demo"], text=True)
    assert "over gRPC from 127.0.0.1:" in output
    assert len(re.findall(r"\(\d{4}\)", output)) == 10


@pytest.mark.external
def test_plain_install_on_python_3_15_calls_the_server_extra(trained, wheel, tmp_path, monkeypatch):
    models = shutil.copytree(trained("two-stage"), tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    server_bin = install_environment(tmp_path / "server", f"{wheel}[server]")
    assert not {"torch", "onnx", "polars", "scipy"} & list_packages(server_bin)
    client_bin = install_environment(tmp_path / "client", str(wheel), python="python3.15")
    assert list_packages(client_bin) == {"matinee", "grpcio", "protobuf", "typing-extensions"}

    monkeypatch.setattr(sys, "executable", str(server_bin / "python"))
    with run_server(models) as server, Client(server.address) as client:
        assert len(client.recommend().recommendations) == 10
        call = [client_bin / "python", "-c", CLIENT_SCRIPT, server.address]
        assert subprocess.check_output(call, text=True) == "(3, 15) 10\n"
        load = [server_bin / "matinee", "loadtest", server.address, "--users", models]
        assert "errors: none" in subprocess.check_output([*load, "--seconds=0.2"], text=True)

    assert_names_extra(client_bin, ["serve", "models"], "server")
    assert_names_extra(client_bin, ["train"], "train")
    assert_names_extra(server_bin, ["demo"], "demo")
