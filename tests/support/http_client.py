"""Plain HTTP requests to a test's server."""

import http.client
import json
from contextlib import closing
from typing import NamedTuple

RECOMMEND = "/matinee.v1.RecommenderService/Recommend"


class HttpResponse(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def parse_json(self):
        return json.loads(self.body)


def send_request(address, method, path, body=None, headers=None, context=None):
    """Use a new connection, and so a random worker. With an SSL `context`, use TLS."""
    if context:
        address = address.replace("127.0.0.1", "localhost")
        connection = http.client.HTTPSConnection(address, timeout=90, context=context)
    else:
        connection = http.client.HTTPConnection(address, timeout=90)
    with closing(connection):
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return HttpResponse(response.status, response.headers, response.read())


def post_json(address, path, document, key=None, headers=None, context=None):
    """`document` is sent as it is if it is bytes."""
    body = document if isinstance(document, bytes) else json.dumps(document)
    all_headers = {"Content-Type": "application/json"} | (headers or {})
    if key:
        all_headers["Authorization"] = f"Bearer {key}"
    return send_request(address, "POST", path, body, all_headers, context)
