"""An origin for the promises' `tracker` pack, which remembers every write that arrives."""

import json
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NamedTuple

from rig.https import listen
from rig.system import PATIENCE, ROOT, Root

PACK = ROOT / "tests/promises/writes/tracker.toml"


class Write(NamedTuple):
    method: str
    target: str
    if_match: str | None
    body: Any
    is_applied: bool


@dataclass
class Tracker:
    ca: Path
    origin: str = ""
    writes: list[Write] = field(default_factory=list)
    # While this is clear, writes arrive and get no answer.
    answering: threading.Event = field(default_factory=threading.Event)


@contextmanager
def start(root: Root, folder: Path) -> Iterator[Tracker]:
    tracker, versions, lock = Tracker(root.cert), Counter[str](), threading.Lock()
    tracker.answering.set()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            # Tests kill proxies in mid-request.
            with suppress(OSError):
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

        def answer(self, status: int, version: int) -> None:
            body = json.dumps({"id": 7, "title": f"Version {version}", "body": self.path}).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{version}"')
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self) -> None:
            self.answer(200, versions[self.path])

        def do_POST(self) -> None:
            length = int(self.headers["Content-Length"])
            if len(body := self.rfile.read(length)) < length:
                raise ConnectionAbortedError
            path, expected = self.path.partition("?")[0], self.headers["If-Match"]
            with lock:
                is_current = expected in (None, f'"{versions[path]}"')
                tracker.writes.append(Write(self.command, self.path, expected, json.loads(body), is_current))
                versions[path] += is_current
                version = versions[path]
            tracker.answering.wait(PATIENCE)
            self.answer(412 if not is_current else 201 if self.command == "POST" else 200, version)

        do_PATCH = do_POST

    with listen(Handler, *root.issue(folder, "localhost")) as port:
        tracker.origin = f"https://localhost:{port}"
        try:
            yield tracker
        finally:
            tracker.answering.set()
