//! Jev scores the runs of AI agents by rules, by an LLM judge and by what the user did next.
//!
//! Load a [`Config`], read runs with [`read_traces`] and score them with an [`Evaluator`], or do it all with
//! [`score_traces`].

pub mod trajectory;
pub mod verdict;

mod blocks;
mod crew;
mod memo;

mod dialect;
mod formats;
mod otlp;

mod feedback;
mod judge;
mod rules;
mod sandbox;
mod score;

mod mining;
mod records;

mod config;
mod evaluator;
mod offline;
mod pipeline;

mod http;
mod kafka;
mod log;
mod service;
mod store;
mod telemetry;

mod cli;
mod report;

pub use cli::main;
pub use config::Config;
pub use evaluator::Evaluator;
pub use offline::{ReadSummary, TraceReader, read_traces, score_traces};
pub use rules::custom;
