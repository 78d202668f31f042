//! Reads what the model wrote.

use serde_json::{Map, Value};

pub(super) type Fields = Map<String, Value>;

/// Bounds the work on a reply that is full of stray braces.
const MOST_STARTS: usize = 200;
const LONGEST_REASON: usize = 600;

/// The last JSON object in the text that has `field`. Fences, prose and thinking may surround it.
pub(super) fn object_with(text: &str, field: &str) -> Result<Fields, String> {
    if text.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    let (mut rest, mut found, mut any_object) = (text, None, false);
    for _ in 0..MOST_STARTS {
        let Some(start) = rest.find('{') else { break };
        let mut objects = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Fields>();
        let mut length = 1;
        if let Some(Ok(object)) = objects.next() {
            any_object = true;
            if object.contains_key(field) {
                length = objects.byte_offset();
                found = Some(object);
            }
        }
        rest = &rest[start + length..];
    }
    found.ok_or_else(|| {
        if any_object { format!("it lacks {field}") } else { "it holds no JSON object".to_owned() }
    })
}

/// A number, quoted or not, or the `score` of an object.
pub(super) fn number(value: &Value) -> Option<f64> {
    match value {
        Value::String(text) => text.trim().parse().ok().filter(|number: &f64| number.is_finite()),
        Value::Object(fields) => number(fields.get("score")?),
        other => other.as_f64(),
    }
}

pub(super) fn is_true(value: &Value) -> bool {
    value
        .as_bool()
        .unwrap_or_else(|| value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("true")))
}

/// The model's own words, on one line and of a bounded length.
pub(super) fn sentence(text: &str) -> String {
    let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(LONGEST_REASON) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
