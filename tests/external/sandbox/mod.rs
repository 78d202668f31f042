//! Generated code under real bubblewrap. It is only ever pointed at files and listeners that the test made.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::kafka::Topics;
use crate::support::service::Service;
use crate::support::traces::{attribute, lone_span, spans_record, trace_id};
use crate::support::{jev, json_lines, stderr};

fn suite(limits: Value) -> Value {
    let mut config =
        json!({"tool_name": "python", "field_path": "code", "command": ["python3"], "timeout": "60s"});
    config.as_object_mut().unwrap().extend(limits.as_object().unwrap().clone());
    json!({"validators": [{"type": "SandboxValidator", "name": "runs", "config": config}]})
}

/// The sandbox check of a run that wrote `code`.
fn check_with(sandbox: Value, limits: Value, code: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let write =
        |name: &str, content: Value| std::fs::write(folder.path().join(name), content.to_string()).unwrap();
    write("suite.yaml", suite(limits));
    write("jev.yaml", json!({"suites": ["suite.yaml"], "sandbox": sandbox}));
    let request = json!({"function": {"name": "python", "arguments": json!({"code": code}).to_string()}});
    write(
        "run.json",
        json!({"id": "a", "messages": [{"role": "assistant", "tool_calls": [request]}, {"role": "tool", "content": "ok"}]}),
    );
    let mut command = jev();
    command.current_dir(folder.path()).env("JEV_TEST_SETTING", "private");
    let output = command.args(["evaluate", "--format", "json", "--traces", "run.json"]).output().unwrap();
    let verdict = json_lines(&output).pop().unwrap_or_else(|| panic!("{}", stderr(&output)));
    verdict["checks"][0].clone()
}

fn check(code: &str) -> Value {
    check_with(json!({}), json!({}), code)
}

#[track_caller]
fn assert_ends(check: &Value, status: &str, words: &str) {
    assert!(check["status"] == status && check.to_string().contains(words), "{check}");
}

/// Anyone may read and write it, so that only the sandbox stands in the way.
fn open_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let open = |path: &Path| std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap();
    std::fs::write(folder.path().join("note"), "hello").unwrap();
    open(folder.path());
    open(&folder.path().join("note"));
    folder
}

#[test]
fn the_exit_code_decides() {
    assert_ends(&check("open('scratch', 'w').write('x'); print('fine')"), "PASS", "");
    assert_ends(&check("raise ValueError('off by one')"), "FAIL", "off by one");
    assert_ends(&check_with(json!({}), json!({"expected_exit_code": 3}), "exit(3)"), "PASS", "");
}

#[test]
fn a_missing_interpreter_is_not_the_agents_failure() {
    assert_ends(
        &check_with(json!({}), json!({"command": ["no-such-python"]}), "pass"),
        "ERROR",
        "not installed",
    );
    assert_ends(&check("exit(127)"), "FAIL", "127");
}

#[test]
fn code_sees_only_the_folders_it_is_given_and_cannot_change_them() {
    let folder = open_folder();
    let note = folder.path().join("note");
    let (read, write) =
        (format!("assert open({note:?}).read() == 'hello'"), format!("open({note:?}, 'w').write('x')"));
    assert_ends(&check(&read), "FAIL", "No such file");
    let shared = json!({"read_only": [folder.path()]});
    assert_ends(&check_with(shared.clone(), json!({}), &read), "PASS", "");
    assert_ends(&check_with(shared, json!({}), &write), "FAIL", "Read-only");
    assert_eq!(std::fs::read_to_string(note).unwrap(), "hello");
}

#[test]
fn code_has_no_network_and_none_of_jevs_environment() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    assert_ends(
        &check(&format!("import socket; socket.create_connection(('127.0.0.1', {port}))")),
        "FAIL",
        "refused",
    );
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_ends(&check("import os; os.environ['JEV_TEST_SETTING']"), "FAIL", "KeyError");
}

#[test]
fn time_is_limited() {
    let check = check_with(json!({}), json!({"timeout": "300ms"}), "import time; time.sleep(3600)");
    assert_ends(&check, "FAIL", "ran for over 300ms");
}

#[test]
fn memory_disk_and_processes_are_limited() {
    let allocate = "bytearray(200 << 20)";
    assert_ends(&check_with(json!({}), json!({"memory": "128MiB"}), allocate), "FAIL", "MemoryError");
    assert_ends(&check_with(json!({}), json!({"memory": "512MiB"}), allocate), "PASS", "");
    let fill = "for name in 'abc': open(name, 'wb').write(bytes(900_000))";
    assert_ends(&check_with(json!({"scratch": "1MiB"}), json!({}), fill), "FAIL", "No space left");
    let children = "import subprocess\nfor _ in range(12): subprocess.Popen(['sleep', '3600'])";
    assert_ends(&check_with(json!({"processes": 8}), json!({}), children), "FAIL", "temporarily unavailable");
    // The check returns, so the children ended with their parent.
    assert_ends(&check(children), "PASS", "");
}

#[test]
fn a_flood_of_output_is_cut() {
    let check =
        check("import sys; print('x' * 20_000_000); print('y ' * 10_000_000, file=sys.stderr); exit(1)");
    assert!(check["status"] == "FAIL" && check.to_string().len() < 5000);
}

fn run_that_wrote(number: u64, code: &str) -> Vec<u8> {
    let root = lone_span(number, vec![attribute("jev.span.kind", "run")]);
    let attributes = [
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.name", "python"),
        ("gen_ai.tool.call.arguments", &json!({"code": code}).to_string()),
        ("gen_ai.tool.call.result", "ok"),
    ];
    let mut call = lone_span(number, attributes.map(|(key, text)| attribute(key, text)).into());
    (call.span_id, call.parent_span_id) = (vec![8; 8], root.span_id.clone());
    spans_record(vec![root, call])
}

#[test]
fn in_the_service_slow_code_stalls_nothing_and_survives_a_restart() {
    let (topics, folder) = (Topics::new("sandbox"), open_folder());
    let (suite_path, go) = (folder.path().join("suite.yaml"), folder.path().join("go"));
    std::fs::write(&suite_path, suite(json!({"timeout": "10m"})).to_string()).unwrap();
    let mut config = topics.config();
    (config["suites"], config["sandbox"]) = (json!([suite_path]), json!({"read_only": [folder.path()]}));
    let mut service = Service::start(config, &[]).ready();
    let mut verdicts = topics.follow("verdicts");
    let mut await_check = |number, status: &str| {
        verdicts.latest_when(&trace_id(number), |verdict| verdict["checks"][0]["status"] == status)
    };

    let waiting = format!("import os, time\nwhile not os.path.exists({go:?}): time.sleep(0.1)\nexit(1)");
    topics.send([run_that_wrote(1, &waiting)]);
    await_check(1, "SKIPPED");
    topics.send([run_that_wrote(2, "pass")]);
    assert_eq!(await_check(2, "PASS")["verdict"], "success");

    service.restart();
    std::fs::write(go, "").unwrap();
    assert_eq!(await_check(1, "FAIL")["verdict"], "failed");
    assert_eq!(topics.follow("failures").latest(&trace_id(1))["cause"]["check"], "runs");
}
