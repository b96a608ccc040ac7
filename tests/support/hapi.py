"""A real HAPI FHIR server and HAPI's validator, built once from Maven Central's jars."""

import json
import subprocess
import tempfile
from hashlib import sha256
from pathlib import Path

import httpx2

from tests.support.servers import CACHE, Server, fetch_maven_jars, find_executable, wait_until

SOURCE_DIRECTORY = Path(__file__).parent / "java"


def build_java_command(main_class, source_directory=SOURCE_DIRECTORY):
    """Compile `main_class` unless it is cached, and return the command that runs it."""
    jars = f"{fetch_maven_jars(source_directory / 'pom.xml')}/*"
    source = source_directory / f"{main_class}.java"
    classes = CACHE / f"{main_class}-{sha256(jars.encode() + source.read_bytes()).hexdigest()[:8]}"
    if not classes.exists():
        staging_directory = Path(tempfile.mkdtemp(dir=CACHE))
        javac = find_executable("javac", "a Java 25 development kit")
        subprocess.run(
            [javac, "--release=25", "-proc:none", "-cp", jars, "-d", staging_directory, source], check=True
        )
        staging_directory.rename(classes)
    options = ["-Xmx2g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    options += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return [find_executable("java", "a Java 25 runtime"), *options, "-cp", f"{classes}:{jars}", main_class]


class Hapi(Server):
    """A HAPI FHIR server, which keeps its address and data across `stop()` and `start()`."""

    start_seconds = 400

    def prepare(self):
        self.url = f"http://127.0.0.1:{self.port}/fhir"
        headers = {"Content-Type": "application/fhir+json", "Cache-Control": "no-cache"}
        self.http = httpx2.Client(base_url=self.url, headers=headers, timeout=120)

    def build_command(self):
        return [*build_java_command("FhirServer"), str(self.port)]

    def is_ready(self):
        try:
            return self.http.get("Patient?_count=1").is_success
        except httpx2.TransportError:
            return False

    def put(self, resource):
        response = self.http.put(f"{resource['resourceType']}/{resource['id']}", json=resource)
        assert response.is_success, response.text
        return response.json()

    def delete(self, path):
        self.http.delete(path).raise_for_status()

    def subscribe(self, subscription):
        """Store `subscription` and wait until its status is active."""
        path = f"Subscription/{self.put(subscription)['id']}"
        wait_until(lambda: self.http.get(path).json()["status"] == "active", "the subscription to be active")


class Validator:
    """HAPI's R4 validator, in one long-lived process because loading the definitions is slow."""

    def __init__(self):
        self.process = subprocess.Popen(
            build_java_command("Validate"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )

    def find_errors(self, resources):
        """Return one message for each validation error in `resources`."""
        errors = []
        for resource in resources:
            print(json.dumps(resource), file=self.process.stdin, flush=True)
            while (line := self.process.stdout.readline()) != "\n":
                assert line, "HAPI's validator exited"
                errors.append(f"{resource['resourceType']}/{resource.get('id', '')} {line.strip()}")
        return errors

    def stop(self):
        self.process.kill()
        self.process.communicate()
