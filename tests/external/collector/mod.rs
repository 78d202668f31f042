//! Tests of collector.
