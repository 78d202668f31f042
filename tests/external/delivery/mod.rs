//! The service on a real broker.

mod faults;
mod limits;
mod main_job;
mod security;
mod topics;
