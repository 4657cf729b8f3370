"""deploy/kubernetes on a real API server, with its pods' commands run as processes."""

import json
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from rig.kubernetes import PROGRAMS, Cluster
from rig.mock import Mock, Page
from rig.pod import Pod
from rig.postgres import Postgres
from rig.proxy import PACKS
from rig.system import AS_ACCOUNT, ROOT, Done, Root, free_port, run, running, until, wait_for_line

FILES = ROOT / "deploy/kubernetes"
CERTS = ["ca.pem", "ca.key", "ledger.key", "ledger.pub"]
DEPLOYMENT = "/apis/apps/v1/namespaces/viewgate/deployments/viewgate"
JOB = "/apis/batch/v1/namespaces/agents/jobs/support"
CONFIG = "/api/v1/namespaces/viewgate/configmaps/viewgate-config"

NOTES = """
[connection.notes]
origin = "{origin}"
addresses = ["127.0.0.1", "::1"]
ca = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"

[[agent.support.grant]]
connection = "notes"
read = ["notes"]
"""


def kubectl(cluster: Cluster, *arguments: object) -> Done:
    login = [
        f"--server={cluster.origin}",
        f"--certificate-authority={cluster.ca}",
        f"--token={cluster.token}",
    ]
    with tempfile.TemporaryDirectory() as home:
        return run(PROGRAMS / "kubectl", *login, "--warnings-as-errors", *arguments, env={"HOME": home})


@pytest.fixture(scope="module")
def applied(cluster: Cluster) -> Cluster:
    kubectl(cluster, "apply", "--validate=strict", "--kustomize", FILES)
    kubectl(cluster, "apply", "--validate=strict", "--filename", FILES / "agent.yaml")
    return cluster


def new_pod(cluster: Cluster, owner: str, **changes: object) -> Any:
    """No controller runs to make it."""
    found = cluster.call("GET", owner)
    pod = found["spec"]["template"]
    pod["metadata"]["name"] = f"p{secrets.token_hex(4)}"
    pod["spec"] |= changes
    return cluster.call("POST", f"/api/v1/namespaces/{found['metadata']['namespace']}/pods", pod)


@pytest.mark.parametrize("owner", [DEPLOYMENT, JOB])
def test_the_pods_are_admitted_at_the_restricted_level(applied: Cluster, owner: str) -> None:
    assert new_pod(applied, owner)["status"]["phase"] == "Pending"
    with pytest.raises(AssertionError, match=r"violates PodSecurity ..restricted"):
        new_pod(applied, owner, hostNetwork=True)


def test_each_selector_finds_the_proxys_pods(applied: Cluster) -> None:
    labels = applied.call("GET", DEPLOYMENT)["spec"]["template"]["metadata"]["labels"]
    kinds = "services,poddisruptionbudgets,networkpolicies"
    listed = kubectl(applied, "get", kinds, "--namespace=viewgate", "--output=json").stdout
    service, budget, ingress = (item["spec"] for item in json.loads(listed)["items"])
    policy = applied.call("GET", "/apis/networking.k8s.io/v1/namespaces/agents/networkpolicies/only-viewgate")
    [[way_out]] = [rule["to"] for rule in policy["spec"]["egress"]]
    selectors = [budget["selector"], ingress["podSelector"], way_out["podSelector"]]
    assert [service["selector"], *(selector["matchLabels"] for selector in selectors)] == [labels] * 4
    [alias] = applied.call("GET", JOB)["spec"]["template"]["spec"]["hostAliases"]
    assert alias["ip"] == service["clusterIP"]


@dataclass
class Deployed:
    cluster: Cluster
    binary: Path
    folder: Path
    changes: dict[str, str]

    def pod(self, owner: str, **changes: object) -> Pod:
        folder = self.folder / secrets.token_hex(4)
        return Pod(self.cluster, new_pod(self.cluster, owner, **changes), folder, self.changes)

    def viewgate(self, pod: Pod, *arguments: str) -> list[Any]:
        done = run(*AS_ACCOUNT, self.binary, *arguments, "--json", env=pod.env, cwd=self.folder)
        return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def deployed(
    applied: Cluster, public_binary: Path, root: Root, mock: Mock, postgres: Postgres
) -> Iterator[Deployed]:
    """With what deploy/README.md has the operator create."""
    with tempfile.TemporaryDirectory(prefix="viewgate-pods-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        for command in [["ca", "list"], ["export"]]:
            run(public_binary, *command, env={"VIEWGATE_HOME": str(folder / "keys")})
        cert, key = root.issue(folder, "localhost")
        roots = folder / "ca-certificates.crt"
        roots.write_text((folder / "keys/certs/ca.pem").read_text() + root.cert.read_text())
        shutil.copy(root.cert, folder / "ca.crt")
        url = postgres.url(postgres.new_database()).replace(str(root.cert), f"{folder}/ca.crt")
        certs = [f"--from-file={folder}/keys/certs/{file}" for file in CERTS]
        for namespace, *what in [
            ["viewgate", "secret", "generic", "viewgate-certs", *certs],
            ["viewgate", "secret", "tls", "viewgate-tls", f"--cert={cert}", f"--key={key}"],
            ["viewgate", "secret", "generic", "viewgate-secrets", f"--from-literal=database-url={url}"],
            ["agents", "configmap", "viewgate-roots", f"--from-file={roots}"],
            # A controller would publish this one.
            ["viewgate", "configmap", "kube-root-ca.crt", f"--from-file={folder}/ca.crt"],
        ]:
            kubectl(applied, "create", f"--namespace={namespace}", *what)
        port = free_port()
        changes = {
            "https://kubernetes.default.svc.cluster.local": "https://localhost",
            "https://kubernetes.default.svc": applied.origin,
            "0.0.0.0:8644": f"127.0.0.1:{port}",
            "viewgate.viewgate.svc:8644": f"localhost:{port}",
            '"0.0.0.0:9642"': '"127.0.0.1:0"\nlisten = "127.0.0.1:0"\nconsole = false',
            "https://api.github.com/repos/rust-lang/rust": f"{mock.origin()}/notes/plan",
        }
        yield Deployed(applied, public_binary, folder, changes)


def test_a_pods_own_token_identifies_it_and_a_changed_configmap_is_taken_up(
    deployed: Deployed, mock: Mock
) -> None:
    cluster, log = deployed.cluster, deployed.folder / "serve.log"
    mock.pages["/notes/plan"] = Page(b'{"text":"Hello"}', {"Content-Type": "application/json"})
    proxy, first, second = deployed.pod(DEPLOYMENT), deployed.pod(JOB), deployed.pod(JOB)
    cluster.call("POST", "/api/v1/namespaces/agents/serviceaccounts", {"metadata": {"name": "other"}})
    stranger = deployed.pod(JOB, serviceAccountName="other", automountServiceAccountToken=False)

    def work(agent: Pod) -> str:
        # In a pod these are the system's roots.
        roots = ["--proxy-cacert", agent.env["SSL_CERT_FILE"], "--cacert", agent.env["SSL_CERT_FILE"]]
        done = run(*agent.command(agent.container), "-sS", *roots, env=agent.env, check=False)
        return done.stdout or done.stderr

    [init] = proxy.pod["spec"]["initContainers"]
    # It runs again whenever the pod's sandbox is made anew.
    for _ in range(2):
        run(*AS_ACCOUNT, *proxy.command(init), cwd=deployed.folder)
    deployed.viewgate(proxy, "check")
    serve = [*AS_ACCOUNT, deployed.binary, *proxy.command(proxy.container)]
    with running(*serve, log=log, env=proxy.env, cwd=deployed.folder) as process:
        wait_for_line(process, log, "view open --agent")
        assert "unknown_destination" in work(first)

        config = (FILES / "viewgate.toml").read_text() + NOTES.format(origin=mock.origin())
        cluster.call("PATCH", CONFIG, {"data": {"viewgate.toml": config}})
        pack = {"notes.toml": (PACKS / "notes.toml").read_text()}
        cluster.call("PATCH", CONFIG.replace("-config", "-rules"), {"data": pack})
        proxy.sync()
        until(lambda: work(first) == '{"text":"Hello"}')
        assert work(second) == '{"text":"Hello"}'

        assert "407" in work(stranger)
        # A token for the API server is none for the proxy.
        second.pod["spec"]["volumes"][0]["projected"]["sources"][0]["serviceAccountToken"].pop("audience")
        second.sync()
        assert "407" in work(second)
        assert len(mock.seen) == 2
    assert process.returncode == 0, log.read_text()

    sources = " ".join(view["source"] for view in deployed.viewgate(proxy, "view", "list"))
    assert sources.count("system:serviceaccount:agents:support") == 2
    assert all(agent.pod["metadata"]["uid"] in sources for agent in [first, second])
    key = deployed.folder / "keys/certs/ledger.pub"
    (deployed.folder / "ledger.jsonl").write_text(
        run(*AS_ACCOUNT, deployed.binary, "export", env=proxy.env, cwd=deployed.folder).stdout
    )
    run(deployed.binary, "verify", deployed.folder / "ledger.jsonl", "--key", key)
