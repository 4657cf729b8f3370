//! `viewgate learn`: prints the least grants under which past requests would pass.

use anyhow::Result;

use super::{Output, open_ledger, replay::Past, require_config};
use crate::{
    config::Home,
    operator::{
        draft::Drafter,
        learn::{Only, Options, learn},
    },
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    past: Past,
    /// Only what the config lets through now, to narrow it; or only what it refuses, to add to it
    #[arg(long, value_parser = ["allowed", "refused"], ignore_case = true)]
    only: Option<String>,
    /// Print the whole config, with the draft in place of those agents' grants
    #[arg(long)]
    whole: bool,
}

pub(super) async fn run(home: &Home, args: Args, out: &mut Output) -> Result<()> {
    require_config(home)?;
    let only = args
        .only
        .map(|word| if word.eq_ignore_ascii_case("allowed") { Only::Allowed } else { Only::Refused });
    let options = Options { selection: args.past.into(), only, whole: args.whole };
    let learned = learn(&mut Drafter::new(home)?, &open_ledger(home)?, options).await?;
    Ok(out.either(&learned, || learned.toml.trim_end().to_owned())?)
}
