//! `verify` names the first record that is not as it was written.

use std::fs;

use serde_json::Value;
use viewgate::model::Digest;

use super::{Scene, grant};

/// A stopped proxy's home, and the number of the second of its three reads.
async fn scene() -> (Scene, usize) {
    let mut scene = Scene::new(&[grant("read = ['*']")]).await;
    for path in ["/news", "/payroll", "/news"] {
        scene.read(path).await;
    }
    scene.rig.stop(nix::sys::signal::SIGTERM).await;
    let seq = scene.rig.observations(&scene.agent).await[1]["seq"].as_u64().unwrap();
    (scene, seq as usize)
}

pub fn assert_names(output: &std::process::Output, seq: usize, problem: &str) {
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert!(!output.status.success());
    assert_eq!(report["seq"], seq, "{report}");
    assert!(report["message"].as_str().unwrap().contains(problem), "{report}");
}

#[tokio::test]
async fn a_database_that_was_tampered_with_is_found_out() {
    for (sql, problem) in [
        ("UPDATE records SET line = replace(line, 'payroll', 'weather') WHERE seq = N", "edited"),
        ("DELETE FROM records WHERE seq = N", "removed"),
        (
            "UPDATE records SET seq = 0 WHERE seq = N; UPDATE records SET seq = N WHERE seq = N + 1;
             UPDATE records SET seq = N + 1 WHERE seq = 0",
            "moved",
        ),
        ("UPDATE records SET view = 'sv_other' WHERE seq = N", "filed under another"),
        ("DELETE FROM records WHERE seq >= N", "cut off"),
        ("DELETE FROM records WHERE seq >= N; DELETE FROM state WHERE kind = 'head'", "cut off"),
    ] {
        let (scene, seq) = scene().await;
        assert_eq!(scene.rig.json(&["verify"]).await[0]["ok"], true);
        scene.rig.tamper(&sql.replace(" N", &format!(" {seq}")));
        assert_names(&scene.rig.run(&["verify", "--json"]).await, seq, problem);
    }
}

#[tokio::test]
async fn a_proxy_that_goes_on_after_a_cut_does_not_hide_it() {
    let (mut scene, seq) = scene().await;
    let sql = format!("DELETE FROM records WHERE seq >= {seq}; DELETE FROM state WHERE kind = 'head'");
    scene.rig.tamper(&sql);
    scene.rig.serve().await;
    scene.rig.stop(nix::sys::signal::SIGTERM).await;
    assert_names(&scene.rig.run(&["verify", "--json"]).await, seq, "removed");
}

#[tokio::test]
async fn a_record_that_was_added_behind_the_proxys_back_is_found_out() {
    let (scene, seq) = scene().await;
    let last = scene.rig.json(&["verify"]).await[0]["records"].as_u64().unwrap() as usize;
    let copy =
        format!("INSERT INTO records SELECT {last} + 1, view, version, line FROM records WHERE seq = {seq}");
    scene.rig.tamper(&copy);
    assert_names(&scene.rig.run(&["verify", "--json"]).await, last + 1, "");
}

#[tokio::test]
async fn an_export_is_checked_with_only_the_public_key() {
    let ((scene, seq), (stranger, _)) = (scene().await, scene().await);
    let export = String::from_utf8(scene.rig.run(&["export"]).await.stdout).unwrap();
    // The header is line 0, so each record's number is its line's.
    let lines: Vec<String> = export.lines().map(str::to_owned).collect();
    let elsewhere = tempfile::tempdir().unwrap();
    let check = async |signer: &Scene, change: &dyn Fn(&mut Vec<String>)| {
        let (mut lines, file) = (lines.clone(), elsewhere.path().join("export.jsonl"));
        change(&mut lines);
        fs::write(&file, lines.join("\n")).unwrap();
        let key = fs::read_to_string(signer.rig.path("certs/ledger.pub")).unwrap();
        let mut command =
            scene.rig.command(&["verify", "--json", file.to_str().unwrap(), "--key", key.trim()]);
        command.env("VIEWGATE_HOME", elsewhere.path().join("none")).output().await.unwrap()
    };
    let edit = |lines: &mut Vec<String>| lines[seq] = lines[seq].replace("payroll", "weather");

    assert!(check(&scene, &|_| ()).await.status.success());
    assert!(!check(&stranger, &|_| ()).await.status.success());
    assert_names(&check(&scene, &edit).await, seq, "edited");
    assert_names(&check(&scene, &|lines| drop(lines.remove(seq))).await, seq, "removed");
    assert_names(&check(&scene, &|lines| lines.swap(seq, seq + 1)).await, seq, "moved");
    assert_names(&check(&scene, &|lines| lines.truncate(seq)).await, seq, "cut off");

    // Anyone can work the digests out again, but not the signature.
    let rechained = check(&scene, &|forged| {
        edit(forged);
        for at in seq..forged.len() {
            let [old, new] = [&lines[at], &forged[at]].map(|line| Digest::of(line.as_bytes()).to_string());
            forged[at + 1..].iter_mut().for_each(|later| *later = later.replace(&old, &new));
        }
    })
    .await;
    assert!(!rechained.status.success());
}
