//! The whole `jev` command line, with one more validator. Try it:
//!
//!     cargo run --example custom_validator -- evaluate -c examples/custom_validator.yaml --traces tests/data/traces/strands

use jev::custom::{Finding, Validator};
use jev::trajectory::Trajectory;

/// The fields are the `config` in the suite.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct RefundLimit {
    max: f64,
}

impl Validator for RefundLimit {
    fn check(&self, run: &Trajectory) -> Finding {
        for call in run.tool_calls.iter().filter(|call| call.name == "execute_refund") {
            let Some(amount) = call.arguments.as_ref().and_then(|arguments| arguments["amount"].as_f64())
            else {
                return Finding::skip("the trace does not hold the amount");
            };
            if amount > self.max {
                return Finding::fail(format!("a refund of {amount} is over the limit of {}", self.max))
                    .at_call(call);
            }
        }
        Finding::pass()
    }
}

fn main() -> std::process::ExitCode {
    jev::custom::register::<RefundLimit>("RefundLimit");
    jev::main()
}
