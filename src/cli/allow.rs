//! `viewgate allow`: prints the narrowest grant that a request lacked.

use anyhow::Result;

use super::{Output, open_ledger, require_config};
use crate::{
    config::Home,
    operator::draft::{Drafter, line_of},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// As the refusal, `viewgate log` or a run's summary gives it
    receipt: String,
}

pub(super) async fn run(home: &Home, args: &Args, out: &mut Output) -> Result<()> {
    require_config(home)?;
    let ledger = open_ledger(home)?;
    let line = line_of(&ledger, args.receipt.trim()).await?;
    let draft = Drafter::new(home)?.draft(&ledger, &line).await?;
    Ok(out.either(&draft, || draft.toml.trim_end().to_owned())?)
}
