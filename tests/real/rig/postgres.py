"""Debian's PostgreSQL on loopback, with TLS and SCRAM."""

import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rig.system import (
    AS_ACCOUNT,
    PATIENCE,
    Root,
    free_port,
    give_to_account,
    run,
    running,
    wait_for_line,
)

PASSWORD = "correct-horse-7f3a"

# Tests crash the server and never the machine, so nothing needs the disk.
CONFIG = """\
listen_addresses = '127.0.0.1'
port = {port}
unix_socket_directories = ''
max_connections = 300
fsync = off
ssl = on
ssl_cert_file = '{cert}'
ssl_key_file = '{key}'
ssl_ca_file = '{clients}'
"""
# `viewgate` and `certified` get in only over TLS, so whatever works as either has used it.
ACCESS = """\
host all postgres 127.0.0.1/32 trust
hostssl all certified 127.0.0.1/32 cert
hostssl all all 127.0.0.1/32 scram-sha-256
"""


def programs() -> Path:
    """The folder of the newest version's."""
    servers = Path("/usr/lib/postgresql").glob("*/bin/postgres")
    return max(servers, key=lambda server: float(server.parts[-3])).parent


class Postgres:
    process: subprocess.Popen[bytes]

    def __init__(self, folder: Path, ca: Path, stack: ExitStack) -> None:
        self.folder, self.ca, self.stack, self.port = folder, ca, stack, free_port()

    def start(self) -> None:
        log, server = self.folder / "server.log", [*AS_ACCOUNT, programs() / "postgres", "-D", "data"]
        self.process = self.stack.enter_context(running(*server, log=log, env={}, cwd=self.folder))
        # After SIGTERM it would wait for its clients to leave.
        self.stack.callback(self.crash)
        wait_for_line(self.process, log, "ready to accept connections")

    def crash(self) -> None:
        """As `pg_ctl stop -m immediate` does."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(PATIENCE)

    def superuser_url(self, database: str = "postgres") -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{database}?sslmode=disable"

    def sql(self, statement: str, database: str = "postgres") -> str:
        return run(programs() / "psql", "-XqtA", self.superuser_url(database), "-c", statement).stdout.strip()

    @contextmanager
    def locking(self, database: str) -> Iterator[None]:
        """Holds the lock that orders a ledger's commits."""
        command = [programs() / "psql", "-XqtA", self.superuser_url(database)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as session:
            assert session.stdin
            assert session.stdout
            session.stdin.write(b"SELECT pg_advisory_lock('viewgate_records'::regclass::oid::int, 0);\n")
            assert session.stdout.readline()
            yield

    def new_database(self) -> str:
        name = f"ledger_{secrets.token_hex(4)}"
        self.sql(f"CREATE DATABASE {name} OWNER viewgate")
        return name

    def url(self, database: str, who: str = f"viewgate:{PASSWORD}") -> str:
        return f"postgres://{who}@localhost:{self.port}/{database}?sslrootcert={self.ca}"


@contextmanager
def start(root: Root) -> Iterator[Postgres]:
    # pytest's folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="viewgate-postgres-") as name, ExitStack() as stack:
        folder = Path(name)
        server, (cert, key) = Postgres(folder, root.cert, stack), root.issue(folder, "localhost")
        clients = shutil.copy(root.cert, folder)
        give_to_account(folder)
        options = ["--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C"]
        run(*AS_ACCOUNT, programs() / "initdb", *options, "data", env={}, cwd=folder)
        config = CONFIG.format(port=server.port, cert=cert, key=key, clients=clients)
        (folder / "data/postgresql.conf").write_text(config)
        (folder / "data/pg_hba.conf").write_text(ACCESS)
        server.start()
        server.sql(f"CREATE USER viewgate PASSWORD '{PASSWORD}'; CREATE USER certified IN ROLE viewgate")
        yield server
