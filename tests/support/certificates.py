"""Creates a temporary certificate authority and a server certificate for 127.0.0.1."""

import subprocess
from pathlib import Path
from typing import NamedTuple


class Certificates(NamedTuple):
    authority: Path
    server: Path
    """A PEM file with the server's private key followed by its certificate."""


def make_certificates(directory):
    def issue_certificate(name, *options):
        request = (
            f"req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.crt"
        )
        subprocess.run(
            ["openssl", *request.split(), *options], cwd=directory, check=True, capture_output=True
        )

    issue_certificate("authority", "-addext", "keyUsage=critical,keyCertSign")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    issue_certificate("server", "-CA", "authority.crt", "-CAkey", "authority.key", *extensions)
    (directory / "server.pem").write_text(
        (directory / "server.key").read_text() + (directory / "server.crt").read_text()
    )
    return Certificates(directory / "authority.crt", directory / "server.pem")
