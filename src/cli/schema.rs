//! `jev schema`.

use super::Exit;

/// Print the JSON Schema of configuration and suites
#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: Args) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}
