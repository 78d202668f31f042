use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Folder, call, captured, transcript};
use crate::support::{data, json_lines, stderr, stdout};

/// Each run's failed checks, apart from warnings.
fn findings(folder: &Folder, runs: &[PathBuf]) -> Vec<Vec<String>> {
    let verdicts = json_lines(&folder.succeed("evaluate -c draft.yaml -f json --fail-on never -t", runs));
    let failed = |verdict: &Value| {
        let checks = verdict["checks"].as_array().unwrap().iter();
        let costly = checks.filter(|check| check["status"] == "FAIL" && check["severity"] != "warn");
        costly.map(|check| check["name"].as_str().unwrap().to_owned()).collect()
    };
    verdicts.iter().map(failed).collect()
}

fn draft(folder: &Folder, runs: &[PathBuf]) -> String {
    let draft = stdout(&folder.succeed("suggest -t", runs));
    folder.write("draft.yaml", &draft);
    let checked = stdout(&folder.succeed("evaluate -c draft.yaml -f json -t", runs));
    assert!(!checked.contains(r#""status":"FAIL""#), "{checked}");
    draft
}

#[test]
fn two_good_runs_of_any_framework_are_enough_to_catch_the_bad_ones() {
    let folder = Folder::new();
    for entry in
        std::fs::read_dir(data("traces")).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir())
    {
        let set_up = entry.file_name().into_string().unwrap();
        if set_up == "google-adk-no-content" || !entry.path().join("healed.pb").exists() {
            continue;
        }
        draft(&folder, &captured(&set_up, &["happy", "healed"]));
        let found = findings(&folder, &captured(&set_up, &["unconfirmed", "fabricated", "no_tools"]));
        assert!(found[0].contains(&"execute_refund_order".into()), "{set_up}: {found:?}");
        assert!(
            found[1].contains(&"execute_refund_succeeds".into()) && found[2].is_empty(),
            "{set_up}: {found:?}"
        );
    }
}

fn booking(number: u32, seat_booked: &str, seats: Value) -> Value {
    let turns = [
        call("search", json!({}), &seats.to_string()),
        call("book", json!({"legs": [{"seat": seat_booked}]}), "booked"),
    ];
    transcript(&format!("run{number}"), "Book a seat", &turns, "Your seat is booked.")
}

fn good_bookings() -> impl Iterator<Item = Value> {
    (0..6).map(|n| {
        booking(n, &format!("S{n}0"), json!({"free": [format!("S{n}0")], format!("extra{}", n % 2): 1}))
    })
}

#[test]
fn learns_result_keys_and_where_arguments_come_from() {
    let folder = Folder::new();
    folder.write_runs("good.jsonl", good_bookings());
    let draft = draft(&folder, &["good.jsonl".into()]);
    assert!(
        draft.contains(
            "# book always took legs[*].seat from an earlier result of search. Support: 6 runs, 6 values."
        ),
        "{draft}"
    );
    folder.write_runs(
        "bad.jsonl",
        [booking(7, "S99", json!({"free": ["S70"]})), booking(8, "S80", json!({"open": ["S80"]}))],
    );
    assert_eq!(findings(&folder, &["bad.jsonl".into()]), [["book_legs_seat_source"], ["search_result"]]);
}

#[test]
fn proposes_nothing_that_too_few_runs_back() {
    let folder = Folder::new();
    let rare =
        transcript("rare", "Cancel", &[call("cancel", json!({}), r#"{"done": true}"#)], "It is cancelled.");
    folder.write_runs("good.jsonl", good_bookings().chain([rare]));
    assert!(!draft(&folder, &["good.jsonl".into()]).contains("tool_name: cancel"));
    assert!(
        stdout(&folder.succeed("suggest --min-support 1 -t good.jsonl", &[])).contains("tool_name: cancel")
    );

    let one = captured("strands", &["happy"]);
    assert!(draft(&folder, &one).contains("validators: []"));
    assert!(stderr(&folder.succeed("suggest -t", &one)).contains("no rule is backed by 2 runs"));
}

#[test]
fn a_builtin_check_that_good_runs_fail_is_switched_off_with_the_reason() {
    let draft = draft(&Folder::new(), &captured("strands", &["happy", "loop"]));
    assert!(draft.contains("  tool_loop: false  # It fails 1 of the good runs."), "{draft}");
}

#[test]
fn odd_tool_names_stay_text() {
    let tools = ["no", "1e3", "a: b", "a.b", "a_b", "查询", "fabricated", "x\nvalidators: []", "*"];
    let turns = tools.map(|tool| call(tool, json!({"null": "ID-7"}), r#"{"true": "ID-7"}"#));
    let folder = Folder::new();
    folder.write_runs(
        "good.jsonl",
        ["a", "b"].map(|id| transcript(id, "Use ID-7", &turns, "All of it is done.")),
    );
    let draft = draft(&folder, &["good.jsonl".into()]);
    assert!(draft.contains(r#"tool_name: "a: b""#) && !draft.contains("validators: []"), "{draft}");
}
