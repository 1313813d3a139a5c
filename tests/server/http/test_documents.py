import gzip

import pytest

from matinee_server.http.documents import load_console

SCRIPT = b"console.log('matinee');\n" * 100


@pytest.fixture
def documents(tmp_path):
    (tmp_path / "assets").mkdir()
    (tmp_path / "index.html").write_text("<!doctype html>")
    (tmp_path / "assets/index-1a2b.js").write_bytes(SCRIPT)
    return load_console(tmp_path)


def test_page_is_revalidated_and_confined_to_its_origin(documents):
    headers = dict(documents["/"].build_response({}).headers)
    assert headers[b"content-type"] == b"text/html; charset=utf-8"
    assert headers[b"cache-control"] == b"no-cache"
    directives = dict(
        each.split(None, 1) for each in headers[b"content-security-policy"].split(b";")
    )
    assert directives.pop(b"img-src").startswith(b"*")
    assert set(directives.values()) == {b"'self'", b"'none'"}
    assert documents["/"].build_response({b"if-none-match": headers[b"etag"]})[:2] == (304, b"")


@pytest.mark.parametrize(
    ("accepted", "is_compressed"),
    [(b"br, gzip, zstd", True), (b"gzip;q=0.5", True), (b"gzip;q=0", False), (b"", False)],
)
def test_hashed_asset_is_immutable_and_compressed_on_request(documents, accepted, is_compressed):
    response = documents["/assets/index-1a2b.js"].build_response({b"accept-encoding": accepted})
    headers = dict(response.headers)
    assert b"immutable" in headers[b"cache-control"]
    assert (b"content-encoding" in headers) == is_compressed
    assert (gzip.decompress(response.body) if is_compressed else response.body) == SCRIPT
