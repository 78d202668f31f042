//! The ports, the log and the completions, as an operator meets them.

mod export;

use serde_json::{Value, json};

use crate::support::service::Service;
use crate::support::traces::Capture;
use crate::support::{jev, stdout};

#[test]
fn the_metrics_port_and_the_log_hold_no_trace_content() {
    let service = Service::embedded(json!({"telemetry": {"log_level": "debug"}}));
    let runs = Capture::all_of(&["pydantic-ai"]);
    runs.iter().for_each(|run| service.send_spans(run.bytes()));
    service.await_metric("jev_verdicts_total", &[], runs.len() as f64);
    assert!(service.metric("jev_tool_calls_total", &[r#"tool="execute_refund""#, r#"status="error""#]) > 0.0);
    assert_eq!(service.metric("jev_http_requests_total", &[r#"route="traces""#, r#"code="200""#]), 8.0);

    let (metrics, log) = (service.metrics(), service.log());
    assert!(runs.iter().all(|run| !metrics.contains(&run.trace_id)));
    assert!(!metrics.contains("RF-") && !log.contains("RF-"));
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");

    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let status = |path: &str| {
        client.get(format!("http://{}{path}", service.metrics_address())).send().unwrap().status()
    };
    assert_eq!(
        ["/healthz", "/readyz", "/", &format!("/runs/{}", runs[0].trace_id)].map(status),
        [200, 200, 404, 404]
    );
}

#[test]
fn a_port_that_cannot_be_served_names_its_setting() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = taken.local_addr().unwrap().to_string();
    for (config, cause) in [
        (json!({"metrics": {"listen": listen}}), "change metrics.listen"),
        (json!({"http": {"listen": listen}}), "change http.listen"),
        (json!({"http": {"listen": "0.0.0.0:0"}}), "needs a bearer token"),
        (json!({"http": {"token_env": "JEV_TEST_UNSET"}}), "JEV_TEST_UNSET is not set"),
    ] {
        let mut service = Service::start(config, &["--embedded"]);
        assert_eq!(service.wait().code(), Some(2));
        assert!(service.log().contains(cause), "{}", service.log());
    }
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = stdout(&jev().args(["completions", shell]).output().unwrap());
        assert!(script.contains("evaluate") && script.contains("fail-on"), "{shell}");
    }
}
