import subprocess

import pytest


@pytest.fixture(scope="session")
def localhost_tls(tmp_path_factory):
    """A self-signed certificate that names `localhost` and no address, and its key."""
    folder = tmp_path_factory.mktemp("tls")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext"
    arguments = "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    return certificate, key
