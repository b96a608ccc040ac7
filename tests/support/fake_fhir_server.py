"""A minimal FHIR server on loopback, for injecting faults that a real server cannot produce on demand."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

RESOURCE_TYPES = ("Patient", "RiskAssessment", "Task", "Flag", "Device", "Provenance")


class FakeFhirServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.interactions = dict.fromkeys(RESOURCE_TYPES, ("read", "update", "search-type"))
        self.resources, self.requests, self.supports_versions = {}, [], True
        self.interceptor = lambda request: None
        """May return (status, headers, body) to override the server's response."""
        self.store({"resourceType": "Patient", "id": "p1"})

    def store(self, resource):
        path = f"{resource['resourceType']}/{resource['id']}"
        if not self.supports_versions:
            self.resources[path] = resource
            return 200, {}, resource
        version = int(self.resources.get(path, {}).get("meta", {}).get("versionId", 0)) + 1
        self.resources[path] = resource | {"meta": resource.get("meta", {}) | {"versionId": str(version)}}
        return 200, {"ETag": f'W/"{version}"'}, self.resources[path]

    def list_resources(self, resource_type):
        return [resource for resource in self.resources.values() if resource["resourceType"] == resource_type]

    def handle_fhir_request(self, request, body):
        path = urlsplit(request.path).path.strip("/")
        existing = self.resources.get(path)
        if path == "metadata":
            resources = [
                {"type": resource_type, "interaction": [{"code": code} for code in codes]}
                for resource_type, codes in self.interactions.items()
            ]
            statement = {"fhirVersion": "4.0.1", "rest": [{"mode": "server", "resource": resources}]}
            return 200, {}, {"resourceType": "CapabilityStatement", **statement}
        if path in RESOURCE_TYPES:
            return (
                200,
                {},
                {
                    "resourceType": "Bundle",
                    "entry": [{"resource": resource} for resource in self.list_resources(path)],
                },
            )
        if request.command == "GET":
            return (200, {}, existing) if existing else (404, {}, {})
        if (
            existing
            and self.supports_versions
            and request.headers["If-Match"] != f'W/"{existing["meta"]["versionId"]}"'
        ):
            return 412, {}, {}
        return self.store(json.loads(body))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.line = f"{self.command} {self.path}"
        self.server.requests.append(self.line)
        status, headers, response_body = self.server.interceptor(self) or self.server.handle_fhir_request(
            self, body
        )
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(response_body).encode())

    do_PUT = do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def run_fake_fhir_server():
    with FakeFhirServer() as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
