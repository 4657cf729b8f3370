"""Getting into PostgreSQL: TLS, passwords, an outage, and moving a ledger there."""

from pathlib import Path
from typing import Any

import httpx
import pytest

from rig.fleet import Fleet, Replica, grant
from rig.postgres import PASSWORD, Postgres
from rig.proxy import held, ok, refused
from rig.system import Root, free_port, until


def failure(replica: Replica, *arguments: str) -> str:
    done = replica.run(*arguments, check=False)
    assert done.returncode != 0, done.stdout
    assert PASSWORD not in done.stdout + done.stderr
    return done.stderr


@pytest.mark.parametrize("way", ["url", "PGPASSWORD", "env", "file", "certificate"])
def test_it_signs_in_over_tls(fleet: Fleet, postgres: Postgres, root: Root, way: str) -> None:
    replica, url = fleet.add(), postgres.url(fleet.database)
    replica.env["VIEWGATE_LOG"] = "debug"
    store: Any = url
    if way == "PGPASSWORD":
        store, replica.env["PGPASSWORD"] = postgres.url(fleet.database, "viewgate"), PASSWORD
    elif way == "env":
        store, replica.env["DATABASE_URL"] = {"env": "DATABASE_URL"}, url
    elif way == "file":
        store = {"file": "database-url"}
        (replica.home / "database-url").write_text(f"\ufeff{url}\r\n")
    elif way == "certificate":
        cert, key = root.issue(replica.home, "certified")
        store = f"{postgres.url(fleet.database, 'certified')}&sslcert={cert.name}&sslkey={key.name}"
    fleet.configure(replica, store=store)
    replica.serve()

    receipt = replica.agent(replica.new_view()).get(f"{fleet.origin}/news").headers["Viewgate-Receipt"]
    stored = postgres.sql("SELECT line FROM viewgate_records", fleet.database)
    assert receipt in stored
    assert PASSWORD not in stored + replica.run("check").stdout
    assert not (replica.home / "viewgate.db").exists()


def test_a_database_that_cannot_be_used_is_named_as_the_cause(
    fleet: Fleet, postgres: Postgres, tmp_path: Path
) -> None:
    replica, url = fleet.add(), postgres.url(fleet.database)
    bare, strangers = url.partition("?")[0], Root(tmp_path, "strangers").cert
    causes = {
        f"{bare}?sslmode=require": "its certificate is not trusted",
        f"{bare}?sslmode=prefer&sslrootcert={strangers}": "its certificate is not trusted",
        url.replace("@localhost", "@127.0.0.1"): "not valid for name",
        f"{bare}?sslrootcert=missing.pem": "missing.pem",
        f"{bare}?sslmode=disable": "no encryption",
        url.replace(PASSWORD, f"{PASSWORD}x"): "password authentication failed",
        postgres.url(fleet.database, "viewgate"): "password missing",
        postgres.url("absent"): 'database "absent" does not exist',
        url.replace(f":{postgres.port}/", f":{free_port()}/"): "Connection refused",
        url.replace(f":{postgres.port}/", ":port/"): "is no PostgreSQL URL",
    }
    for store, cause in causes.items():
        fleet.configure(replica, store=store)
        for command in ["serve", "log"]:
            assert cause in failure(replica, command), store
    assert postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", fleet.database) == ""


def test_readiness_and_service_follow_the_database(fleet: Fleet, postgres: Postgres) -> None:
    [replica] = fleet.serve(1)
    view = replica.new_view()
    agent, news = replica.agent(view), f"{fleet.origin}/news"
    ok(agent.get(news))
    assert replica.probe("/readyz") == 200

    postgres.crash()
    try:
        assert (replica.probe("/readyz"), replica.probe("/healthz")) == (503, 200)
        with pytest.raises(httpx.ProxyError, match=r"503 .* can't write its record"):
            replica.agent(view).get(news)
    finally:
        postgres.start()

    until(lambda: replica.probe("/readyz") == 200)
    assert agent.get(news).headers["Viewgate-View"] == f"{agent.view}@2"


def test_a_password_in_a_file_changes_under_a_running_proxy(fleet: Fleet, postgres: Postgres) -> None:
    replica, user = fleet.add(store={"file": "database-url"}), fleet.database
    postgres.sql(f"CREATE USER {user} PASSWORD 'old' IN ROLE viewgate")
    (replica.home / "database-url").write_text(postgres.url(fleet.database, f"{user}:old"))
    replica.serve()

    postgres.sql(f"ALTER USER {user} PASSWORD 'new/#?@'")
    postgres.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{user}'")
    until(lambda: replica.probe("/readyz") == 503)
    (replica.home / "database-url").write_text(postgres.url(fleet.database, f"{user}:new%2F%23%3F%40"))
    until(lambda: replica.probe("/readyz") == 200)


def test_a_moved_ledger_goes_on_where_it_was(fleet: Fleet) -> None:
    grants = [
        grant(read=["news"], budget={"requests": 2}),
        grant(read=["payroll"], write=["posts"], reach="public"),
    ]
    fleet.config["agent"] = {"coder": {"grant": grants, "from": ["127.0.0.1"]}}
    news, posts, old = f"{fleet.origin}/news", f"{fleet.origin}/posts", fleet.add(store=None)
    old.serve()
    view, token = old.new_view(), old.json("operator", "add", "ada")[0]["token"]
    agent = old.agent(view)
    ok(agent.post(posts, json={"text": "Sent"}))
    ok(agent.get(news))
    ok(agent.get(f"{fleet.origin}/payroll"))
    approval = held(agent.post(posts, json={"text": "Held"}))
    automatic = old.agent().get(news).headers["Viewgate-View"].removesuffix("@1")
    old.stop()
    export, holds = old.run("export").stdout, old.json("approvals", approval)
    assert "Held" in holds[0]["content"]

    fleet.configure(old)
    assert old.json("store", "move")[0]["records"] == len(export.splitlines()) - 1
    assert old.run("export").stdout == export
    assert [path.name for path in old.home.glob("viewgate.db*")] == ["viewgate.db.moved"]
    assert list(old.home.glob("held/*")) == []

    # This home has never had the file.
    [new] = fleet.serve(1)
    agent = new.agent(view)
    assert new.json("approvals", approval) == holds
    assert agent.get(news).headers["Viewgate-View"] == f"{view['view']}@4"
    refused(agent.get(news), "over_budget")
    refused(agent.post(posts, json={"text": "Sent"}), "duplicate")
    held(agent.post(posts, json={"text": "Still mixed"}))
    ok(new.console(token).post(f"approvals/{approval}/approve", json={}))
    ok(agent.post(posts, json={"text": "Held"}))
    assert [write.body["text"] for write in fleet.tracker.writes] == ["Sent", "Held"]
    assert new.agent().get(news).headers["Viewgate-View"] == f"{automatic}@2"
    assert old.json("verify")[0]["ok"]
    assert new.json("verify")[0]["ok"]


def test_a_ledger_is_not_moved_from_under_a_proxy_or_onto_another(fleet: Fleet, postgres: Postgres) -> None:
    old = fleet.add(store=None)
    old.serve()
    agent, moving = old.agent(old.new_view()), old.home / "moving.toml"
    moving.write_text(f"store = '{fleet.config['store']}'\n")
    assert "is using it" in failure(old, "store", "move", "--config", str(moving))
    ok(agent.get(f"{fleet.origin}/news"))
    old.stop()
    export = old.run("export").stdout

    fleet.serve(1)[0].stop()
    theirs = postgres.sql("SELECT line FROM viewgate_records ORDER BY seq", fleet.database)
    assert "has a ledger already" in failure(old, "store", "move", "--config", str(moving))
    assert postgres.sql("SELECT line FROM viewgate_records ORDER BY seq", fleet.database) == theirs
    assert old.run("export").stdout == export
