"""The kinds of list on a home page."""

from enum import IntEnum


class Row(IntEnum):
    """The values are stored in rules, and are those of the protobuf enum."""

    TOP_PICKS = 0
    TRENDING = 1
    POPULAR = 2
    BECAUSE_YOU_WATCHED = 3
    NEW = 4
    CONTINUE_WATCHING = 5
    WATCH_AGAIN = 6
    SAVED = 7
