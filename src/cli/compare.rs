//! `jev compare`.

use super::Exit;

/// Compare two versions of an agent on the same tasks
#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_args: Args) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}
