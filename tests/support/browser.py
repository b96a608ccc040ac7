"""Helpers for browser tests: Chromium, axe-core and the `oidc-provider` npm package."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from pathlib import Path

import httpx2
import uvicorn
from playwright.sync_api import sync_playwright

from tests.support.servers import CACHE, PASSWORD, Server, find_executable, wait_until

SOURCE_DIRECTORY = Path(__file__).parent / "node"


@cache
def install_node_packages():
    """Install the npm packages, once for each version of the lock file, and return their directory."""
    directory = (
        CACHE / f"node-{sha256((SOURCE_DIRECTORY / 'package-lock.json').read_bytes()).hexdigest()[:8]}"
    )
    shutil.copytree(SOURCE_DIRECTORY, directory, dirs_exist_ok=True)
    if not (directory / "node_modules" / ".package-lock.json").exists():
        options = ["--engine-strict", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
        subprocess.run(
            [find_executable("npm", "Node.js 26 or later"), "ci", *options], cwd=directory, check=True
        )
    return directory


class OidcProvider(Server):
    """A real OIDC provider. Subclasses set `redirect_uri`.

    It is on `localhost` and the worklist on 127.0.0.1, so that the browser treats them as two sites.
    """

    redirect_uri = None

    def prepare(self):
        self.url = f"http://localhost:{self.port}"

    def build_command(self):
        node = find_executable("node", "Node.js 26 or later")
        return [node, install_node_packages() / "provider.js", str(self.port), self.redirect_uri, PASSWORD]

    def is_ready(self):
        try:
            return httpx2.get(f"{self.url}/.well-known/openid-configuration").is_success
        except httpx2.TransportError:
            return False


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_executable("chromium", "chromium"), args=["--disable-gpu"]
        )


@contextmanager
def serve_app(app, port):
    """Serve the ASGI `app` on the loopback `port` in a background thread."""
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_level="warning"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started, "the worklist")
        yield
    finally:
        server.should_exit = True
        thread.join()


def find_accessibility_violations(page):
    """Return the id, impact and HTML of every WCAG 2.2 AA or axe best-practice violation on `page`."""
    page.evaluate(
        (install_node_packages() / "node_modules" / "axe-core" / "axe.min.js").read_text(encoding="utf-8")
    )
    tags = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]
    result = page.evaluate("tags => axe.run({runOnly: tags, preload: false})", tags)
    assert result["passes"]
    return [
        (violation["id"], violation["impact"], violation["nodes"][0]["html"])
        for violation in result["violations"]
    ]
