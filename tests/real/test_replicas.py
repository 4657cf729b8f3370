"""Replicas with homes of their own act as one, on PostgreSQL."""

import signal
from concurrent.futures import ThreadPoolExecutor

from rig.fleet import Fleet, grant
from rig.postgres import Postgres
from rig.proxy import held, ok, refused
from rig.system import until

PUBLISH = [grant(read=["news", "payroll"], write=["posts"], reach="public")]


def test_a_private_read_through_one_holds_a_public_write_through_another(fleet: Fleet) -> None:
    fleet.config["agent"] = {"coder": {"grant": PUBLISH, "from": ["127.0.0.1"]}}
    one, other = fleet.serve(2)

    for number, view in enumerate([None, *(one.new_view() for _ in range(4))]):
        here, there = one.agent(view), other.agent(view)
        # The other replica now has the view in its cache, with labels that allow a post.
        ok(there.get(f"{fleet.origin}/news"))
        ok(there.post(f"{fleet.origin}/posts", json={"before": number}))
        ok(here.get(f"{fleet.origin}/payroll"))
        held(there.post(f"{fleet.origin}/posts", json={"after": number}))
    assert [write.body for write in fleet.tracker.writes] == [{"before": number} for number in range(5)]


def test_an_approval_at_one_releases_a_request_that_waits_at_another(fleet: Fleet) -> None:
    fleet.config["agent"] = {"coder": {"grant": [grant(write=["posts"], ask="public")]}}
    fleet.config["approval_wait"] = "4m"
    one, other = fleet.serve(2)
    console, view = one.console(other.json("operator", "add", "ada")[0]["token"]), one.new_view()

    with ThreadPoolExecutor() as pool:
        post = pool.submit(other.agent(view).post, f"{fleet.origin}/posts", json={"text": "Hello, all"})
        [hold] = until(lambda: ok(console.get("approvals"))["items"])
        assert "Hello, all" in console.get(f"approvals/{hold['approval']}").text
        assert (post.done(), fleet.tracker.writes) == (False, [])
        ok(console.post(f"approvals/{hold['approval']}/approve", json={}))
    ok(post.result())

    refused(one.agent(view).post(f"{fleet.origin}/posts", json={"text": "Hello, all"}), "duplicate")
    assert [write.body for write in fleet.tracker.writes] == [{"text": "Hello, all"}]
    assert [r["approved_by"] for r in one.json("log") if r["outcome"] == "succeeded"] == ["ada"]


def test_three_that_start_together_on_an_empty_database_make_one_ledger(fleet: Fleet) -> None:
    replicas = [fleet.add() for _ in range(3)]
    for replica in replicas:
        replica.launch()

    view = replicas[0].new_view()
    versions = [r.agent(view).get(f"{fleet.origin}/news").headers["Viewgate-View"] for r in replicas]
    assert versions == [f"{view['view']}@{version}" for version in (1, 2, 3)]
    for replica in replicas:
        replica.stop()
    assert len(list(fleet.folder.glob("*/home/certs/ledger.key"))) == 1
    for replica in replicas:
        assert replica.json("verify")[0]["ok"]


def test_one_with_only_the_ca_serves_and_leaves_the_signing_to_the_others(fleet: Fleet) -> None:
    [signer], other = fleet.serve(1), fleet.add()
    for key in other.home.glob("certs/ledger.*"):
        key.unlink()
    other.serve()

    ok(other.agent(signer.new_view()).get(f"{fleet.origin}/news"))
    until(lambda: other.json("log", "--all")[-1]["record"] == "checkpoint")
    other.stop()
    assert not (other.home / "certs/ledger.key").exists()
    assert "can't sign the ledger" in other.log.read_text()
    assert signer.json("verify")[0]["ok"]
    assert other.json("verify")[0]["ok"]


def test_one_that_freezes_while_it_has_the_lock_loses_it(fleet: Fleet, postgres: Postgres) -> None:
    [frozen] = fleet.serve(1)
    (other := fleet.add(store=fleet.config["store"] + "&application_name=other")).serve()
    view = frozen.new_view()
    here, there = frozen.agent(view), other.agent(view)
    waiting = (
        "SELECT pid FROM pg_stat_activity WHERE wait_event = 'advisory' AND application_name = 'viewgate'"
    )

    with ThreadPoolExecutor() as pool:
        try:
            # It is frozen in the queue for the lock, and so gets it in that state.
            with postgres.locking(fleet.database):
                interrupted = pool.submit(here.get, f"{fleet.origin}/news")
                session = until(lambda: postgres.sql(waiting))
                frozen.process.send_signal(signal.SIGSTOP)
            ok(there.get(f"{fleet.origin}/news"))
            until(lambda: not postgres.sql(f"SELECT pid FROM pg_stat_activity WHERE pid = {session}"))
        finally:
            frozen.process.send_signal(signal.SIGCONT)
    assert interrupted.result().headers.get("Viewgate-Code") in (None, "record_failed")

    version = until(lambda: here.get(f"{fleet.origin}/news").headers.get("Viewgate-View"))
    assert version == f"{view['view']}@{2 + interrupted.result().is_success}"
    assert frozen.json("verify")[0]["ok"]
