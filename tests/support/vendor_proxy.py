"""A loopback proxy that limits a real FHIR server to what Epic or Cerner documents."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx2

_CERNER_MAX_OBSERVATION_COUNT = 200


def find_violation(vendor, path, query):
    """Return the limit of `vendor` that a GET of `path` with `query` exceeds, or None."""
    resource_type, _, resource_id = path.partition("/")
    if "_getpages" in query:
        return None
    if "_history" in path:
        return "no history"
    if vendor == "cerner" and resource_type == "Medication":
        return "Medications are only contained"
    if resource_id:
        return None
    if ("identifier" if resource_type == "Patient" else "patient") not in query:
        return "a search needs a patient"
    if vendor == "epic" and "_lastUpdated" in query:
        return "no _lastUpdated"
    if vendor == "epic" and resource_type == "Observation" and not query.keys() & {"category", "code"}:
        return "an Observation search needs a category or code"
    if vendor == "cerner" and int(query.get("_count", [0])[0]) > _CERNER_MAX_OBSERVATION_COUNT:
        return "_count is too high"
    return None


class VendorProxy(ThreadingHTTPServer):
    """Forwards permitted GET requests to `upstream_url`, and lists the others in `violations`."""

    def __init__(self, vendor, upstream_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.vendor, self.upstream_url, self.violations = vendor, upstream_url, []
        self.url = f"http://127.0.0.1:{self.server_port}/fhir"
        self.upstream = httpx2.Client(headers={"Cache-Control": "no-cache"}, timeout=120, trust_env=False)
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def close(self):
        self.shutdown()
        self.server_close()
        self.upstream.close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, target = self.server, self.path.removeprefix("/fhir")
        url = urlsplit(target)
        if url.path == "/metadata":  # HAPI's own would list searches that the vendor lacks, and is slow.
            status, body = 200, {"resourceType": "CapabilityStatement"}
        elif violation := find_violation(proxy.vendor, url.path.lstrip("/"), parse_qs(url.query)):
            proxy.violations.append(violation)
            status, body = 400, {"resourceType": "OperationOutcome"}
        else:
            headers = {"Prefer": self.headers.get("Prefer", "handling=lenient")}
            response = proxy.upstream.get(proxy.upstream_url + target, headers=headers)
            status, body = (
                response.status_code,
                json.loads(response.text.replace(proxy.upstream_url, proxy.url)),
            )
            if proxy.vendor == "epic":
                for resource in (body, *(entry["resource"] for entry in body.get("entry", ()))):
                    resource.pop("meta", None)
        content = json.dumps(body).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)
