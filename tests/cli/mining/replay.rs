use serde_json::json;

use super::{Folder, captured};
use crate::support::{json_lines, stderr, stdout};

const CANDIDATE: &str = "
builtin: { tool_loop: false }
validators:
  - { type: ToolOrderValidator, name: asked_first, config: { tool_name: execute_refund, requires: [confirm_with_user] } }
";

#[test]
fn shows_which_verdicts_would_change_by_check() {
    let (folder, runs) =
        (Folder::new(), captured("pydantic-ai", &["happy", "loop", "unconfirmed", "fabricated"]));
    folder.write("candidate.yaml", CANDIDATE);
    let report = json_lines(&folder.succeed("replay -s candidate.yaml -f json -t", &runs)).remove(0);
    assert_eq!(report["verdicts"], json!({"success": {"failed": 1}, "degraded": {"success": 1}}));
    assert_eq!(report["checks"].as_object().unwrap().len(), 2);
    assert_eq!(report["checks"]["tool_loop"]["no_longer_fails"]["changed"], 1);
    let example = &report["checks"]["asked_first"]["newly_fails"]["examples"][0];
    assert_eq!(
        (&example["trace_id"], &example["step"]),
        (&json!("1017d2b025f5d6d6c32ca5b3da9a530a"), &json!(4))
    );

    let gate = folder.jev("replay -s candidate.yaml --fail-on-change -t", &runs);
    assert_eq!(gate.status.code(), Some(1));
    assert!(stdout(&gate).starts_with("2 of 4 verdicts would change.\n"), "{}", stdout(&gate));
    folder.succeed("replay -c candidate.yaml -s candidate.yaml --fail-on-change -t", &runs);
}

#[test]
fn a_change_of_cost_alone_is_put_down_to_its_check() {
    let folder = Folder::new();
    folder.write("candidate.yaml", "builtin: { tool_loop: { deduction: 90 } }");
    let output = folder.succeed("replay -s candidate.yaml -t", &captured("pydantic-ai", &["loop"]));
    assert!(stdout(&output).contains("tool_loop counts differently in 1 run"), "{}", stdout(&output));
}

#[test]
fn a_candidate_that_fits_no_run_cannot_pass_a_gate() {
    let folder = Folder::new();
    folder.write("candidate.yaml", format!("match: {{ agent: another }}{CANDIDATE}"));
    let output = folder.jev("replay -s candidate.yaml -t", &captured("pydantic-ai", &["happy"]));
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("`match` does not fit them: 1"), "{}", stderr(&output));
}
