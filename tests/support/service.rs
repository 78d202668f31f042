//! A running `jev run`.
