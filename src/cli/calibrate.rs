//! `jev calibrate`.

use super::Exit;

/// Test the judge on a golden set
#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: Args) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}
