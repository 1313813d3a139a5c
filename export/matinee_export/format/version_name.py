"""Version names: a UTC timestamp and a random suffix, so that they sort by age."""

import re
import secrets
from datetime import UTC, datetime

VERSION_NAME = re.compile(r"\d{8}-\d{6}-\d{3}[0-9a-f]{4}")


def format_timestamp(timestamp: datetime) -> str:
    return f"{timestamp:%Y%m%d-%H%M%S}-{timestamp.microsecond // 1000:03}"


def generate_version_name() -> str:
    return format_timestamp(datetime.now(UTC)) + secrets.token_hex(2)
