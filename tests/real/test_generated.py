"""The schemas, the completions and the man pages, judged by the programs that read them."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from rig.system import ROOT, run

GRANT = "[[agent.coder.grant]]\nconnection = 'github'\n"
OPERATION = "[[operation]]\nid = 'a.get'\nroute = 'GET /a'\n"
TEST = "[[test]]\nrequest = 'GET https://example.com'\n"
GOOD = {
    "config": ["src/config/starter.toml", "examples/*/viewgate.toml"],
    "pack": [
        "rules/**/*.toml",
        "tests/real/packs/*.toml",
        "tests/promises/**/*.toml",
        "examples/tour/*.toml",
    ],
    "test": ["examples/*/tests/*.toml"],
}
BAD = {
    "config": [
        "listne = '127.0.0.1:1'",
        "approval_wait = 45",
        "approval_wait = '45'",
        "[connection.a]\ncredential = 'ghp_pasted'",
        "[connection.a]\ncredential = { env = 'A', file = 'b' }",
        "[connection.a.credential.oauth]\nclient_id = 'a'",
        "[[connection.a.zone]]\nraise_to = 'prod'",
        "[agent.coder.grant]\nconnection = 'github'",
        "[[agent.coder.grant]]\nread = 'issues'",
        GRANT + "reed = 'issues'",
        GRANT + "read = true",
        GRANT + "reach = 'everywhere'",
        GRANT + "fields = 'title'",
        GRANT + "at = { amount = { most = 5 } }",
        GRANT + "budget = { bytes = 'lots' }",
        GRANT + "rate = { requests = 5 }",
    ],
    "pack": [
        "sytem = 'a'",
        "[operation]\nid = 'a.get'",
        "learn = { pins = 'a' }",
        OPERATION + "reach = 'far'",
        OPERATION + "raw = 'yes'",
        OPERATION + "params.a = { form = 'query:a' }",
        OPERATION + "undo = 1",
    ],
    "test": [
        TEST + "expect = 'alowed'",
        TEST + "expect = {}",
        TEST + "expect.code = 'no'",
        TEST + "facts = 'a'",
    ],
}


def validator(binary: Path, kind: str) -> Draft7Validator:
    schema = json.loads(run(binary, "schema", kind).stdout)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


@pytest.mark.parametrize("kind", GOOD)
def test_a_schema_accepts_every_file_of_the_project_and_no_mistake(binary: Path, kind: str) -> None:
    judge = validator(binary, kind)
    for pattern in GOOD[kind]:
        files = list(ROOT.glob(pattern))
        assert files, pattern
        for file in files:
            errors = [
                f"{one.json_path}: {one.message}"
                for one in judge.iter_errors(tomllib.loads(file.read_text()))
            ]
            assert errors == [], file
    assert [text for text in BAD[kind] if judge.is_valid(tomllib.loads(text))] == []


def test_the_schema_accepts_the_configs_in_the_docs(binary: Path) -> None:
    judge = validator(binary, "config")
    pages = [page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]]
    blocks = [block for page in pages for block in re.findall(r"(?s)```toml\n(.*?)```", page)]
    configs = [block for block in blocks if re.search(r"(?m)^\[+(connection|agent)\.", block)]
    assert len(configs) > 20
    for config in configs:
        judge.validate(tomllib.loads(config))


def test_bash_completes_commands_and_options(binary: Path) -> None:
    def completed(*words: str) -> list[str]:
        script = """source <("$0" completions bash); COMP_WORDS=(viewgate "$@"); COMP_CWORD=$#
            _viewgate viewgate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
        return run("bash", "-c", script, binary, *words).stdout.split()

    assert completed("rep") == ["replay"]
    assert completed("learn", "--si") == ["--since"]


def test_every_command_has_a_man_page(binary: Path, tmp_path: Path) -> None:
    run(binary, "man", "--dir", tmp_path)
    page = run(binary, "man").stdout
    named = re.findall(r"(?m)^(viewgate\\-\S+)\(1\)$", page)
    assert len(named) > 15
    for name in named:
        assert ".SH SYNOPSIS" in (tmp_path / f"{name.replace('\\', '')}.1").read_text()
