"""The promises about writes, which `cargo test` holds SQLite to, hold on PostgreSQL."""

import os
import re

from rig.postgres import Postgres, programs
from rig.system import BUILD_PATIENCE, ROOT, run


def test_the_promises_hold_on_postgres(postgres: Postgres) -> None:
    database = postgres.new_database()
    env = os.environ | {
        "VIEWGATE_TEST_STORE": postgres.superuser_url(database),
        "PATH": f"{programs()}{os.pathsep}{os.environ['PATH']}",
    }
    tests = ["--test", "promises", "writes::", "--", "--skip", "an_sqlite_ledger"]
    done = run("cargo", "test", "--locked", *tests, env=env, cwd=ROOT, timeout=BUILD_PATIENCE)

    assert re.search(r"test result: ok\. [1-9]", done.stdout), done.stdout
    assert postgres.sql("SELECT schemaname FROM pg_tables WHERE tablename = 'viewgate_records'", database)
