"""Real Kafka, Redis and PostgreSQL, each on a free loopback port and with its own directory."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import psycopg
import redis

SUPPORT_DIRECTORY = Path(__file__).parent
CACHE = SUPPORT_DIRECTORY.parents[1] / ".cache"
PASSWORD = "only-for-these-tests"


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, description, timeout_seconds=120):
    """Return the first truthy result of `condition()`, failing after `timeout_seconds`.

    `description` is a string for the failure message, or a function that returns one.
    """
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"Timed out waiting for {description() if callable(description) else description}"
        )
        time.sleep(0.1)
    return result


def find_executable(name, package, path=None):
    executable = shutil.which(name, path=path)
    assert executable, f"These tests need {name}: install {package}"
    return executable


def fetch_maven_jars(pom):
    """Download the dependencies of `pom` once into the cache, and return their directory."""
    jars = CACHE / f"{pom.parent.name}-{sha256(pom.read_bytes()).hexdigest()[:8]}"
    CACHE.mkdir(exist_ok=True)
    with jars.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            partial = jars.with_suffix(".partial")
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
            subprocess.run([find_executable("mvn", "maven"), "-q", "-B", "-f", pom, *goal], check=True)
            partial.rename(jars)
    return jars


@contextmanager
def run_server(server_class, tls=None):
    """Start `server_class(directory, tls)` in a temporary directory, yield it, and stop it on exit."""
    # Not under pytest's temporary directory, which PostgreSQL's user cannot enter.
    with tempfile.TemporaryDirectory(prefix="afterward-test-") as directory:
        server = server_class(Path(directory), tls)
        try:
            server.start()
            yield server
        finally:
            server.stop()


class Server:
    """A server in a child process. With `tls` (see certificates.py) it requires TLS and a password.

    Subclasses define `prepare`, `build_command` and `is_ready`.
    """

    stop_signal = signal.SIGKILL
    user = None
    start_seconds = 120

    def __init__(self, directory, tls=None):
        self.directory, self.tls, self.port, self.process = directory, tls, find_free_port(), None
        self.prepare()

    def start(self):
        log = self.directory / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.build_command(), cwd=self.directory, stdout=output, stderr=output, user=self.user
            )

        def is_up():
            assert self.process.poll() is None, log.read_text()[-3000:]
            return self.is_ready()

        wait_until(is_up, type(self).__name__, self.start_seconds)

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()


class Kafka(Server):
    def build_properties(self):
        controller_port = find_free_port()
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"CLIENT://127.0.0.1:{self.port},CONTROLLER://127.0.0.1:{controller_port}",
            "inter.broker.listener.name": "CLIENT",
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "log.dirs": self.directory / "logs",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.dedupe.buffer.size": 2**22,
            "log.index.size.max.bytes": 2**18,
        }

    def prepare(self):
        properties, users = self.build_properties(), []
        if self.tls:
            users = ["--add-scram", f"SCRAM-SHA-512=[name=afterward,password={PASSWORD}]"]
            properties |= {
                "listeners": f"{properties['listeners']},BROKER://127.0.0.1:{find_free_port()}",
                "inter.broker.listener.name": "BROKER",
                "listener.security.protocol.map": "CLIENT:SASL_SSL,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT",
                "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
                # Kafka's default validator accepts any unsigned JWT that has not expired.
                "listener.name.client.oauthbearer.sasl.jaas.config": (
                    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
                    'unsecuredLoginStringClaim_sub="broker";'
                ),
                "listener.name.client.scram-sha-512.sasl.jaas.config": (
                    "org.apache.kafka.common.security.scram.ScramLoginModule required;"
                ),
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": self.tls.server,
            }
        (self.directory / "server.properties").write_text(
            "".join(f"{name}={value}\n" for name, value in properties.items())
        )
        java = find_executable("java", "a Java 25 runtime")
        self.java = [
            java,
            "-Xmx768m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            f"{fetch_maven_jars(SUPPORT_DIRECTORY / 'kafka' / 'pom.xml')}/*",
        ]
        cluster_id = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        arguments = ["format", f"--cluster-id={cluster_id}", "--config", "server.properties", *users]
        subprocess.run(
            [*self.java, "kafka.tools.StorageTool", *arguments],
            cwd=self.directory,
            check=True,
            capture_output=True,
        )

    def build_command(self):
        return [*self.java, "kafka.Kafka", "server.properties"]

    def is_ready(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    @property
    def settings(self):
        plaintext_settings = {"kafka_servers": f"127.0.0.1:{self.port}"}
        if not self.tls:
            return plaintext_settings
        return plaintext_settings | {
            "kafka_security_protocol": "SASL_SSL",
            "kafka_username": "afterward",
            "kafka_password": PASSWORD,
            "kafka_ca_file": self.tls.authority,
        }


class Redis(Server):
    """Redis with automatic snapshots disabled, so that a test controls what survives a restart."""

    def prepare(self):
        self.url = f"redis://127.0.0.1:{self.port}/0"
        if self.tls:
            self.url = f"rediss://:{PASSWORD}@127.0.0.1:{self.port}/0?ssl_ca_certs={self.tls.authority}"
        self.client = redis.Redis.from_url(self.url)

    def build_command(self):
        options = {"bind": "127.0.0.1", "port": self.port, "save": "", "dir": self.directory}
        if self.tls:
            options |= {"port": 0, "tls-port": self.port, "tls-auth-clients": "no", "requirepass": PASSWORD}
            options |= {"tls-cert-file": self.tls.server, "tls-key-file": self.tls.server}
        arguments = [argument for name, value in options.items() for argument in (f"--{name}", str(value))]
        return [find_executable("redis-server", "redis-server"), *arguments]

    def is_ready(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def stop(self):
        self.client.close()  # It reconnects on its next command.
        super().stop()


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # no checkpoint, as in a crash, but its child processes exit too
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root

    def prepare(self):
        debian_directories = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
        initdb = find_executable(
            "initdb", "postgresql", os.pathsep.join([*debian_directories, os.environ["PATH"]])
        )
        self.bin = Path(initdb).parent
        (self.directory / "password").write_text(PASSWORD)
        if self.tls:
            shutil.copy(self.tls.server, self.directory / "server.pem")
            (self.directory / "server.pem").chmod(0o600)
        if self.user:
            for path in (self.directory, *self.directory.iterdir()):
                shutil.chown(path, self.user)
        options = ["-U", "afterward", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--locale=C"]
        subprocess.run(
            [initdb, "-D", "data", "--no-sync", *options],
            cwd=self.directory, user=self.user, check=True, capture_output=True,
        )  # fmt: skip

    def build_command(self):
        options = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        options["fsync"] = "off"  # only the process is ever killed, never the machine
        if self.tls:
            pem = self.directory / "server.pem"
            options |= {"ssl": "on", "ssl_cert_file": pem, "ssl_key_file": pem}
        return [
            self.bin / "postgres",
            "-D",
            "data",
            *(f"--{name}={value}" for name, value in options.items()),
        ]

    def get_url(self, database):
        query = f"?sslmode=verify-full&sslrootcert={self.tls.authority}" if self.tls else ""
        return f"postgresql://afterward:{PASSWORD}@127.0.0.1:{self.port}/{database}{query}"

    def is_ready(self):
        try:
            psycopg.connect(self.get_url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def create_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)
