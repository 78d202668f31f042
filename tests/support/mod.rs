//! What the test binaries share.

#![allow(dead_code, reason = "each test binary uses a different part")]

pub mod judge;
pub mod service;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// The `jev` binary, with no configuration inherited from the environment.
pub fn jev() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_jev"));
    command.env_remove("JEV_CONFIG").env("NO_COLOR", "1");
    command
}

/// A path under `tests/data`.
pub fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(path)
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

pub fn json_lines(output: &Output) -> Vec<Value> {
    stdout(output).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
