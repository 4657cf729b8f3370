"""Real clients at the edge: through a TLS listener, in observe mode, and Prometheus at `monitor`."""

import json
import re
import ssl
import sys
from pathlib import Path
from typing import Any

import httpx
import pytest

from rig.git import IDENTITY, Clone
from rig.gitea import OWNER, Gitea
from rig.mock import Mock, Page
from rig.proxy import Agent, Proxy, ok, refused, to_toml
from rig.system import CACHE, PATH, ROOT, Root, free_port, run, running, until, wait_for_line

PROMETHEUS = CACHE / "prometheus/bin"
LOOPBACK = ["127.0.0.1", "::1"]


def serve(proxy: Proxy, secret: str = "", **config: Any) -> str:
    """Returns the proxy's URL, which has no token."""
    config |= {"listen": f"127.0.0.1:{free_port()}", "approval_wait": "0s"}
    proxy.home.mkdir(mode=0o700)
    (proxy.home / "viewgate.toml").write_text("".join(f"{k} = {to_toml(v)}\n" for k, v in config.items()))
    proxy.serve(secret)
    return f"http://{config['listen']}"


def by_address(proxy: Proxy, url: str) -> Agent:
    ca, folder = str(proxy.home / "certs/ca.pem"), proxy.folder / "agent"
    folder.mkdir()
    agent = Agent(
        {"HTTPS_PROXY": url, "SSL_CERT_FILE": ca, "GIT_SSL_CAINFO": ca, "VIEWGATE_VIEW": ""}, folder
    )
    proxy.stack.callback(agent.close)
    return agent


def reader(mock: Mock, root: Root, **known_by: Any) -> dict[str, Any]:
    mock.pages["/open"] = Page(b"Hello", {"Content-Type": "text/plain"})
    grant = {"connection": "web", "read": ["pages"], "at": {"path": "open"}, "mark": "header"}
    return {
        "connection": {"web": {"origin": mock.origin(), "ca": str(root.cert), "addresses": LOOPBACK}},
        "agent": {"support": {"grant": [grant], **known_by}},
    }


REQUESTS = "import requests, sys; print(requests.get(sys.argv[1]).text, end='')"


def test_curl_and_python_are_known_at_a_tls_listener(
    proxy: Proxy, mock: Mock, root: Root, tmp_path: Path
) -> None:
    corp, port, url = Root(tmp_path, "corp"), free_port(), f"{mock.origin()}/open"

    def issue(name: str, by: Root = corp) -> tuple[Path, Path]:
        (tmp_path / name).mkdir()
        return by.issue(tmp_path / name, name)

    cert, key = issue("localhost")
    tls = {"cert": str(cert), "key": str(key), "client_ca": str(corp.cert)}
    config = reader(mock, root, certificate=["*.support.test"])
    serve(proxy, listener=[{"listen": f"127.0.0.1:{port}", "tls": tls}], **config)
    address, ca = f"https://localhost:{port}", proxy.home / "certs/ca.pem"
    [opened] = proxy.json("view", "open", "--agent", "support", "--address", address)

    def curl(through: str, own: tuple[Path, Path] | None = None) -> str:
        shown = ["--proxy-cert", own[0], "--proxy-key", own[1]] if own else []
        trust = ["--cacert", ca, "--proxy-cacert", corp.cert]
        done = run("curl", "-sS", "--proxy", through, *trust, *shown, url, env={"PATH": PATH}, check=False)
        return done.stdout or done.stderr

    def python(through: str, own: tuple[Path, Path] | None = None) -> str:
        outer, inner = (ssl.create_default_context(cafile=file) for file in [corp.cert, ca])
        if own:
            outer.load_cert_chain(*own)
        return httpx.get(
            url, proxy=httpx.Proxy(through, ssl_context=outer), verify=inner, trust_env=False
        ).text

    assert curl(address, issue("curl.support.test")) == python(address, issue("py.support.test")) == "Hello"
    assert curl(opened["proxy"]) == python(opened["proxy"]) == "Hello"
    both = tmp_path / "both.pem"
    both.write_text(ca.read_text() + corp.cert.read_text())
    variables = {"HTTPS_PROXY": opened["proxy"], "REQUESTS_CA_BUNDLE": str(both)}
    assert run(sys.executable, "-c", REQUESTS, url, env=variables).stdout == "Hello"

    assert "407" in curl(address)
    assert "407" in curl(address, issue("billing.test"))
    assert curl(address, issue("forged.support.test", by=root)).startswith("curl: ")
    with pytest.raises(httpx.ProxyError, match="407"):
        python(address)

    sources = {view["view"]: view.get("source") for view in proxy.json("view", "list")}
    known = [sources[receipt["state_view_id"]] for receipt in proxy.json("log")]
    assert known == ["certificate curl.support.test", "certificate py.support.test", None, None, None]
    assert len(mock.seen) == 5


def test_git_is_observed_with_its_own_key_and_then_enforced_with_what_was_learned(
    proxy: Proxy, gitea: Gitea
) -> None:
    repo, neighbour = (gitea.new_repo(private=True) for _ in range(2))
    origin = gitea.origin
    where = {"origin": origin, "ca": str(gitea.ca), "addresses": LOOPBACK}
    connection = {"gitea": where | {"credential": {"env": "REAL_SECRET"}}}
    coder = {"from": ["127.0.0.1"], "mode": "observe"}
    agent = by_address(
        proxy, serve(proxy, gitea.tokens["bot"], connection=connection, agent={"coder": coder})
    )
    (agent.folder / ".gitconfig").write_text(IDENTITY)

    def work(name: str, login: str = "") -> tuple[Clone, set[str]]:
        """Also returns whom Gitea took the pusher for."""
        with gitea.watching() as seen:
            agent.run("git", "clone", f"{origin}/{OWNER}/{repo.name}.git".replace("//", f"//{login}"), name)
            clone = Clone(agent.env, agent.folder / name)
            clone.commit(f"src/{name}.c")
            clone.push(f"HEAD:refs/heads/fix/{name}")
        assert repo.file(f"src/{name}.c", f"fix/{name}") == "Changed\n"
        return clone, {request.user for request in seen if request.target.endswith("/git-receive-pack")}

    assert work("first", f"maintainer:{gitea.tokens['maintainer']}@")[1] == {"maintainer"}
    observed = proxy.json("log")
    assert {(receipt["mode"], receipt["decision"]) for receipt in observed} == {("observe", "refused")}
    assert gitea.tokens["maintainer"] not in proxy.run("export").stdout

    learned = proxy.run("learn", "--whole").stdout
    (proxy.folder / "new.toml").write_text(learned.replace('"observe"', '"enforce"'))
    (proxy.folder / "new.toml").replace(proxy.home / "viewgate.toml")
    until(lambda: len([r for r in proxy.json("log", "--all") if r["record"] == "policy"]) == 2)

    clone, pushers = work("second")
    assert pushers == {"bot"}
    enforced = proxy.json("log")[len(observed) :]
    assert {(receipt.get("mode"), receipt["decision"]) for receipt in enforced} == {(None, "allowed")}
    assert "remote rejected" in clone.try_push("HEAD:refs/heads/main").stderr
    assert repo.file("src/second.c") is None
    assert (
        "no grant covers"
        in agent.run("git", "clone", f"{origin}/{OWNER}/{neighbour.name}", check=False).stderr
    )


def test_prometheus_scrapes_the_counts(proxy: Proxy, mock: Mock, root: Root, tmp_path: Path) -> None:
    monitor, web = (f"127.0.0.1:{free_port()}" for _ in range(2))
    config = reader(mock, root, **{"from": ["127.0.0.1"]})
    agent = by_address(
        proxy, serve(proxy, monitor=monitor, export={"siem": {"file": "siem.jsonl"}}, **config)
    )
    job = {"job_name": "viewgate", "scrape_interval": "200ms", "static_configs": [{"targets": [monitor]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    log, prometheus = tmp_path / "prometheus.log", PROMETHEUS / "prometheus"
    process = proxy.stack.enter_context(
        running(prometheus, f"--web.listen-address={web}", log=log, cwd=tmp_path)
    )
    for _ in range(3):
        ok(agent.get(f"{mock.origin()}/open"))
    refused(agent.get(f"{mock.origin()}/closed"), "not_granted")
    wait_for_line(process, log, "ready to receive web requests")

    def query(text: str, label: str = "") -> dict[str, float]:
        answer = ok(httpx.get(f"http://{web}/api/v1/query", params={"query": text}, trust_env=False))
        return {row["metric"].get(label, ""): float(row["value"][1]) for row in answer["data"]["result"]}

    until(lambda: query("up") == {"": 0} or query("viewgate_response_seconds_count") == {"": 4})
    assert query("up") == query("viewgate_store_up") == query("viewgate_config_loaded") == {"": 1}
    assert query('viewgate_requests_total{agent="support"}', "decision") == {"allowed": 3, "refused": 1}
    assert query('viewgate_requests_total{decision="refused"}', "code") == {"not_granted": 1}
    assert query("histogram_quantile(0.5, viewgate_response_seconds_bucket)")[""] > 0
    until(lambda: query("viewgate_export_lag_records", "export") == {"siem": 0})

    documented = (ROOT / "docs/operations.md").read_text().partition("| `viewgate_…`")[2].partition("\n\n")[0]
    names = [
        name for row in documented.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])
    ]
    assert len(names) > 10
    assert [name for name in names if not query(f'count({{__name__=~"viewgate_{name}(_count)?"}})')] == []
