"""The TLS files of both transports, which a certificate manager renews in place."""

import logging
import ssl
from pathlib import Path
from typing import NamedTuple

from matinee_export.errors import InputError

_logger = logging.getLogger(__name__)


class PemContents(NamedTuple):
    cert: bytes
    key: bytes
    client_ca: bytes | None


class CertificateFiles:
    """The last valid content of the files. Raises InputError if they are invalid at first."""

    def __init__(self, cert_file: Path, key_file: Path, client_ca_file: Path | None) -> None:
        self._cert_file, self._key_file, self._client_ca_file = cert_file, key_file, client_ca_file
        self.contents = self._last_read = self._read_files()
        self.ssl_context = self._create_context()

    def reload_files(self) -> bool:
        """Reread the files, and return whether `contents` and `ssl_context` have changed."""
        try:
            previous, self._last_read = self._last_read, self._read_files()
            if self._last_read == previous:
                return False
            self.ssl_context, self.contents = self._create_context(), self._last_read
        except (InputError, OSError) as error:  # As when only one of the files is renewed so far.
            _logger.warning("the previous certificate stays in use", extra={"reason": str(error)})
            return False
        return True

    def _read_files(self) -> PemContents:
        client_ca = self._client_ca_file.read_bytes() if self._client_ca_file else None
        return PemContents(self._cert_file.read_bytes(), self._key_file.read_bytes(), client_ca)

    def _create_context(self) -> ssl.SSLContext:
        """Name the file that is invalid. gRPC would only report that it cannot bind."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self._cert_file, self._key_file, password="")
        except ssl.SSLError as error:
            raise InputError(
                f"{self._cert_file} and {self._key_file} are not a PEM certificate "
                "and its unencrypted key"
            ) from error
        if self._client_ca_file:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(self._client_ca_file)
            except ssl.SSLError as error:
                raise InputError(f"{self._client_ca_file} contains no PEM certificate") from error
        return context
