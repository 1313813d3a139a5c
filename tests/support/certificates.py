"""A temporary CA, with a server certificate and a client certificate."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class Certificates(NamedTuple):
    ca: Path
    cert: Path  # For the name "localhost".
    key: Path
    client_cert: Path
    client_key: Path


def generate_certificates(directory):
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "localhost", "client")}
    now, day = datetime.now(UTC), timedelta(days=1)
    for name, key in keys.items():
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=ca"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - day)
            .not_valid_after(now + day)
            .add_extension(x509.BasicConstraints(ca=name == "ca", path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .sign(keys["ca"], hashes.SHA256())
        )
        (directory / f"{name}.crt").write_bytes(certificate.public_bytes(Encoding.PEM))
        private_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        (directory / f"{name}.key").write_bytes(private_pem)
    names = ("ca.crt", "localhost.crt", "localhost.key", "client.crt", "client.key")
    return Certificates(*(directory / name for name in names))
