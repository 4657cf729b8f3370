"""deploy/gateway, between an agent's machine and an origin's."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from rig.network import ENV, Machine
from rig.proxy import PACKS, Proxy
from rig.system import ROOT, Done, Root, run

FILES = ROOT / "deploy/gateway"
GATEWAY, AGENT, ORIGIN, ORIGIN_6 = "10.4.0.1", "10.4.0.2", "198.51.100.2", "2001:db8:1::2"
SECRET = "f3a91c07d5e24b68a1"
NOTE = "https://notes.test/notes/plan"

NOTES = f"""
[[agent.support.grant]]
connection = "notes"
read = ["notes"]
write = ["notes"]
at = {{ note = ["plan", "busy"] }}
reach = "team"
ask = "production"

[[agent.support.grant]]
connection = "plain"
read = ["notes"]

[connection.notes]
origin = "https://notes.test"
addresses = ["{ORIGIN}"]
ca = "origins.pem"
credential = {{ env = "REAL_SECRET" }}

[connection.plain]
pack = "notes"
origin = "http://notes.test"
addresses = ["{ORIGIN}"]
"""

# curl's arguments, and the HTTP version, status and code that it should get.
SCRIPT = {
    f"--http1.1 {NOTE}": "1.1 200",
    f"--http2 {NOTE}": "2 200",
    "http://notes.test/notes/plan": "1.1 200",
    "https://notes.test/notes/salaries": "2 403 not_granted",
    f"-X PUT --json {{}} {NOTE}": "2 200",
    f"-X DELETE {NOTE}": "2 403 approval_pending",
    "-X PUT --json [1] https://notes.test/notes/busy": "2 409 unread",
    "https://notes.test/notes/busy": "2 200",
    "-X PUT --json [2] https://notes.test/notes/busy": "2 409 stale_view",
    "https://unknown.test/": "2 403 unknown_destination",
    "http://unknown.test/": "1.1 403 unknown_destination",
}

# Prints whether an answer came. A refusal raises at once, and the timeout only ends a silence.
KNOCK = """
import socket, sys
kind, host, port, source = sys.argv[1:]
family = socket.AF_INET6 if ":" in host else socket.AF_INET
with socket.socket(family, socket.SOCK_STREAM if kind == "tcp" else socket.SOCK_DGRAM) as client:
    client.settimeout(1 if source else 60)
    client.bind((source, 0))
    try:
        client.connect((host, int(port)))
        if kind == "udp":
            client.send(b"?")
            client.recv(1)
        print("open")
    except OSError:
        print("closed")
"""


@dataclass
class Site:
    gateway: Machine
    agent: Machine
    world: Machine
    proxy: Proxy

    def serve(self, changes: dict[str, str] | None = None) -> None:
        config = 'approval_wait = "0s"\n' + (FILES / "viewgate.toml").read_text() + NOTES
        for old, new in (changes or {}).items():
            assert old in config
            config = config.replace(old, new)
        (self.proxy.home / "viewgate.toml").write_text(config)
        self.proxy.serve(SECRET)

    def close_routes(self) -> None:
        self.gateway.run("nft", "--file", FILES / "viewgate.nft")
        # It can't change its user in here.
        dnsmasq = ["dnsmasq", "--no-daemon", "--log-queries", f"--conf-file={FILES / 'dnsmasq.conf'}"]
        self.gateway.start("dnsmasq", *dnsmasq, ready="started")

    def on_agent(self, *command: object, **variables: str) -> Done:
        return self.agent.run(*command, CURL_CA_BUNDLE=str(self.proxy.home / "certs/ca.pem"), **variables)

    def curl(self, *arguments: str) -> str:
        return self.on_agent("curl", "--silent", "--show-error", *arguments).stdout

    def arrived(self) -> list[str]:
        return (self.proxy.folder / "origin.log").read_text().splitlines()[1:]


@pytest.fixture
def site(binary: Path, root: Root, tmp_path: Path) -> Iterator[Site]:
    with ExitStack() as stack:
        gateway = Machine("gateway", tmp_path, stack)
        agent = gateway.attach("agents", "10.4.0.", "2001:db8:4::")
        world = gateway.attach("world", "198.51.100.", "2001:db8:1::")
        gateway.replace("/etc/hosts", f"127.0.0.1 localhost\n{ORIGIN} notes.test\n")
        agent.replace("/etc/resolv.conf", f"nameserver {ORIGIN}\n")
        origin = [sys.executable, Path(__file__).parent / "servers/notes.py"]
        world.start("origin", *origin, *root.issue(tmp_path, "notes.test"), ready="ready")

        proxy = Proxy(gateway.wrap(binary), tmp_path, stack)
        proxy.env |= ENV
        (proxy.home / "rules").mkdir(parents=True)
        shutil.copy(PACKS / "notes.toml", proxy.home / "rules")
        shutil.copy(root.cert, proxy.home)
        yield Site(gateway, agent, world, proxy)


def knock(machine: Machine, kind: str, host: str, port: int, source: str = "") -> str:
    return machine.run(sys.executable, "-Sc", KNOCK, kind, host, port, source).stdout.strip()


def test_a_client_with_no_proxy_settings_is_intercepted_identified_and_recorded(site: Site) -> None:
    site.serve()
    site.close_routes()
    site.agent.sh("ip address add 10.4.0.3/24 dev eth0")

    by_the_gateways_resolver = site.curl(NOTE)
    at_its_real_address = site.curl("--resolve", f"notes.test:443:{ORIGIN}", NOTE)
    with_ipv6_first = site.curl("--resolve", f"notes.test:443:[{ORIGIN_6}],{ORIGIN}", NOTE)
    from_a_neighbour = site.curl("--interface", "10.4.0.3", NOTE)
    assert {by_the_gateways_resolver, at_its_real_address, with_ipv6_first, from_a_neighbour} == {
        '{"text":"Hello"}'
    }
    assert site.arrived() == [f"GET /notes/plan Bearer {SECRET}"] * 4

    sources = {view["view"]: view["source"] for view in site.proxy.json("view", "list")}
    recorded = [(r["agent"], sources[r["state_view_id"]], r["url"]) for r in site.proxy.json("log")]
    assert recorded == [("support", f"address {address}", NOTE) for address in [AGENT] * 3 + ["10.4.0.3"]]
    site.proxy.run("verify")


def test_an_address_that_is_nobodys_is_intercepted_and_not_served(site: Site) -> None:
    site.serve({"10.4.0.0/24": "10.4.0.128/25"})
    site.close_routes()
    assert "unidentified" in site.curl(NOTE)
    assert site.arrived() == site.proxy.json("log") == []


def test_every_other_route_is_closed(site: Site) -> None:
    site.serve({"127.0.0.1:9642": "0.0.0.0:9642"})
    # An address of the agents' network on the world's side, and the other way round.
    site.world.sh("ip address add 10.4.0.77/32 dev eth0")
    site.agent.sh("ip address add 198.51.100.77/32 dev eth0")
    routes = [
        ("tcp", ORIGIN, 8080),
        ("udp", ORIGIN, 443),
        ("tcp", ORIGIN_6, 443),
        ("udp", ORIGIN_6, 443),
        ("udp", ORIGIN_6, 53),
        ("tcp", GATEWAY, 9642),
    ]
    assert [route for route in routes if knock(site.agent, *route) != "open"] == []

    site.close_routes()
    # Loading the rules again is no error.
    site.gateway.run("nft", "--file", FILES / "viewgate.nft")
    before = site.arrived()
    assert [route for route in routes if knock(site.agent, *route) != "closed"] == []
    assert site.agent.run("getent", "ahostsv4", "a-secret.stranger.test").stdout.split()[0] == GATEWAY
    assert site.arrived() == before

    # No answer could reach a forger, so only the gateway can tell whether its packet got in.
    knock(site.world, "tcp", GATEWAY, 8645, "10.4.0.77")
    knock(site.agent, "tcp", GATEWAY, 8645, "198.51.100.77")
    assert ".77:" not in site.gateway.run("ss", "--tcp", "--all", "--numeric").stdout


def test_dns_alone_redirects_a_client(site: Site) -> None:
    on_80 = f'{GATEWAY}:80"\ntransparent = true\n[[listener]]\nlisten = "{GATEWAY}:443'
    site.serve({f"{GATEWAY}:8645": on_80})
    site.agent.replace("/etc/hosts", f"{GATEWAY} notes.test\n")
    urls = [NOTE, "http://notes.test/notes/plan"]
    assert [site.curl(url) for url in urls] == ['{"text":"Hello"}'] * 2
    assert [(r["agent"], r["url"]) for r in site.proxy.json("log")] == [("support", url) for url in urls]


def test_the_verdicts_are_the_same_by_explicit_proxy_transparent_mode_and_run(site: Site) -> None:
    site.serve()
    site.close_routes()
    proxy = site.proxy
    curl = "curl -gsS -o /dev/null -w '%{http_version} %{http_code} %header{viewgate-code}\\n'"
    script = ["sh", "-efc", "\n".join(f"{curl} {arguments}" for arguments in SCRIPT)]
    address = f"http://{GATEWAY}:8642"
    work = proxy.folder / "work"
    work.mkdir()
    operator = proxy.env | {"REAL_SECRET": SECRET, "HOME": str(proxy.folder / "user")}
    ways = {
        "explicit": lambda: site.on_agent(*script, https_proxy=address, http_proxy=address),
        "transparent": lambda: site.on_agent(*script),
        "run": lambda: run(proxy.binary, "run", "--", *script, env=operator, cwd=work),
    }

    fields = ["method", "url", "operation", "decision", "code", "reach", "outcome", "status", "view_version"]
    results: dict[str, Any] = {}
    for way, send in ways.items():
        arrived, recorded = len(site.arrived()), len(proxy.json("log"))
        assert [line.strip() for line in send().stdout.splitlines()] == list(SCRIPT.values()), way
        receipts = proxy.json("log")[recorded:]
        assert len(receipts) == len(SCRIPT)
        results[way] = [[r.get(field) for field in fields] for r in receipts], site.arrived()[arrived:]
        if way != "run":
            proxy.run("view", "close", "--reset", receipts[0]["state_view_id"])

    assert results["explicit"] == results["transparent"] == results["run"]
    assert not [line for line in site.arrived() if "DELETE" in line or "salaries" in line]
