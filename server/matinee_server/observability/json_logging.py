"""JSON logs on standard error, one object per line.

An exception's message can contain a rating, an API key or a password, so only the messages of
`InputError` and `OSError` are logged. Other exceptions are logged by type and traceback.
"""

import json
import logging
import traceback
from datetime import UTC, datetime

from matinee_export.errors import InputError

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure_json_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("matinee_server").setLevel(logging.INFO)
    logging.captureWarnings(True)


def describe_error(error: BaseException) -> str:
    if isinstance(error, InputError | OSError):
        return str(error)
    return type(error).__name__


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "pid": record.process,
            **{
                name: value
                for name, value in vars(record).items()
                if name not in _STANDARD_ATTRIBUTES
            },
        }
        if record.exc_info and (error := record.exc_info[1]):
            entry["reason"] = describe_error(error)
            entry["traceback"] = [
                f"{frame.filename}:{frame.lineno} {frame.name}"
                for frame in traceback.extract_tb(error.__traceback__)
            ]
        return json.dumps(entry, default=str)
