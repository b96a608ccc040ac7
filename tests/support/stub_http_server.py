"""A loopback server with scripted responses, for behavior that HAPI cannot be made to show."""

import json
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class StubResponse:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class RecordedRequest:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes
    target: str


class StubHttpServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/fhir"
        self.calls, self.responses = [], {}
        self.date = "Sun, 10 Mar 2024 12:00:00 GMT"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def set_responses(self, path, *responses):
        """Serve `responses` for `path` in order, repeating the last one indefinitely."""
        self.responses[path] = [
            response if isinstance(response, StubResponse) else StubResponse(response)
            for response in responses
        ]

    def get_requests(self, path):
        return [request for request in self.calls if request.path == path]

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def send_scripted_response(self):
        """Record the request, and send the next response that is scripted for its path."""
        url, request_body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        responses = self.server.responses.get(url.path, [StubResponse(status=404)])
        response = responses.pop(0) if len(responses) > 1 else responses[0]
        query = dict(parse_qsl(url.query))
        self.server.calls.append(
            RecordedRequest(self.command, url.path, query, self.headers, request_body, self.path)
        )
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response_only(response.status)
        for name, value in (
            {"Date": self.server.date, "Content-Length": len(body)} | response.headers
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = send_scripted_response
