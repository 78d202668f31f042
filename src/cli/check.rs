//! `jev check`.

use super::Exit;

/// Validate the configuration and suites, and print the effective settings
#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: Args) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}
