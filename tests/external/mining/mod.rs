//! Tests of mining.
