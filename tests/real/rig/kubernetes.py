"""A real kube-apiserver with etcd, a stand-in for a node, and the operator's own way in, past the proxy."""

import queue
import secrets
import ssl
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx

from rig.system import CACHE, ELSEWHERE, PATIENCE, TOOLS, Root, free_port, run, running, until

PROGRAMS = CACHE / "kubernetes/bin"
NODE = "stand-in"


class Kubelet(ThreadingHTTPServer):
    """Sends each line that is put into `lines` as a container's log, up to `None`."""

    def __init__(self, cert: Path, key: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Logs)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.lines: queue.Queue[str | None] = queue.Queue()
        self.paths: list[str] = []


class _Logs(BaseHTTPRequestHandler):
    server: Kubelet

    def do_GET(self) -> None:
        self.server.paths.append(self.path)
        is_log = self.path.startswith("/containerLogs/")
        self.send_response(200 if is_log else 501)
        self.end_headers()
        while is_log and (line := self.server.lines.get(timeout=PATIENCE)) is not None:
            self.wfile.write(f"{line}\n".encode())

    def do_POST(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass


@dataclass
class Cluster:
    origin: str
    ca: Path
    token: str
    client: httpx.Client
    kubelet: Kubelet

    def call(self, method: str, path: str, body: object = None) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self.client.request(method, path, json=body, headers={"Content-Type": kind})
        assert response.is_success, response.text
        return response.json()

    def new_namespace(self) -> str:
        name = f"n{secrets.token_hex(4)}"
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        # No controller runs, and a pod needs its account.
        self.call("POST", f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})
        return name


@contextmanager
def start(root: Root) -> Iterator[Cluster]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="viewgate-kubernetes-")))
        cert, key = root.issue(folder, "localhost", ELSEWHERE)
        token, signer = secrets.token_hex(20), folder / "accounts.key"
        (folder / "tokens.csv").write_text(f"{token},bot,1,system:masters\n")
        run(TOOLS / "openssl", "genrsa", "-out", signer, 2048)

        def serve(program: str, options: dict[str, object]) -> Any:
            arguments = [f"--{option}={value}" for option, value in options.items()]
            log = folder / f"{program}.log"
            process = stack.enter_context(running(PROGRAMS / program, *arguments, log=log, env={}))
            # It holds nothing worth the wait of an orderly stop.
            stack.callback(process.kill)
            return process

        store, port = f"http://127.0.0.1:{free_port()}", free_port()
        etcd = {"data-dir": folder / "etcd", "listen-client-urls": store, "advertise-client-urls": store}
        serve("etcd", etcd | {"listen-peer-urls": "http://127.0.0.1:0"})
        options = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": cert,
            "tls-private-key-file": key,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/24",
            "service-account-issuer": "https://localhost",
            "service-account-key-file": signer,
            "service-account-signing-key-file": signer,
            "kubelet-preferred-address-types": "Hostname",
        }
        server = serve("kube-apiserver", options)

        origin, trust = f"https://localhost:{port}", ssl.create_default_context(cafile=root.cert)
        login = {"Authorization": f"Bearer {token}"}
        client = httpx.Client(base_url=origin, verify=trust, headers=login, trust_env=False, timeout=PATIENCE)
        stack.enter_context(client)

        def is_ready() -> bool:
            assert server.poll() is None, (folder / "kube-apiserver.log").read_text()
            with suppress(httpx.TransportError):
                return client.get("/readyz").is_success
            return False

        kubelet = stack.enter_context(Kubelet(cert, key))
        threading.Thread(target=kubelet.serve_forever, daemon=True).start()
        stack.callback(kubelet.shutdown)
        until(is_ready)
        cluster = Cluster(origin, root.cert, token, client, kubelet)
        status = {
            "addresses": [{"type": "Hostname", "address": "localhost"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.server_port}},
        }
        cluster.call("POST", "/api/v1/nodes", {"metadata": {"name": NODE}, "status": status})
        yield cluster
