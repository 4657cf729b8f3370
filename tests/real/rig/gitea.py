"""A real Gitea, and the operator's own way into it, past the proxy."""

import base64
import re
import secrets
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from rig.system import (
    ACCOUNT,
    AS_ACCOUNT,
    ELSEWHERE,
    PATH,
    PATIENCE,
    TOOLS,
    Root,
    free_port,
    give_to_account,
    run,
    running,
    until,
)

OWNER = "acme"
MAIL_DOMAIN = "mail.test"

CONFIG = """\
RUN_USER = {user}
WORK_PATH = {folder}
[server]
PROTOCOL = https
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = https://{host}:{port}/
CERT_FILE = {cert}
KEY_FILE = {key}
OFFLINE_MODE = true
DISABLE_SSH = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
; A push that is handled late makes Gitea check a pull request again, and refuse its merge meanwhile.
[queue.push_update]
TYPE = immediate
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Info
MODE = console
logger.router.MODE =
logger.access.MODE = console
[log.console]
COLORIZE = false
"""


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class Seen(NamedTuple):
    """A line of the access log."""

    user: str
    method: str
    target: str


@dataclass
class Gitea:
    origin: str
    ca: Path
    log: Path
    tokens: dict[str, str]
    client: httpx.Client

    def call(self, method: str, path: str, body: object = None, user: str = "maintainer") -> httpx.Response:
        headers = {"Authorization": f"Bearer {self.tokens[user]}"}
        return self.client.request(method, f"{self.origin}/api/v1{path}", json=body, headers=headers)

    def api(self, method: str, path: str, body: object = None, user: str = "maintainer") -> Any:
        response = self.call(method, path, body, user)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def new_repo(self, *, private: bool, files: dict[str, str] | None = None, name: str = "") -> "Repo":
        name = name or f"r{secrets.token_hex(4)}"
        self.api("POST", f"/orgs/{OWNER}/repos", {"name": name, "private": private, "default_branch": "main"})
        repo = Repo(self, name)
        changes = [
            {"operation": "create", "path": path, "content": encoded(text)}
            for path, text in (files or {"README.md": "Hello\n"}).items()
        ]
        repo.api("POST", "/contents", {"files": changes})
        return repo

    @contextmanager
    def watching(self) -> Iterator[list[Seen]]:
        """Yields a list that afterwards holds the requests that Gitea saw meanwhile."""
        seen: list[Seen] = []
        start = self._flush_log()
        yield seen
        end = self._flush_log()
        lines = re.findall(r' - (\S+) \[.*?\] "(\S+) (\S+) HTTP', self.log.read_text()[start:end])
        seen.extend(Seen(*line) for line in lines if not re.match("/api/(healthz|internal)", line[2]))

    def _flush_log(self) -> int:
        mark = secrets.token_hex(8)
        self.client.get(f"{self.origin}/api/healthz?{mark}")
        return until(lambda: self.log.read_text().find(mark) + 1)


@dataclass
class Repo:
    gitea: Gitea
    name: str

    @property
    def path(self) -> str:
        return f"/repos/{OWNER}/{self.name}"

    @property
    def url(self) -> str:
        return f"{self.gitea.origin}/api/v1{self.path}"

    def api(self, method: str, path: str, body: object = None, user: str = "maintainer") -> Any:
        return self.gitea.api(method, self.path + path, body, user)

    def file(self, path: str, branch: str = "main") -> str | None:
        response = self.gitea.call("GET", f"{self.path}/contents/{path}?ref={branch}")
        return None if response.status_code == 404 else base64.b64decode(response.json()["content"]).decode()

    def commit(self, path: str, text: str, branch: str = "main") -> None:
        old = self.gitea.call("GET", f"{self.path}/contents/{path}?ref={branch}")
        body = {"content": encoded(text), "branch": branch, "sha": old.json().get("sha", "")}
        self.api("PUT" if old.is_success else "POST", f"/contents/{path}", body)

    def branch(self, name: str, files: dict[str, str] | None = None) -> None:
        self.api("POST", "/branches", {"new_branch_name": name})
        for path, text in (files or {}).items():
            self.commit(path, text, name)

    def issue(self, title: str, body: str = "", user: str = "maintainer") -> int:
        return int(self.api("POST", "/issues", {"title": title, "body": body}, user)["number"])

    def pull(self, head: str) -> int:
        number = int(self.api("POST", "/pulls", {"title": head, "head": head, "base": "main"})["number"])
        self.wait_until_mergeable(number)
        return number

    def wait_until_mergeable(self, number: int) -> None:
        """Gitea checks a pull request in the background after each push, and refuses a merge until then."""

        def is_checked() -> bool:
            head = (pull := self.api("GET", f"/pulls/{number}"))["head"]
            return (
                pull["mergeable"]
                and head["sha"] == self.api("GET", f"/branches/{head['ref']}")["commit"]["id"]
            )

        until(is_checked)

    def pull_heads(self) -> list[str]:
        return sorted(pull["head"]["ref"] for pull in self.api("GET", "/pulls?state=all"))


@contextmanager
def start(root: Root, host: str = "localhost") -> Iterator[Gitea]:
    """The proxy holds `bot`'s token. `maintainer` is a colleague, and `stranger` a member of nothing.

    `host` is the one that Gitea names in its links.
    """
    # pytest's folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="viewgate-gitea-") as name:
        folder, port = Path(name), free_port()
        cert, key = root.issue(folder, "localhost", ELSEWHERE, host)
        config = folder / "app.ini"
        config.write_text(
            CONFIG.format(user=ACCOUNT.pw_name, folder=folder, port=port, cert=cert, key=key, host=host)
        )
        give_to_account(folder)
        gitea = [*AS_ACCOUNT, TOOLS / "gitea", "--work-path", folder, "--config", config]
        env = {"HOME": name, "USER": ACCOUNT.pw_name, "PATH": PATH}

        run(*gitea, "migrate", env=env, cwd=folder)
        tokens = {}
        for user in ["maintainer", "bot", "stranger"]:
            who = ["--username", user, "--email", f"{user}@{MAIL_DOMAIN}", "--random-password"]
            access = ["--must-change-password=false", "--access-token", "--access-token-scopes", "all"]
            output = run(*gitea, "admin", "user", "create", *who, *access, env=env, cwd=folder).stdout
            [tokens[user]] = re.findall(r"\b[0-9a-f]{40}\b", output)

        log, trust = folder / "web.log", ssl.create_default_context(cafile=root.cert)
        with (
            running(*gitea, "web", log=log, env=env, cwd=folder) as process,
            httpx.Client(verify=trust, trust_env=False, timeout=PATIENCE) as client,
        ):
            server = Gitea(f"https://localhost:{port}", root.cert, log, tokens, client)

            def is_up() -> bool:
                assert process.poll() is None, log.read_text()
                try:
                    return client.get(f"{server.origin}/api/healthz").is_success
                except httpx.TransportError:
                    return False

            until(is_up)
            server.api("POST", "/orgs", {"username": OWNER})
            [owners] = server.api("GET", f"/orgs/{OWNER}/teams")
            server.api("PUT", f"/teams/{owners['id']}/members/bot")
            yield server
