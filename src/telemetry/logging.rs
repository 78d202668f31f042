//! Structured logs on standard error.

use std::io::IsTerminal;
use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tracing_subscriber::EnvFilter;

use super::config::{LogFormat, LogLevel, TelemetryConfig};

/// Sends structured logs to standard error. Only the first call has an effect.
pub(crate) fn init_logging(config: &TelemetryConfig) {
    let configured = match config.log_level {
        LogLevel::Error => "error",
        LogLevel::Warn => "warn",
        LogLevel::Info => "warn,jev=info",
        LogLevel::Debug => "warn,jev=debug",
    };
    let from_env = std::env::var("JEV_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::new(from_env.as_deref().unwrap_or(configured));
    let json = match config.log_format {
        LogFormat::Auto => !std::io::stderr().is_terminal(),
        LogFormat::Text => false,
        LogFormat::Json => true,
    };
    // A closed standard error must not stop the service, and reporting the failure there would panic.
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let _already_set = if json {
        logs.json().flatten_event(true).with_current_span(false).with_span_list(false).try_init()
    } else {
        logs.with_target(false).with_ansi(console::colors_enabled_stderr()).try_init()
    };
}

/// Keeps a message that input can cause from flooding the log. Its metric still counts every time.
pub(crate) struct Throttle(DefaultDirectRateLimiter);

impl Default for Throttle {
    fn default() -> Self {
        const BURST: NonZeroU32 = NonZeroU32::new(30).unwrap();
        Self(RateLimiter::direct(Quota::per_second(NonZeroU32::MIN).allow_burst(BURST)))
    }
}

impl Throttle {
    pub(crate) fn allows(&self) -> bool {
        self.0.check().is_ok()
    }
}
