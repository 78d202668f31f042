//! JSON Schemas, compiled once. A `$ref` never leads outside its own schema.

use std::borrow::Cow;
use std::cell::RefCell;
use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;

use lru::LruCache;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::json::Meaning;
use super::quote;

/// A few `$ref`s can stand for billions of nodes, so size is counted with each of them expanded.
const MOST_NODES: usize = 50_000;
const DEEPEST: usize = 200;
const CACHED_SCHEMAS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// The JSON text of the schemas that one thread keeps.
const CACHED_BYTES: usize = 512 * 1024;

#[derive(Debug, Clone)]
pub(super) struct CompiledSchema(Arc<jsonschema::Validator>);

/// The first way in which a value breaks a schema.
pub(super) struct Breach {
    pub(super) reason: String,
    pub(super) actual: String,
}

impl CompiledSchema {
    fn new(schema: &Value) -> Result<Self, String> {
        if !is_small(schema, schema, &mut Vec::new(), &mut 0, 0) {
            return Err(format!("the schema has over {MOST_NODES} parts once its references are expanded"));
        }
        match jsonschema::options().offline().build(schema) {
            Ok(validator) => Ok(Self(Arc::new(validator))),
            Err(error) => Err(format!("not a usable JSON Schema: {}", quote::text(&error.to_string()))),
        }
    }

    /// A schema from a trace, which is compiled when a thread first meets it.
    pub(super) fn cached(schema: &Value) -> Rc<Result<Self, String>> {
        thread_local!(static CACHE: RefCell<Cache> = RefCell::new(Cache::new()));
        CACHE.with_borrow_mut(|cache| cache.compile(schema))
    }

    pub(super) fn breach(&self, value: &Value) -> Option<Breach> {
        if self.0.is_valid(value) {
            return None;
        }
        let error = self.0.validate(value).err()?;
        let place = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
        let subject = if place.is_empty() { "the value".to_owned() } else { quote::text(&place) };
        let reason = error.masked_with(subject.as_str()).to_string();
        let reason = if place.is_empty() || reason.contains(&subject) {
            reason
        } else {
            format!("{reason} in {subject}")
        };
        // With its key, so that redaction by key still knows the value.
        let actual = match place.rsplit('.').next().filter(|key| !key.is_empty()) {
            Some(key) => quote::value(&serde_json::json!({ key: error.instance() })),
            None => quote::value(value),
        };
        Some(Breach { reason: quote::text(&reason), actual })
    }
}

fn is_small<'a>(
    root: &'a Value,
    part: &'a Value,
    open: &mut Vec<&'a str>,
    nodes: &mut usize,
    depth: usize,
) -> bool {
    *nodes += 1;
    if *nodes > MOST_NODES || depth > DEEPEST {
        return false;
    }
    let reference = part.get("$ref").and_then(Value::as_str).and_then(|target| target.strip_prefix('#'));
    if let Some(pointer) = reference.filter(|pointer| !open.contains(pointer))
        && let Some(target) = root.pointer(pointer)
    {
        open.push(pointer);
        let small = is_small(root, target, open, nodes, depth + 1);
        open.pop();
        if !small {
            return false;
        }
    }
    match part {
        Value::Array(items) => items.iter().all(|item| is_small(root, item, open, nodes, depth + 1)),
        Value::Object(fields) => fields.values().all(|value| is_small(root, value, open, nodes, depth + 1)),
        _ => true,
    }
}

struct Cache {
    entries: LruCache<u64, Cached>,
    bytes: usize,
}

struct Cached {
    schema: Value,
    bytes: usize,
    compiled: Rc<Result<CompiledSchema, String>>,
}

impl Cache {
    fn new() -> Self {
        Self { entries: LruCache::new(CACHED_SCHEMAS), bytes: 0 }
    }

    fn compile(&mut self, schema: &Value) -> Rc<Result<CompiledSchema, String>> {
        let key = foldhash::quality::FixedState::default().hash_one(Meaning(schema));
        if let Some(cached) = self.entries.get(&key).filter(|cached| cached.schema == *schema) {
            return Rc::clone(&cached.compiled);
        }
        let compiled = Rc::new(CompiledSchema::new(schema));
        let bytes = schema.to_string().len();
        let evicted =
            self.entries.push(key, Cached { schema: schema.clone(), bytes, compiled: Rc::clone(&compiled) });
        self.bytes = self.bytes + bytes - evicted.map_or(0, |(_, cached)| cached.bytes);
        while self.bytes > CACHED_BYTES && self.entries.len() > 1 {
            self.bytes -= self.entries.pop_lru().map_or(0, |(_, cached)| cached.bytes);
        }
        compiled
    }
}

impl<'de> Deserialize<'de> for CompiledSchema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for CompiledSchema {
    fn schema_name() -> Cow<'static, str> {
        "JsonSchema".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["object", "boolean"]})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn references_stay_inside_the_schema() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("other.json");
        std::fs::write(&file, "{}").unwrap();
        assert!(CompiledSchema::new(&json!({"$ref": format!("file://{}", file.display())})).is_err());
        let tree = json!({"type": "object", "properties": {"child": {"$ref": "#"}}});
        let breach = CompiledSchema::new(&tree).unwrap().breach(&json!({"child": {"child": 1}})).unwrap();
        assert_eq!(breach.reason, r#"child.child is not of type "object""#);
    }

    #[test]
    fn a_schema_that_doubles_at_each_reference_is_refused() {
        let level = |next: usize| json!({"allOf": vec![json!({"$ref": format!("#/$defs/{next}")}); 2]});
        let mut levels: Vec<Value> = (1..=40).map(level).collect();
        levels.push(json!({}));
        let levels: serde_json::Map<_, _> = (0..).map(|index| index.to_string()).zip(levels).collect();
        let refusal = CompiledSchema::new(&json!({"$ref": "#/$defs/0", "$defs": levels})).unwrap_err();
        assert!(refusal.contains("references are expanded"), "{refusal}");
    }

    #[test]
    fn the_cache_stays_within_its_size() {
        let mut cache = Cache::new();
        for index in 0..100 {
            assert!(cache.compile(&json!({"description": "x".repeat(20_000), "minimum": index})).is_ok());
        }
        assert!(cache.bytes <= CACHED_BYTES && cache.entries.len() < 30);
    }
}
