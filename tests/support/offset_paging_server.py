"""A loopback FHIR server that pages searches by `_offset`, with no snapshot, up to a maximum offset."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from afterward.timestamps import to_iso

START = 1_700_000_000


class OffsetServer(ThreadingHTTPServer):
    """A FHIR search server. `sort_support` is its handling of `_sort`: "honor", "ignore" or "reject".

    Rows are stored in order of their last write, as in a heap table.
    """

    def __init__(self, *, sort_support="honor", max_offset=10_000):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/fhir"
        self.sort_support, self.max_offset = sort_support, max_offset
        self.resources, self.request_count = {}, 0
        self.after_request = lambda request_count: None
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def put(self, resource, seconds):
        """Store `resource` with a `lastUpdated` of `seconds` after `START`."""
        key = resource["resourceType"], resource["id"]
        self.resources.pop(key, None)
        self.resources[key] = resource | {"meta": {"lastUpdated": to_iso(START + seconds)}}

    def search(self, resource_type, query):
        """Return the HTTP status and the body of one page of the search `query`."""
        offset, count = int(query.get("_offset", 0)), int(query["_count"])
        if offset > self.max_offset or ("_sort" in query and self.sort_support == "reject"):
            return 400, {"resourceType": "OperationOutcome"}
        if self.sort_support == "ignore":
            query.pop("_sort", None)
        minimum = query.get("_lastUpdated", "").removeprefix("ge")
        matches = [
            resource
            for (stored_type, _), resource in self.resources.items()
            if stored_type == resource_type and resource["meta"]["lastUpdated"] >= minimum
        ]
        if "_sort" in query:
            matches.sort(key=lambda resource: resource["meta"]["lastUpdated"])
        next_url = f"{self.url}/{resource_type}?{urlencode(query | {'_offset': offset + count})}"
        return 200, {
            "resourceType": "Bundle",
            "type": "searchset",
            "link": [{"relation": "next", "url": next_url}] if offset + count < len(matches) else [],
            "entry": [{"resource": resource} for resource in matches[offset : offset + count]],
        }

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        status, document = self.server.search(url.path.rpartition("/")[2], dict(parse_qsl(url.query)))
        self.server.request_count += 1
        self.server.after_request(self.server.request_count)
        body = json.dumps(document).encode()
        self.send_response_only(status)
        self.send_header("Date", self.date_time_string())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
