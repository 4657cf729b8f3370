"""Replicas, each with a home of its own, on one database and before one tracker; and HAProxy before them."""

import json
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx

from rig.postgres import Postgres
from rig.proxy import Agent, Proxy, to_toml
from rig.system import PATIENCE, free_port, running, until, wait_for_line
from rig.tracker import PACK, Tracker

BALANCER = "127.0.0.9"
HAPROXY = f"""\
global
    nbthread 1
    maxconn 400
listen viewgate
    bind 127.0.0.1:{{port}}
    mode tcp
    balance roundrobin
    source {BALANCER}
    option httpchk GET /readyz
    option redispatch
    timeout connect {PATIENCE}s
    timeout check {PATIENCE}s
    timeout client {PATIENCE}s
    timeout server {PATIENCE}s
    default-server send-proxy-v2 check inter 500ms rise 1 fall 1
"""


def grant(**keys: Any) -> dict[str, Any]:
    return {"connection": "tracker", **keys}


class Replica(Proxy):
    def launch(self) -> None:
        command = [self.binary, "serve", "--json"]
        self.process = self.stack.enter_context(
            running(*command, log=self.log, env=self.env, cwd=self.folder)
        )

    def serve(self, secret: str = "") -> None:
        self.launch()
        self.address("listen")

    def address(self, listener: str) -> str:
        """Waits until it has started."""
        wait_for_line(self.process, self.log, '"listen"')
        [line] = [line for line in self.log.read_text().splitlines() if '"listen"' in line]
        return str(json.loads(line)[listener]).removeprefix("http://").rstrip("/")

    def probe(self, path: str) -> int:
        return httpx.get(
            f"http://{self.address('monitor')}{path}", trust_env=False, timeout=PATIENCE
        ).status_code

    def console(self, token: str) -> httpx.Client:
        url, headers = f"http://{self.address('console')}/api/", {"Authorization": f"Bearer {token}"}
        client = httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=PATIENCE)
        return self.stack.enter_context(client)

    def agent(self, view: dict[str, str] | None = None) -> Agent:
        """A client of this replica. With no view, it is known only by its address."""
        user = view["proxy"].removeprefix("http://").partition("@")[0] + "@" if view else ""
        variables = {
            "HTTPS_PROXY": f"http://{user}{self.address('listen')}",
            "SSL_CERT_FILE": str(self.home / "certs/ca.pem"),
            "VIEWGATE_VIEW": view["view"] if view else "",
        }
        return self.stack.enter_context(Agent(variables, self.folder))

    def new_view(self) -> Any:
        return self.json("view", "open", "--agent", "coder", "--address", self.address("listen"))[0]


class Fleet:
    def __init__(
        self, binary: Path, folder: Path, stack: ExitStack, tracker: Tracker, postgres: Postgres
    ) -> None:
        self.binary, self.folder, self.stack, self.tracker = binary, folder, stack, tracker
        self.database, self.origin = postgres.new_database(), tracker.origin
        self.replicas: list[Replica] = []
        self.config: dict[str, Any] = {
            "store": postgres.url(self.database),
            **dict.fromkeys(["listen", "console", "monitor"], "127.0.0.1:0"),
            "approval_wait": "0s",
            "proxy_protocol": [BALANCER],
            "connection": {
                "tracker": {"origin": self.origin, "ca": str(tracker.ca), "addresses": ["127.0.0.1", "::1"]}
            },
            "agent": {"coder": {"grant": [grant(read=["news"])]}},
        }

    def configure(self, replica: Replica, **changes: Any) -> None:
        """A key that is None is left out."""
        lines = [f"{k} = {to_toml(v)}\n" for k, v in (self.config | changes).items() if v is not None]
        (replica.home / "viewgate.toml").write_text("".join(lines))

    def add(self, **changes: Any) -> Replica:
        """A home that does not serve yet, with a copy of the first one's `certs/`."""
        replica = Replica(self.binary, self.folder / f"replica{len(self.replicas)}", self.stack)
        replica.home.mkdir(mode=0o700, parents=True)
        (replica.home / "rules").mkdir()
        shutil.copy(PACK, replica.home / "rules")
        self.configure(replica, **changes)
        if self.replicas and (certs := self.replicas[0].home / "certs").exists():
            shutil.copytree(certs, replica.home / "certs")
        self.replicas.append(replica)
        return replica

    def serve(self, count: int) -> list[Replica]:
        for _ in range(count):
            self.add().serve()
        return self.replicas[-count:]

    def balance(self) -> int:
        """Starts HAProxy, and returns its port."""
        port, config, log = free_port(), self.folder / "haproxy.cfg", self.folder / "haproxy.log"
        servers = [
            f"    server {r.folder.name} {r.address('listen')} port {r.address('monitor').split(':')[1]}\n"
            for r in self.replicas
        ]
        config.write_text(HAPROXY.format(port=port) + "".join(servers))
        process = self.stack.enter_context(running("haproxy", "-db", "-f", config, log=log))

        def is_up() -> bool:
            assert process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        until(is_up)
        return port
