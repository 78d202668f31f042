//! `jev demo`.

use super::Exit;

/// Run the pipeline on bundled traces, and show its verdicts
#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: Args) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}
