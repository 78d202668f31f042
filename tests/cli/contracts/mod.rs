//! Suites, configuration and the guard.

mod configuration;
mod expected;
mod guard;
