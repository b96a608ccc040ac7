"""A real PgBouncer in transaction mode, in front of a test's PostgreSQL server."""

import os
import shutil

from tests.support.servers import PASSWORD, Postgres, find_executable


class PgBouncer(Postgres):
    """Has the client methods of `Postgres`. It alternates server connections, to expose session state."""

    def __init__(self, directory, tls=None, *, postgres):
        self.postgres = postgres
        super().__init__(directory, tls)

    def prepare(self):
        options = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": "users.txt",
            "pool_mode": "transaction",
            "server_round_robin": 1,
        }
        (self.directory / "users.txt").write_text(f'"afterward" "{PASSWORD}"\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in options.items())
        )
        if self.user:
            shutil.chown(self.directory, self.user)

    def build_command(self):
        search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
        return [find_executable("pgbouncer", "pgbouncer", search_path), "pgbouncer.ini"]
