use serde_json::{Value, json};

use super::{Project, flat};
use crate::support::judge::{Judge, Reply};
use crate::support::{json_lines, stderr, stdout};

const REVIEW: &str = "review --traces runs.jsonl --golden golden.jsonl";

fn labels(project: &Project) -> Vec<Value> {
    let text = std::fs::read_to_string(project.path("golden.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn disagreements_come_first_and_labels_feed_calibration() {
    let judge =
        Judge::scripted(|asked| Reply::Score(if asked.prompt().contains("dubious") { 40.0 } else { 95.0 }));
    let project = Project::new(judge.settings(json!({})));
    let mut runs: Vec<_> = (0..6).map(|number| flat(&format!("plain-{number}"), "Add it up", "42")).collect();
    runs.extend([flat("doubted", "Add it up", "dubious"), flat("rejected", "Mail ada@example.com", "42")]);
    runs[7]["implicit_negative_feedback"] = true.into();
    project.write("runs.jsonl", &runs);

    let output = project.run_typing(REVIEW, "what?\n150\nf wrong address\n45\nn\nq\n");
    assert!(output.status.success(), "{}", stderr(&output));
    assert!(
        stdout(&output).contains("Run 1 of 8. The layers disagree: rules 100, judge 95, user 20"),
        "{}",
        stdout(&output)
    );
    let [first, second] = &labels(&project)[..] else { panic!() };
    assert_eq!(
        (&first["run"]["trace_id"], &first["reference_verdict"]),
        (&json!("rejected"), &json!("failed"))
    );
    assert_eq!((&second["run"]["trace_id"], &second["reference_score"]), (&json!("doubted"), &json!(45.0)));
    assert!(first["note"] == "wrong address" && !first.to_string().contains("ada@example.com"));

    let report = &json_lines(&project.run("calibrate --golden golden.jsonl --format json"))[0];
    assert_eq!(
        (&report["runs"][0]["mean_error"], &report["runs"][1]["mean_error"]),
        (&json!(35.0), &json!(-5.0))
    );
}

#[test]
fn a_second_review_goes_on_where_the_first_stopped() {
    let project = Project::new(json!({}));
    project.write("runs.jsonl", &["a", "b", "c"].map(|id| flat(id, "Add it up", "42")));
    // An editor may leave the last line open.
    std::fs::write(
        project.path("golden.jsonl"),
        json!({"reference_score": 1, "run": flat("a", "Add it up", "42")}).to_string(),
    )
    .unwrap();
    project.run_typing(REVIEW, "s\n");
    assert!(stdout(&project.run_typing(REVIEW, "d\n")).contains("Run 1 of 1"));
    assert!(stderr(&project.run(REVIEW)).contains("Nothing to review"));
    assert_eq!(labels(&project).len(), 3);
}
