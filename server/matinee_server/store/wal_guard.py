"""Detecting a SQLite write-ahead log (WAL) whose database file was replaced by a backup.

SQLite replays any WAL that it finds, and nothing in a WAL identifies its database. So an empty
marker file, `<database>-wal-<salt>-<cookie>`, pairs the WAL's random salt with the schema cookie in
the database file's header. `.backup` and `VACUUM INTO` give their copy another cookie, and each
writing process randomizes it, which outdates plain copies. Without a marker, a WAL is trusted.

The formats are specified in https://www.sqlite.org/fileformat.html, sections 1.3 and 4.1.
"""

import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path

_WAL_HEADER = struct.Struct(">8xI4x8s8x")  # Page size and salt.
_FRAME_START = struct.Struct(">I4x8s8x40xI")  # Page number, salt, and page 1's schema cookie.
_FRAME_HEADER_BYTES = 24


class WalGuard:
    def __init__(self, database_path: Path) -> None:
        self.wal_path = Path(f"{database_path}-wal")
        self._database_path = database_path
        self._marked_salt = b""

    def update_marker(self) -> None:
        """Mark the current WAL as this database's. Call it under the write lock, after a commit."""
        with suppress(OSError, struct.error, sqlite3.Error):  # The commit has succeeded regardless.
            _, salt = self._read_wal_header()
            if salt != self._marked_salt and not self._list_markers(salt):
                for marker in self._list_markers():
                    marker.unlink()
                Path(f"{self.wal_path}-{salt.hex()}-{self._read_file_cookie()}").touch()
            self._marked_salt = salt

    def is_wal_orphaned(self) -> bool:
        """Return whether the WAL is known to belong to another database file."""
        with suppress(OSError, struct.error, sqlite3.Error):
            page_size, salt = self._read_wal_header()
            if markers := self._list_markers(salt):
                cookie = self._read_file_cookie()
                if not markers[0].name.endswith(f"-{cookie}"):
                    # A checkpoint may have copied a newer cookie from this WAL.
                    return cookie not in self._read_wal_cookies(page_size, salt)
        return False

    def _list_markers(self, salt: bytes = b"") -> list[Path]:
        prefix = f"{self.wal_path.name}-{salt.hex()}"
        return [
            path
            for path in self.wal_path.parent.iterdir()
            if path.name.startswith(prefix) and path.stat().st_size == 0
        ]

    def _read_wal_header(self) -> tuple[int, bytes]:
        with self.wal_path.open("rb", buffering=0) as file:
            return _WAL_HEADER.unpack(file.read(_WAL_HEADER.size))

    def _read_wal_cookies(self, page_size: int, salt: bytes) -> set[int]:
        cookies = set()
        with self.wal_path.open("rb") as file:
            file.seek(_WAL_HEADER.size)
            while len(frame := file.read(_FRAME_HEADER_BYTES + page_size)) > page_size:
                page_number, frame_salt, cookie = _FRAME_START.unpack_from(frame)
                if page_number == 1 and frame_salt == salt:
                    cookies.add(cookie)
        return cookies

    def _read_file_cookie(self) -> int:
        # `immutable` ignores the WAL. Closing a descriptor of our own on this file would release
        # the POSIX locks of this process's other connections, so SQLite must do the reading.
        uri = f"{self._database_path.as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            return connection.execute("PRAGMA schema_version").fetchone()[0]
