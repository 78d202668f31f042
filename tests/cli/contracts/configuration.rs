//! Finding and checking configuration, includes, routing and the schemas.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{data, jev, json_lines, stderr, stdout};

const NO_PAYING: &str = "validators: [{type: ForbiddenToolsValidator, config: {tools: pay}}]";

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

fn check(folder: &TempDir) -> Command {
    let mut command = jev();
    command.current_dir(folder).args(["check", "--format", "json"]);
    command
}

fn suites(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["suites"].take()
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn each_place_is_used_only_when_the_ones_before_it_are_absent() {
    let here = folder(&[
        ("given.yaml", NO_PAYING),
        ("env.yaml", NO_PAYING),
        ("jev.yaml", NO_PAYING),
        ("validators/a.yaml", NO_PAYING),
    ]);
    assert_eq!(
        names(&suites(check(&here).env("JEV_CONFIG", "env.yaml").args(["-c", "given.yaml"]))),
        ["given"]
    );
    assert_eq!(names(&suites(check(&here).env("JEV_CONFIG", "env.yaml"))), ["env"]);
    assert_eq!(names(&suites(&mut check(&here))), ["jev"]);
    std::fs::remove_file(here.path().join("jev.yaml")).unwrap();
    assert!(stderr(&check(&here).output().unwrap()).contains("Using ./validators/*.yaml"));
    assert_eq!(names(&suites(&mut check(&folder(&[])))), ["builtin"]);
    assert_eq!(check(&here).env("JEV_CONFIG", "gone.yaml").output().unwrap().status.code(), Some(2));
}

#[test]
fn no_suite_in_the_validators_folder_goes_unused() {
    let matched = format!("match: {{agent: billing}}\n{NO_PAYING}");
    let here = folder(&[
        ("validators/a.yaml", NO_PAYING),
        ("validators/b.yml", NO_PAYING),
        ("validators/c.yaml", &matched),
    ]);
    let suites = suites(&mut check(&here));
    assert_eq!(names(&suites), ["c", "a+b"]);
    assert_eq!(names(&suites[1]["checks"]), ["ForbiddenToolsValidator_0", "ForbiddenToolsValidator_1"]);
}

#[test]
fn a_file_included_twice_counts_once_and_a_cycle_is_refused() {
    let here = folder(&[
        ("jev.yaml", "include: [parts/a.yaml, parts/b.yaml]"),
        ("parts/a.yaml", "include: [base.yaml]"),
        ("parts/b.yaml", "include: [../parts/base.yaml]"),
        ("parts/base.yaml", NO_PAYING),
    ]);
    assert_eq!(names(&suites(&mut check(&here))[0]["checks"]), ["ForbiddenToolsValidator_0"]);
    std::fs::write(here.path().join("parts/base.yaml"), "\ninclude: [a.yaml]").unwrap();
    let output = check(&here).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(
        stderr(&output).contains("base.yaml:2: include: the includes form a cycle"),
        "{}",
        stderr(&output)
    );
}

#[test]
fn runs_are_routed_to_the_first_suite_that_fits() {
    let config = "suites:
  - {name: new, version: 7, match: {agent: billing, agent_version: 2.*}, include: builtin}
  - {name: any, match: {service: [shop, store]}, include: builtin}";
    let run = |service: &str, version: &str| {
        json!({"trace_id": format!("{service}{version}"), "schema_version": 1, "steps": [], "tool_calls": [],
            "service": service, "agent": "billing", "agent_version": version})
    };
    let runs = format!("{}\n{}\n{}\n", run("shop", "2.1"), run("shop", "1.9"), run("lab", "1.9"));
    let here = folder(&[("jev.yaml", config), ("runs.jsonl", &runs)]);
    let output = jev()
        .current_dir(&here)
        .args(["evaluate", "--format", "json", "--traces", "runs.jsonl"])
        .output()
        .unwrap();
    let verdicts = json_lines(&output);
    assert_eq!(
        verdicts.iter().map(|verdict| &verdict["suite"]).collect::<Vec<_>>(),
        ["new", "any", "builtin"]
    );
    assert_eq!(verdicts[0]["suite_version"], "7");
    assert_ne!(verdicts[0]["suite_hash"], verdicts[1]["suite_hash"]);
}

#[test]
fn check_hides_secrets_and_warns_of_a_suite_that_cannot_apply() {
    let config = "kafka: {properties: {sasl.password: hunter2}}\nsuites: [builtin, a.yaml]";
    let output = jev()
        .current_dir(folder(&[("jev.yaml", config), ("a.yaml", NO_PAYING)]).path())
        .arg("check")
        .output()
        .unwrap();
    assert!(stdout(&output).contains("sasl.password") && !stdout(&output).contains("hunter2"));
    assert!(stderr(&output).contains("the suite a never applies"), "{}", stderr(&output));
}

#[test]
fn scoring_warns_of_a_suite_that_cannot_apply() {
    let files = folder(&[("jev.yaml", "suites: [builtin, a.yaml]"), ("a.yaml", NO_PAYING)]);
    let trace = data("traces/strands/happy.pb");
    let output = jev().current_dir(files.path()).args(["evaluate", "-t"]).arg(trace).output().unwrap();
    assert!(stderr(&output).contains("the suite a never applies"), "{}", stderr(&output));
}

#[test]
fn a_suite_saved_on_windows_is_the_same_suite() {
    let text = std::fs::read_to_string(data("formats/refund-spans.yaml")).unwrap();
    let here = folder(&[("jev.yaml", &text)]);
    let clean = suites(&mut check(&here));
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(here.path().join("jev.yaml"), bytes).unwrap();
        assert_eq!(suites(&mut check(&here)), clean);
    }
}

#[test]
fn the_schemas_accept_the_sample_suites_and_refuse_a_misspelt_setting() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let samples =
        ["expense.yaml", "refund-spans.yaml", "refund-steps.yaml"].map(|name| data("formats").join(name));
    let examples =
        ["refund.yaml", "tau-bench/airline.yaml", "tau-bench/retail.yaml"].map(|name| examples.join(name));
    for subject in ["config", "suite"] {
        let schema: Value =
            serde_json::from_slice(&jev().args(["schema", subject]).output().unwrap().stdout).unwrap();
        let schema = jsonschema::validator_for(&schema).unwrap();
        for path in samples.iter().chain(&examples) {
            let suite: Value = serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
            schema.validate(&suite).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            suites(jev().args(["check", "--format", "json", "--config"]).arg(path));
        }
        assert!(
            !schema.is_valid(&json!({"validators": [{"type": "LatencyValidator", "config": {"max_m": 1}}]}))
        );
        assert!(!schema.is_valid(&json!({"builtin": {"tool_loop": {"repeat": 1}}})));
    }
}
