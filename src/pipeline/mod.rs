//! The stages of the service. Each is a state machine with no socket, clock or thread.

mod config;
pub(crate) mod conversations;
mod event;
mod fact;
pub(crate) mod judge;
mod machine;
pub(crate) mod sandbox;
mod state;
mod topics;

pub(crate) use config::{AssemblyConfig, MemoryBudget};
pub(crate) use event::{Event, FirstVerdict, VerdictEvent};
pub(crate) use fact::Fact;
pub(crate) use machine::{Machine, Millis, Outbox, Record, Step, Worker, millis};
pub(crate) use state::{Entry, State};
pub(crate) use topics::{Topic, TopicsConfig};
