//! The `jev` binary, run as a user would run it. Needs nothing but the checkout.

mod contracts;
mod dialects;
mod files;
mod judge;
mod mining;
mod operations;
mod service;
#[path = "../support/mod.rs"]
mod support;
