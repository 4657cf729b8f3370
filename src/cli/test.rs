//! `viewgate test`

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Output;
use crate::{
    config::{Config, Home, Suite},
    operator::testing,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Files of tests, or folders of them. Default: `tests` beside the config
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

/// A config that `is_named` on the command line comes before one that a file names.
pub(super) fn run(home: &Home, is_named: bool, args: Args, out: &mut Output) -> Result<ExitCode> {
    let places = if args.files.is_empty() { vec![home.config.with_file_name("tests")] } else { args.files };
    let (mut policies, mut passed, mut failed, mut broken) = (BTreeMap::new(), 0, 0, 0);
    for file in places.iter().map(|place| files(place)).collect::<Result<Vec<_>>>()?.concat() {
        let loaded = Suite::load(&file, |named| {
            let config = named.filter(|_| !is_named).unwrap_or_else(|| home.config.clone());
            let compile = |config: &PathBuf| {
                let beside = Some(config.with_file_name("rules")).filter(|rules| rules.is_dir());
                Config::policy_alone(config, &beside.unwrap_or_else(|| home.rules())).map(Arc::new)
            };
            policies.entry(config).or_insert_with_key(compile).clone()
        });
        let suite = match loaded {
            Ok(suite) => suite,
            Err(report) => {
                broken += 1;
                out.either(&report, || format!("{report}\n"))?;
                continue;
            }
        };
        for test in &suite.tests {
            let failure = testing::run(&suite, test)?;
            *(if failure.is_some() { &mut failed } else { &mut passed }) += 1;
            if out.json {
                let line = json!({ "file": file.to_string_lossy(), "line": test.line, "name": test.name, "ok": failure.is_none(), "failure": failure });
                out.either(&line, String::new)?;
            } else if let Some(failure) = failure {
                out.text(&format!("{}\n{}\n", failure.problem, failure.explanation.long()))?;
            }
        }
    }
    let ok = failed + broken == 0;
    out.either(&json!({ "ok": ok, "passed": passed, "failed": failed, "files_not_run": broken }), || {
        let unread =
            if broken > 0 { format!(" Files that could not be run: {broken}.") } else { String::new() };
        format!("{passed} passed, {failed} failed.{unread}")
    })?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn files(place: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = || format!("can't read tests from {}", place.display());
    if !fs::metadata(place).with_context(unreadable)?.is_dir() {
        return Ok(vec![place.to_owned()]);
    }
    let entries = fs::read_dir(place).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(unreadable)?;
    files.retain(|path| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
    });
    ensure!(!files.is_empty(), "{} has no .toml file, so nothing would be tested", place.display());
    files.sort();
    Ok(files)
}
