//! `jev debug`.

use super::Exit;

/// Show runs step by step, with findings in place
#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: Args) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}
