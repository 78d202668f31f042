//! `jev completions`.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Exit};

/// Print shell completions
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The shell to complete in
    shell: Shell,
}

const EXAMPLES: &str = "\
Examples:
  source <(jev completions bash)                              Add this line to ~/.bashrc
  source <(jev completions zsh)                               Add this line to ~/.zshrc, after compinit
  jev completions fish > ~/.config/fish/completions/jev.fish";

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    // The generator panics when a write fails, as it does on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "jev", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Exit::Fine)
}
