"""A fake OIDC provider on loopback with scripted responses. tests/interop uses a real provider."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec


def generate_key():
    return ec.generate_private_key(ec.SECP384R1())


class FakeOidcProvider(ThreadingHTTPServer):
    """Serves `responses`, a mapping of paths to JSON bodies, and HTTP 500 for any other path."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = generate_key()
        public_jwk = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        endpoints = {"authorization_endpoint": "auth", "token_endpoint": "token", "jwks_uri": "keys"}
        self.responses = {
            "/keys": {"keys": [public_jwk | {"kid": "one"}]},
            "/.well-known/openid-configuration": {"issuer": self.url}
            | {name: f"{self.url}/{path}" for name, path in endpoints.items()},
        }
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def sign(self, *, key=None, algorithm="ES384", header=None, **claims):
        """Return a JWT with `claims`, omitting those that are None.

        PyJWT signs it, so the signer is independent of the library under test.
        """
        now = int(time.time())
        claims = {"iss": self.url, "iat": now, "exp": now + 300} | claims
        claims = {name: value for name, value in claims.items() if value is not None}
        key = None if algorithm == "none" else jwt.Key.load(key or self.key, algorithm)
        return jwt.encode(claims, key, algorithm, {"kid": "one"} | (header or {}))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200 if self.path in self.server.responses else 500)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.responses.get(self.path)).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
