"""Certificates made by the `openssl` command, and a router that is reached over TLS."""

import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple

from .client import Client
from .router import Router

LOOPBACK = "DNS:localhost,IP:127.0.0.1,IP:::1"


class Pair(NamedTuple):
    certificate: Path
    key: Path


def _create(folder, name, *arguments):
    pair = Pair(folder / f"{name}.crt", folder / f"{name}.key")
    command = [
        *("openssl", "req", "-x509", "-days", "1", "-subj", f"/CN={name}"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"),
        *("-out", pair.certificate, "-keyout", pair.key),
    ]
    subprocess.run([*command, *arguments], check=True, capture_output=True)
    return pair


class Authority:
    def __init__(self, folder, name):
        self._folder = folder
        self.certificate, self._key = _create(folder, name, "-addext", "keyUsage=keyCertSign")

    def issue(self, name, valid_for=LOOPBACK):
        return _create(
            self._folder,
            name,
            *("-CA", self.certificate, "-CAkey", self._key),
            *("-addext", f"subjectAltName={valid_for}", "-addext", "basicConstraints=CA:FALSE"),
        )

    def client_context(self):
        return ssl.create_default_context(cafile=self.certificate)


def server_context(pair, clients_of=None):
    """For an `Engine`. With `clients_of`, it demands a certificate from that authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*pair)
    if clients_of:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(clients_of.certificate)
    return context


class TlsRouter(Router):
    """Serves `pair`, and its clients trust `authority`."""

    def __init__(self, log_path, arguments, authority, pair, **options):
        self.tls = authority.client_context()
        super().__init__(
            log_path, arguments, tls_cert=pair.certificate, tls_key=pair.key, **options
        )

    def wait_until_listening(self):
        self.url, port = self.wait_for_output(r"listening on (https://\S+:(\d+))\s").groups()
        self.port = int(port)

    def connect(self):
        self._clients.append(client := Client(self.host, self.port, self.tls))
        return client

    def request(self, method, target, body=None, headers=()):
        with Client(self.host, self.port, self.tls) as client:
            return client.request(method, target, body, headers)
