//! Drafts a suite from runs that are known to be good.

mod draft;
mod habits;
mod proposals;

pub(crate) use draft::Draft;
pub(crate) use habits::Habits;
