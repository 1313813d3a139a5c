"""The gRPC API of Matinee, and its Python client.

>>> with Client("localhost:50051") as client:
...     response = client.recommend("53", filter=Filter(genres=["Comedy"]))
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matinee.channels import Tls
    from matinee.client import AsyncClient, Client
    from matinee.v1.catalog_pb2 import MovieQuery
    from matinee.v1.recommender_pb2 import RecommendRequest
    from matinee.v1.types_pb2 import Action, Basis, Feedback, Filter, Movie, Row, Rule, Thumb

__all__ = [
    "Action",
    "AsyncClient",
    "Basis",
    "Client",
    "Feedback",
    "Filter",
    "Movie",
    "MovieQuery",
    "RecommendRequest",
    "Row",
    "Rule",
    "Thumb",
    "Tls",
]

_MODULE_BY_NAME = {
    "AsyncClient": "client",
    "Client": "client",
    "Tls": "channels",
    "MovieQuery": "v1.catalog_pb2",
    "RecommendRequest": "v1.recommender_pb2",
} | dict.fromkeys(
    ["Action", "Basis", "Feedback", "Filter", "Movie", "Row", "Rule", "Thumb"], "v1.types_pb2"
)


def __getattr__(name: str) -> object:
    """Import on first use, so that code which needs only the messages never loads gRPC."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
