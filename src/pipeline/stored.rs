//! The stages' stored formats, generated from `proto/jev/internal`.

use anyhow::ensure;

include!(concat!(env!("OUT_DIR"), "/jev.internal.v1.rs"));

/// The version of every format here.
pub(crate) const VERSION: u32 = 1;

/// Refuses a record of a later release. Skipping it would lose it; stopping leaves it for that release.
pub(crate) fn check_version(what: &str, version: u32) -> anyhow::Result<()> {
    ensure!(
        version <= VERSION,
        "{what} has format version {version}, but this release reads up to {VERSION}: upgrade this replica"
    );
    Ok(())
}
