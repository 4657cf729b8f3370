//! `test` fails when the config does not do what a test says, and says where.

use std::{fs, path::Path, process::Command};

const CONFIG: &str = r#"
[connection.tracker]
origin = "https://tracker.example"
ca = "only-in-production.pem"
credential = { file = "only-in-production" }

[[agent.coder.grant]]
connection = "tracker"
read = ["tickets"]
write = ["tickets"]
at = { visibility = "private" }
ask = "team"
budget = { requests = 2 }
"#;

const PACK: &str = r#"
lookup.project.route = "GET /projects/{project}"

[[group]]
prefix = "/projects/{project}"
params.visibility = "lookup:project.visibility"

[[operation]]
id = "tickets.get"
route = "GET /projects/{project}/tickets/{ticket}"
read = "tickets"

[[operation]]
id = "tickets.create"
route = "POST /projects/{project}/tickets"
write = "tickets"
reach = "team"
"#;

const HEAD: &str = "config = 'viewgate.toml'\n[[test]]\n";
const GET: &str = "request = 'GET https://tracker.example/projects/atlas/tickets/7'\n";
const POST: &str = "request = 'POST https://tracker.example/projects/atlas/tickets'\n";
const PRIVATE: &str = "facts.visibility = 'private'\n";

/// Whether it passed, and what it printed. There is no home.
fn test_in(folder: &Path, args: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_viewgate"));
    command.arg("test").args(args).current_dir(folder).env_clear().env("VIEWGATE_HOME", folder.join("none"));
    let output = command.output().unwrap();
    assert!(!folder.join("none").exists());
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn folder(tests: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("rules")).unwrap();
    for (name, text) in [("viewgate.toml", CONFIG), ("rules/tracker.toml", PACK), ("t.toml", tests)] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn test(pieces: &[&str]) -> (bool, String) {
    test_in(folder(&pieces.concat()).path(), &["t.toml"])
}

#[test]
fn the_examples_pass_their_tests() {
    let folders = ["coding/tests", "support/tests", "researcher/tests"];
    let (passed, printed) = test_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"), &folders);
    assert!(passed && printed.contains(" passed, 0 failed"), "{printed}");
}

#[test]
fn each_expectation_can_fail_and_names_its_line() {
    let right = "expect = { decision = 'held', code = 'approval_pending', reach = 'team', \
        operation = 'tickets.create', scope = 'tickets', granted_by = 'agent.coder.grant[0]' }";
    assert!(test(&[HEAD, PRIVATE, POST, right]).0);
    for (good, bad) in [
        ("held", "allowed"),
        ("approval_pending", "leak"),
        ("team", "public"),
        ("tickets.create", "tickets.get"),
        ("'tickets'", "'notes'"),
        ("[0]", "[1]"),
    ] {
        let (passed, printed) = test(&[HEAD, PRIVATE, POST, &right.replace(good, bad)]);
        assert!(
            !passed && printed.contains("t.toml:5:") && printed.contains("0 passed, 1 failed"),
            "{printed}"
        );
    }
}

#[test]
fn a_test_that_could_pass_for_the_wrong_reason_is_an_error() {
    let refused = "expect = 'refused'\n";
    for (pieces, says) in [
        (&[HEAD, GET][..], "expects nothing"),
        (&[HEAD, GET, "expect = {}"], "expects nothing"),
        (&[HEAD, "[[test.step]]\n", GET], "expects nothing"),
        (&[HEAD, refused, "[[test.step]]\n", GET, refused], "of its own"),
        (&["config = 'viewgate.toml'"], "no tests"),
        (&[HEAD, GET, refused], "give visibility in `facts`"),
        (&[HEAD, GET, refused, "facts.visibilty = 'public'"], "did you mean `visibility`?"),
        (&[HEAD, GET, refused, "agent = 'codr'"], "did you mean `coder`?"),
        (&[HEAD, "request = 'GET tracker.example/projects'\n", refused], "no URL"),
        (&[HEAD, GET, refused, "repeat = 0"], "from 1"),
        (&[HEAD, GET, "expect.code = 'unread'"], "can't come to `unread`"),
    ] {
        let (passed, printed) = test(pieces);
        assert!(!passed && printed.contains(says) && printed.contains("t.toml:"), "{says}: {printed}");
    }
    assert!(test(&[HEAD, GET, refused, "lookups_fail = true"]).0);
}

#[test]
fn only_what_is_sent_spends_a_budget_and_each_test_starts_afresh() {
    let step = |request: &str, rest: &str| format!("[[test.step]]\n{request}{rest}\n");
    let steps = [
        step(POST, "repeat = 3\nexpect = 'held'"),
        step(POST, "approve = true\nexpect = 'held'"),
        step(GET, "expect = 'allowed'"),
        step(GET, "expect.code = 'over_budget'"),
    ];
    let (passed, printed) = test(&[HEAD, PRIVATE, &steps.concat(), "[[test]]\n", PRIVATE, &steps.concat()]);
    assert!(passed && printed.contains("2 passed"), "{printed}");
}

#[test]
fn a_named_config_is_tested_in_place_of_the_files_own() {
    let saved = ["\u{feff}", HEAD, PRIVATE, GET, "expect = 'Allowed'\n"].concat().replace('\n', "\r\n");
    let folder = folder(&saved);
    fs::write(folder.path().join("new.toml"), CONFIG.replace("\"private\"", "\"public\"")).unwrap();
    assert!(test_in(folder.path(), &["t.toml"]).0);
    let (passed, printed) = test_in(folder.path(), &["t.toml", "--config", "new.toml", "--json"]);
    let first: serde_json::Value = serde_json::from_str(printed.lines().next().unwrap()).unwrap();
    assert!(
        !passed && first["line"] == 2 && first["failure"]["explanation"]["code"] == "not_granted",
        "{first}"
    );
}
