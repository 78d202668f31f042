use serde_json::{Value, json};

use super::{Project, flat};
use crate::support::judge::{Judge, Reply};
use crate::support::{data, json_lines, stderr, stdout};

fn scored(id: &str, score: f64) -> Value {
    json!({"reference_score": score, "run": flat(id, id, "42")})
}

#[test]
fn error_bias_agreement_and_variance_are_reported() {
    let judge = Judge::replying([80.0, 90.0, 70.0, 70.0].map(Reply::Score).into());
    let project = Project::new(judge.settings(json!({"concurrency": 1})));
    project.write("golden.jsonl", &[scored("a", 90.0), scored("b", 50.0)]);
    let output = project.run("calibrate --golden golden.jsonl --format json");
    let report = &json_lines(&output)[0];
    let figures =
        ["mean_absolute_error", "bias", "agreement", "variance"].map(|name| report[name].as_f64().unwrap());
    assert_eq!(figures, [12.5, 7.5, 0.5, 25.0]);
    assert_eq!((output.status.code(), &report["drifted"]), (Some(1), &json!(true)));
    assert_eq!(report["runs"][0]["scores"], json!([80.0, 90.0]));
    assert!(judge.requests().iter().all(|asked| !asked.prompt().contains("reference")));
}

#[test]
fn the_first_golden_format_is_read_however_it_was_saved() {
    let judge = Judge::scoring(85.0);
    let project = Project::new(
        judge.settings(json!({"calibration": {"golden_set": "golden.jsonl", "max_deviation": 10}})),
    );
    let clean = std::fs::read_to_string(data("judge/v1/golden.jsonl")).unwrap();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let array = Value::from_iter(clean.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    for content in [clean.into_bytes(), windows.into_bytes(), utf16, format!("{array:#}").into_bytes()] {
        std::fs::write(project.path("golden.jsonl"), content).unwrap();
        let output = project.run("calibrate --repeats 1");
        let text = stdout(&output);
        assert!(output.status.success(), "{text}{}", stderr(&output));
        // The references are 90, success and failed, so the errors are -5, 0 and +25.
        assert!(
            text.contains("Runs 3,") && text.contains("error  10.0 points") && text.contains("+25.0  chat"),
            "{text}"
        );
    }
}

#[test]
fn trials_of_one_task_all_count() {
    let judge = Judge::scoring(85.0);
    let project = Project::new(judge.settings(json!({})));
    project.write(
        "golden.jsonl",
        &["41", "42"].map(|answer| json!({"reference_score": 85, "run": flat("a", "a", answer)})),
    );
    assert_eq!(json_lines(&project.run("calibrate --golden golden.jsonl --format json"))[0]["scored"], 4);
}

#[test]
fn a_bad_golden_line_is_named_before_any_call() {
    let judge = Judge::scoring(85.0);
    let project = Project::new(judge.settings(json!({})));
    let run = flat("b", "b", "42");
    for (line, problem) in [
        (json!({"run": run}), "no label"),
        (scored("b", 850.0), "from 0 to 100"),
        (json!({"reference_verdict": "fine", "run": run}), "success, degraded or failed"),
        (json!({"golden_version": 2}), "upgrade"),
        (json!([1]), "one JSON object a line"),
    ] {
        project.write("golden.jsonl", &[scored("a", 85.0), line]);
        let output = project.run("calibrate --golden golden.jsonl");
        let said = stderr(&output);
        assert!(
            output.status.code() == Some(2)
                && said.contains("golden.jsonl, line 2")
                && said.contains(problem),
            "{said}"
        );
    }
    assert!(judge.requests().is_empty());
}

#[test]
fn a_judge_that_scores_little_or_nothing_does_not_pass() {
    let judge = Judge::scripted(|asked| {
        if asked.prompt().contains("easy") { Reply::Score(85.0) } else { Reply::error(400, "no") }
    });
    let project = Project::new(judge.settings(json!({})));
    for (runs, status) in [(vec!["easy", "hard"], 1), (vec!["hard"], 2), (vec![], 2)] {
        project.write("golden.jsonl", &runs.iter().map(|id| scored(id, 85.0)).collect::<Vec<_>>());
        assert_eq!(project.run("calibrate --golden golden.jsonl").status.code(), Some(status), "{runs:?}");
    }
    let output = Project::new(json!({})).run("calibrate --golden golden.jsonl");
    assert!(stderr(&output).contains("no judge is configured"));
}
