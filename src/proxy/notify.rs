//! Tells someone that a request is held.

use std::{path::Path, process::Stdio, sync::Arc};

use serde::Serialize;
use tokio::{io::AsyncWriteExt, process::Command};

use super::{
    Shared,
    errand::{Errand, TIMEOUT},
    live::Live,
};
use crate::{
    config::{Notify, Remote},
    credential::search_path,
    ledger::Summary,
    upstream::BoxError,
};

#[derive(Serialize)]
struct Notice<'a> {
    /// Chat webhooks post this field, so it holds nothing that the agent chose.
    text: String,
    approval: &'a str,
    view: &'a str,
    #[serde(flatten)]
    summary: &'a Summary,
}

/// A failure is logged and changes nothing: the request stays held, and `viewgate approvals` lists it.
pub(super) fn send(shared: &Shared, live: &Arc<Live>, approval: &str, view: &str, summary: &Summary) {
    let Some(notify) = live.config.settings.notify.clone() else { return };
    let Summary { agent, operation, connection, .. } = summary;
    let text = format!(
        "Viewgate holds {operation} on {connection} for the agent {agent}. See `viewgate approvals {approval}`."
    );
    let mut notice = serde_json::to_vec(&Notice { text, approval, view, summary }).unwrap_or_default();
    notice.push(b'\n');
    let (live, dialer, approval) = (live.clone(), shared.dialer.clone(), approval.to_owned());
    let folder = shared.home.config.with_file_name("");
    tokio::spawn(async move {
        let sent = tokio::time::timeout(TIMEOUT, async {
            match &notify {
                Notify::Command(words) => run(words, &folder, &live, &approval, &notice).await,
                Notify::Webhook(target) => {
                    let errand = Errand::new(&dialer, &live.config.settings, &Remote::default())?;
                    errand.post(target, "application/json", notice.clone()).await
                }
            }
        });
        if let Err(error) = sent.await.unwrap_or_else(|late| Err(late.into())) {
            tracing::warn!("`notify` failed for {approval}: {error}");
        }
    });
}

/// The notice goes to standard input, so nothing that the agent wrote is ever part of a command line.
async fn run(
    words: &[String],
    folder: &Path,
    live: &Live,
    approval: &str,
    notice: &[u8],
) -> Result<(), BoxError> {
    let (program, arguments) = words.split_first().ok_or("the command is empty")?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        // Not the working folder, in which the agent writes.
        .current_dir(folder)
        .env("PATH", search_path())
        .env("VIEWGATE_APPROVAL", approval)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .kill_on_drop(true);
    for name in live.config.secret_variables() {
        command.env_remove(name);
    }
    let mut child = command.spawn().map_err(|error| format!("can't run {program}: {error}"))?;
    if let Some(mut input) = child.stdin.take() {
        // A command that has no use for the notice may exit without reading it.
        let _ = input.write_all(notice).await;
    }
    let status = child.wait().await?;
    status.success().then_some(()).ok_or_else(|| format!("{program} ended with {status}").into())
}
