use super::*;

fn refusal(text: &str) -> String {
    format!("{:#}", Config::from_yaml(text).unwrap_err())
}

#[test]
fn an_empty_file_or_section_means_the_defaults() {
    for text in ["", "# nothing yet\n", "---\n", "judge:\n  # model: m\nsuites:\n", "schema_version: 1"] {
        let config = Config::from_yaml(text).unwrap();
        assert_eq!(config.suites.check(&Default::default(), &[]).suite, "builtin", "{text}");
    }
}

#[test]
fn a_misspelt_key_is_named_with_its_line_and_the_nearest_name() {
    assert_eq!(refusal("\nkafak: {}"), "inline:2: unknown key `kafak`; did you mean `kafka`?");
    assert_eq!(
        refusal("assembly:\n  grace: 1s\n  idle_timout: 5m"),
        "inline:3: assembly: unknown key `idle_timout`; did you mean `idle_timeout`?"
    );
    assert_eq!(
        refusal("validators:\n  - config:\n      read_onyl: true\n    type: SqlValidator"),
        "inline:3: validators[0].config: unknown key `read_onyl`; did you mean `read_only`?"
    );
}

#[test]
fn a_bad_value_is_placed_at_its_line() {
    let message = refusal("kafka: {}\nscoring:\n  circuit_breaker: 300");
    assert!(message.starts_with("inline:3: scoring.circuit_breaker must be"), "{message}");
    let message = refusal("assembly:\n  grace: 5");
    assert!(message.starts_with("inline:2: assembly.grace: expected a duration with its unit"), "{message}");
}

#[test]
fn no_error_repeats_a_value() {
    for text in [
        "judge:\n  api_key: hunter2",
        "judge: hunter2",
        "judge:\n  requests_per_minute: hunter2",
        "judge:\n  provider: hunter2",
        "judge: {api_key:hunter2}",
        "kafka:\n  properties:\n    sasl.password: \"hunter2\n  brokers: [",
        "kafka:\n  properties: sasl.password=hunter2",
        "kafka:\n  properties:\n    sasl.password: *hunter2",
        "kafka:\n  properties:\n    sasl.password: !hunter2",
    ] {
        let outcome = Config::from_yaml(text).map(|_| ());
        assert!(outcome.is_err() || text.contains('!'), "{text}");
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
}

#[test]
fn a_version_keeps_its_spelling_and_a_newer_format_is_refused() {
    let config = Config::from_yaml("# é\nversion: 1.10\ninclude: [builtin]").unwrap();
    assert_eq!(config.suites.check(&Default::default(), &[]).suite_version.as_deref(), Some("1.10"));
    assert!(refusal("schema_version: 2\nnovelty: 1").contains("format 2 is newer than this Jev reads"));
}

#[test]
fn paths_are_relative_to_the_file_and_a_reload_sees_changes() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("jev.yaml", "state_dir: cache\nsuites: [refund.yaml]");
    write("refund.yaml", "include: [builtin]");
    let config = Config::load(Some(&folder.path().join("jev.yaml"))).unwrap();
    assert_eq!(config.settings.state_dir, folder.path().join("cache"));
    assert_eq!(config.files, ["jev.yaml", "refund.yaml"].map(|name| folder.path().join(name)));

    let hash = |config: &Config| config.suites.check(&Default::default(), &[]).suite_hash;
    write("refund.yaml", "# a comment\ninclude:\n  - builtin\n");
    assert_eq!(hash(&config.reload().unwrap()), hash(&config));
    write("refund.yaml", "builtin: {tool_loop: false}");
    assert_ne!(hash(&config.reload().unwrap()), hash(&config));
    write("refund.yaml", "include: [refund.yaml]");
    assert!(config.reload().unwrap_err().to_string().contains("the includes form a cycle"));
}
