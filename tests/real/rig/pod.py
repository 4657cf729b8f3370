"""A stand-in for the kubelet: a pod's volumes as folders, and its containers' commands as processes."""

import base64
import re
import secrets
from pathlib import Path
from typing import Any

from rig.kubernetes import Cluster
from rig.system import PATH, give_to_account


def project(folder: Path, files: dict[str, bytes]) -> None:
    """Writes a volume as the kubelet does: each file is a link through `..data`, which is swapped."""
    version = folder / f"..{secrets.token_hex(4)}"
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)
    version.mkdir()
    for name, content in files.items():
        (version / name).write_bytes(content)
        (version / name).chmod(0o444)
    version.chmod(0o555)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    folder.chmod(0o555)


class Pod:
    """`changes` are made to its commands and configs, for what differs from a cluster, such as ports."""

    def __init__(self, cluster: Cluster, pod: Any, folder: Path, changes: dict[str, str]) -> None:
        self.cluster, self.pod, self.folder, self.changes = cluster, pod, folder, changes
        self.namespace = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        [self.container] = pod["spec"]["containers"]
        self.mounts = {mount["name"]: mount["mountPath"] for mount in self.container["volumeMounts"]}
        self.env = {"PATH": PATH} | {v["name"]: self.moved(v["value"]) for v in self.container["env"]}
        self.sync()

    def moved(self, text: str) -> str:
        for old, new in self.changes.items():
            text = text.replace(old, new)
        mounted = "|".join(map(re.escape, self.mounts.values()))
        return re.sub(mounted, lambda path: f"{self.folder}{path[0]}", text)

    def command(self, container: Any) -> list[str]:
        return [self.moved(word) for word in container.get("command", []) + container.get("args", [])]

    def sync(self) -> None:
        for volume in self.pod["spec"]["volumes"]:
            folder = Path(self.moved(self.mounts[volume["name"]]))
            if "emptyDir" in volume:
                folder.mkdir(parents=True, exist_ok=True)
                give_to_account(folder)
            else:
                sources = volume["projected"]["sources"] if "projected" in volume else [volume]
                project(folder, {name: data for s in sources for name, data in self._files(s).items()})

    def _files(self, source: Any) -> dict[str, bytes]:
        match source:
            case {"configMap": {"name": name}}:
                found = self.cluster.call("GET", f"{self.namespace}/configmaps/{name}").get("data", {})
                return {k: (self.moved(v) if k.endswith(".toml") else v).encode() for k, v in found.items()}
            case {"secret": {"secretName": name}}:
                found = self.cluster.call("GET", f"{self.namespace}/secrets/{name}")["data"]
                return {key: base64.b64decode(text) for key, text in found.items()}
            case {"serviceAccountToken": asked}:
                return {asked["path"]: self.token(asked.get("audience"), asked["expirationSeconds"]).encode()}
            case {"downwardAPI": _}:
                return {}
        raise NotImplementedError(source)

    def token(self, audience: str | None, seconds: int = 3600) -> str:
        itself = {"apiVersion": "v1", "kind": "Pod", "name": self.pod["metadata"]["name"]}
        spec = {"audiences": [audience] if audience else [], "expirationSeconds": seconds}
        path = f"{self.namespace}/serviceaccounts/{self.pod['spec']['serviceAccountName']}/token"
        answer = self.cluster.call("POST", path, {"spec": spec | {"boundObjectRef": itself}})
        return str(answer["status"]["token"])
