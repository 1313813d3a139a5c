"""Server credentials that follow their files."""

import grpc

from matinee_server.runtime.certificates import CertificateFiles


def create_credentials(files: CertificateFiles) -> grpc.ServerCredentials:
    """Return credentials that reread `files` for each new connection."""

    def create_configuration() -> grpc.ServerCertificateConfiguration:
        cert, key, client_ca = files.contents
        return grpc.ssl_server_certificate_configuration([(key, cert)], client_ca)

    def fetch_renewed_configuration() -> grpc.ServerCertificateConfiguration | None:
        return create_configuration() if files.reload_files() else None

    return grpc.dynamic_ssl_server_credentials(
        create_configuration(),
        fetch_renewed_configuration,  # type: ignore[arg-type]  # The stubs omit None.
        require_client_authentication=files.contents.client_ca is not None,
    )
