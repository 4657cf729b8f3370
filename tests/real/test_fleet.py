"""Two hundred agents work through HAProxy and three replicas, while a replica and the database crash."""

import hashlib
import json
import ssl
import time
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPException, HTTPMessage, HTTPSConnection
from itertools import count
from threading import Event
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from rig.fleet import Fleet, grant
from rig.postgres import Postgres
from rig.proxy import ok
from rig.system import PATIENCE, until

AGENTS = 200
# A view's reads of the news, and the sum of all of an agent's refunds.
NEWS, REFUNDS, REFUND = 2, 1505, 10
GRANTS = [
    grant(read=["tickets"], write=["tickets"], reach="team"),
    grant(read=["news"], budget={"requests": NEWS}),
    grant(
        write=["refunds"], reach="external", flow="record", budget={"sum": {"amount": REFUNDS}, "per": "24h"}
    ),
]


class Answer(NamedTuple):
    target: str
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def code(self) -> str | None:
        return self.headers["Viewgate-Code"]


class Worker:
    """One agent. `http.client` can choose its address, and sends nothing again by itself."""

    def __init__(self, number: int, fleet: Fleet, port: int, trust: ssl.SSLContext, view: Any) -> None:
        self.number, self.agent = number, "coder" if view else "support"
        self.answers: list[Answer] = []
        self.errors: list[str] = []
        self.rounds = 0
        address = (f"127.8.{number % 7}.{number + 1}", 0)
        self.connection = HTTPSConnection(
            "127.0.0.1", port, timeout=PATIENCE, source_address=address, context=trust
        )
        user = urlsplit(view["proxy"]).netloc.partition("@")[0] if view else None
        headers = {"Proxy-Authorization": f"Basic {b64encode(user.encode()).decode()}"} if user else {}
        self.connection.set_tunnel(urlsplit(fleet.origin).netloc, headers=headers)

    def send(self, method: str, target: str, body: object = None) -> Answer | None:
        """None stands for an outage, after which an agent tries again."""
        try:
            content = (json.dumps(body), {"Content-Type": "application/json"}) if body else ()
            self.connection.request(method, target, *content)
            response = self.connection.getresponse()
            self.answers.append(Answer(target, response.status, response.headers, response.read()))
            if response.status != 503:
                return self.answers[-1]
        except (OSError, HTTPException) as error:
            self.errors.append(str(error))
            self.connection.close()
        time.sleep(0.5)
        return None

    def work(self, done: Event) -> None:
        # Two agents share each ticket.
        ticket = f"/projects/atlas/tickets/{self.number // 2}"

        def edit(name: str) -> None:
            if self.send("GET", ticket):
                self.send("PATCH", f"{ticket}?n={name}", {"title": name})

        def insist(method: str, target: str, body: object = None) -> None:
            while not self.send(method, target, body) and not done.is_set():
                pass

        jobs: list[Callable[[str], None]] = [
            edit,
            lambda name: insist("POST", f"/projects/atlas/tickets?n={name}", {"title": name}),
            lambda name: insist("POST", f"/refunds?n={name}", {"amount": REFUND}),
            lambda _: insist("GET", "/news"),
        ]
        for step in count():
            if done.is_set():
                break
            jobs[(self.number + step) % len(jobs)](f"{self.number}-{step}")
            self.rounds = (step + 1) // len(jobs)
            # The next connection may reach another replica.
            if step % 3 == 2:
                self.connection.close()
        self.connection.close()


@contextmanager
def writes_under_way(fleet: Fleet) -> Iterator[None]:
    """Sixty writes have arrived and have no answer, so every replica has some."""
    fleet.tracker.answering.clear()
    before = len(fleet.tracker.writes)
    until(lambda: len(fleet.tracker.writes) >= before + 60)
    yield
    fleet.tracker.answering.set()


def work_through_crashes(fleet: Fleet, postgres: Postgres, workers: list[Worker]) -> None:
    def everyone_works() -> None:
        marks = [len(worker.answers) for worker in workers]
        for worker, mark in zip(workers, marks, strict=True):
            until(lambda w=worker, mark=mark: sum(a.status < 300 for a in w.answers[mark:]) >= 2)

    done = Event()
    with ThreadPoolExecutor(AGENTS) as pool:
        jobs = [pool.submit(worker.work, done) for worker in workers]
        try:
            everyone_works()
            with writes_under_way(fleet):
                fleet.replicas[0].process.kill()
            everyone_works()
            with writes_under_way(fleet):
                postgres.crash()
            until(lambda: all(replica.probe("/readyz") == 503 for replica in fleet.replicas[1:]))
            postgres.start()
            everyone_works()
            until(lambda: all(worker.rounds > NEWS for worker in workers))
        finally:
            done.set()
            fleet.tracker.answering.set()
    for job in jobs:
        job.result()


def test_the_record_is_whole_after_a_replica_and_the_database_crash(fleet: Fleet, postgres: Postgres) -> None:
    fleet.config["profile"] = {"work": {"grant": GRANTS}}
    fleet.config["agent"] = {
        "coder": {"profiles": ["work"]},
        "support": {"profiles": ["work"], "from": ["127.8.0.0/16"]},
    }
    killed, survivor, _ = fleet.serve(3)
    console, port = killed.console(killed.json("operator", "add", "ada")[0]["token"]), fleet.balance()
    trust = ssl.create_default_context(cafile=killed.home / "certs/ca.pem")
    views = [ok(console.post("views", json={"agent": "coder"})) if n % 2 else None for n in range(AGENTS)]
    workers = [Worker(number, fleet, port, trust, view) for number, view in enumerate(views)]

    work_through_crashes(fleet, postgres, workers)

    until(lambda: all(receipt["outcome"] != "pending" for receipt in survivor.json("log")))
    records = survivor.json("log", "--all")
    answers = [answer for worker in workers for answer in worker.answers]

    # No agent was turned away for anything but these.
    codes = {answer.code for answer in answers}
    assert {"record_failed", "duplicate", "over_budget"} <= codes
    assert codes <= {None, "record_failed", "duplicate", "over_budget", "stale_view"}
    assert [e for worker in workers for e in worker.errors if "Tunnel" in e and "503" not in e] == []

    # Every response is in the ledger, as the version that it named.
    receipts = {record["receipt"]: record for record in records if "receipt" in record}
    for answer in answers:
        if answer.code == "record_failed":
            continue
        record = receipts[answer.headers["Viewgate-Receipt"]]
        assert (record["url"], record.get("code")) == (fleet.origin + answer.target, answer.code)
        if answer.code is None:
            assert answer.headers["Viewgate-View"] == f"{record['state_view_id']}@{record['view_version']}"
            assert record["observation"]["digest"].endswith(hashlib.sha256(answer.body).hexdigest())

    # Each agent had one view, whose versions have no gaps.
    versions = defaultdict(list)
    for record in records:
        if record["record"] == "observation":
            versions[record["state_view_id"]].append(record["view_version"])
    assert len(versions) == AGENTS
    assert all(numbers == list(range(1, len(numbers) + 1)) for numbers in versions.values())

    # No write arrived twice, unbound, without an intent, or to more effect than its record says.
    writes = fleet.tracker.writes
    assert [target for target, times in Counter(w.target for w in writes).items() if times > 1] == []
    assert all(write.if_match for write in writes if write.method == "PATCH")
    intents = [receipts[record["receipt"]] for record in records if record["record"] == "intent"]
    assert {fleet.origin + write.target for write in writes} <= {record["url"] for record in intents}
    had_impact = {record["url"] for record in intents if record["outcome"] != "no_impact"}
    assert {fleet.origin + write.target for write in writes if write.is_applied} <= had_impact
    edited = {write.target for write in writes if write.method == "PATCH" and write.is_applied}
    assert [a for a in answers if a.target in edited and b"Nothing was written" in a.body] == []
    assert "unknown" in {record["outcome"] for record in intents}

    # No budget was overspent.
    refunded = Counter[str]()
    for write in writes:
        if write.target.startswith("/refunds"):
            refunded[workers[int(write.target.partition("=")[2].split("-")[0])].agent] += write.body["amount"]
    assert len(refunded) == 2
    assert max(refunded.values()) <= REFUNDS
    refusals = [record for record in records if record.get("code") == "over_budget"]
    assert {r["agent"] for r in refusals if r["operation"] == "refunds.create"} == {"coder", "support"}
    for worker in workers:
        news = Counter(answer.code for answer in worker.answers if answer.target == "/news")
        assert news[None] <= NEWS
        assert news["over_budget"]

    # The survivors went on signing.
    last = records[-1]["seq"]
    until(
        lambda: any(r["record"] == "checkpoint" for r in survivor.json("log", "--all", "--after", last - 1))
    )
    for replica in fleet.replicas:
        assert replica.json("verify")[0]["ok"]
