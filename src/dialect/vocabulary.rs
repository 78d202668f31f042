//! All conventions merged into one table, so that each attribute costs one look-up.

use std::borrow::Cow;

use foldhash::HashMap;

use super::DialectsConfig;
use super::content::json_field;
use super::conventions::{BUILT_IN, Convention, Field, JEV, Kind};
use crate::otlp::{Attribute, Node, Value};

/// What an attribute is good for. Of two uses for the same thing, the lower rank wins.
#[derive(Debug)]
enum Use {
    /// JSON has no other way to write a `value` that `is_plain`.
    Kind {
        rank: u32,
        value: Option<String>,
        is_plain: bool,
        kind: Kind,
    },
    Field {
        rank: u32,
        field: Field,
        path: Vec<String>,
    },
}

#[derive(Debug, Default)]
pub(super) struct Vocabulary {
    keys: HashMap<Box<[u8]>, Vec<Use>>,
    /// The beginnings of flattened lists' keys.
    lists: Vec<(String, Field)>,
    names: Vec<(u32, String, Kind)>,
    ranks: u32,
    /// Ranks up to this one are the user's word, which nothing second-guesses.
    explicit: u32,
}

impl Vocabulary {
    pub(super) fn new(config: &DialectsConfig) -> Self {
        let mut vocabulary = Self::default();
        vocabulary.learn(&JEV);
        for rule in &config.spans {
            if let Some(key) = &rule.attribute {
                vocabulary.learn_kind(key, rule.equals.as_deref(), rule.kind);
            } else if let Some(name) = &rule.name {
                vocabulary.ranks += 1;
                vocabulary.names.push((vocabulary.ranks, name.clone(), rule.kind));
            }
        }
        for (field, places) in &config.attributes {
            places.as_slice().iter().for_each(|place| vocabulary.learn_field(*field, place));
        }
        vocabulary.explicit = vocabulary.ranks;
        BUILT_IN.iter().for_each(|convention| vocabulary.learn(convention));
        vocabulary
    }

    fn learn(&mut self, convention: &Convention) {
        for (key, values) in convention.kinds {
            for (value, kind) in *values {
                self.learn_kind(key, Some(*value).filter(|value| *value != "*"), *kind);
            }
        }
        for (field, places) in convention.fields {
            places.iter().for_each(|place| self.learn_field(*field, place));
        }
    }

    fn learn_kind(&mut self, key: &str, value: Option<&str>, kind: Kind) {
        self.ranks += 1;
        let is_plain = value.is_some_and(|value| value.is_ascii() && !value.contains('/'));
        let usage = Use::Kind { rank: self.ranks, value: value.map(str::to_owned), is_plain, kind };
        self.keys.entry(key.as_bytes().into()).or_default().push(usage);
    }

    fn learn_field(&mut self, field: Field, place: &str) {
        if let Some(prefix) = place.strip_suffix('*') {
            return self.lists.push((prefix.to_owned(), field));
        }
        self.ranks += 1;
        let mut parts = place.split('>').map(str::trim);
        let key = parts.next().unwrap_or_default();
        let usage = Use::Field { rank: self.ranks, field, path: parts.map(str::to_owned).collect() };
        self.keys.entry(key.as_bytes().into()).or_default().push(usage);
    }

    /// Sorts a span's attributes by what they mean.
    pub(super) fn read<'s>(&'s self, attributes: impl IntoIterator<Item = &'s Attribute<'s>>) -> Reading<'s> {
        let mut reading = Reading {
            kind: None,
            explicit: self.explicit,
            present: 0,
            found: Vec::with_capacity(16),
            flattened: Vec::new(),
        };
        for attribute in attributes {
            match self.keys.get(&*attribute.key) {
                Some(uses) => uses.iter().for_each(|usage| reading.note(usage, attribute)),
                None => reading.flattened.extend(self.list_entry(attribute)),
            }
        }
        reading.flattened.sort_by_key(|entry| (entry.field, entry.list, entry.index));
        reading
    }

    fn list_entry<'s>(&self, attribute: &'s Attribute<'s>) -> Option<Flattened<'s>> {
        let key = &*attribute.key;
        self.lists.iter().enumerate().find_map(|(list, (prefix, field))| {
            // Checking for the index first spares most keys the comparison.
            key.get(prefix.len()).filter(|first| first.is_ascii_digit())?;
            let rest = key.strip_prefix(prefix.as_bytes())?;
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let index = rest[..digits]
                .iter()
                .try_fold(0u32, |sum, digit| sum.checked_mul(10)?.checked_add(u32::from(digit - b'0')))?;
            Some(Flattened {
                field: *field,
                list,
                index,
                path: rest.get(digits + 1..).unwrap_or_default(),
                attribute,
            })
        })
    }

    /// Applies the configured rules on span names, and returns what their `*` stood for.
    pub(super) fn read_name<'n>(&self, name: &'n str, reading: &mut Reading<'_>) -> Option<&'n str> {
        let (rank, kind, starred) = self.names.iter().find_map(|(rank, pattern, kind)| {
            let starred = match pattern.split_once('*') {
                Some((before, after)) => Some(name.strip_prefix(before)?.strip_suffix(after)?),
                None if pattern == name => None,
                None => return None,
            };
            Some((*rank, *kind, starred))
        })?;
        reading.offer_kind(rank, kind);
        starred
    }
}

/// One attribute of a flattened list, such as `llm.input_messages.2.message.role`.
pub(super) struct Flattened<'s> {
    field: Field,
    list: usize,
    index: u32,
    /// What follows the index.
    pub(super) path: &'s [u8],
    pub(super) attribute: &'s Attribute<'s>,
}

struct Found<'s> {
    field: Field,
    rank: u32,
    path: &'s [String],
    attribute: &'s Attribute<'s>,
}

/// What one span's attributes say.
pub(super) struct Reading<'s> {
    kind: Option<(u32, Kind)>,
    explicit: u32,
    /// One bit for each field in `found`.
    present: u64,
    found: Vec<Found<'s>>,
    flattened: Vec<Flattened<'s>>,
}

const _: () = assert!(Field::COUNT <= u64::BITS as usize);

impl<'s> Reading<'s> {
    fn note(&mut self, usage: &'s Use, attribute: &'s Attribute<'s>) {
        match usage {
            Use::Kind { rank, .. } if self.kind.is_some_and(|(best, _)| best < *rank) => {}
            Use::Kind { rank, value: None, kind, .. } => self.offer_kind(*rank, *kind),
            Use::Kind { rank, value: Some(expected), is_plain, kind } => {
                let equal = match attribute.value.raw() {
                    Some(raw) if !matches!(raw.first(), Some(b'"' | b'\\')) && *is_plain => {
                        raw.eq_ignore_ascii_case(expected.as_bytes())
                    }
                    _ => attribute.value.text().trim_matches('"').eq_ignore_ascii_case(expected),
                };
                if equal {
                    self.offer_kind(*rank, *kind);
                }
            }
            Use::Field { .. } if attribute.value.is_empty() => {}
            Use::Field { rank, field, path } => {
                self.present |= 1 << *field as u32;
                self.found.push(Found { field: *field, rank: *rank, path, attribute });
            }
        }
    }

    fn offer_kind(&mut self, rank: u32, kind: Kind) {
        if self.kind.is_none_or(|(best, _)| rank < best) {
            self.kind = Some((rank, kind));
        }
    }

    pub(super) fn kind(&self) -> Option<Kind> {
        let (rank, kind) = self.kind?;
        Some(match kind {
            _ if rank <= self.explicit => kind,
            Kind::Run if self.has(Field::GraphNode) => Kind::Step,
            Kind::Step if self.has(Field::Graph) && !self.has(Field::GraphNode) => Kind::Run,
            _ => kind,
        })
    }

    pub(super) fn has(&self, field: Field) -> bool {
        self.text(field).is_some()
    }

    /// The field's value from the best attribute that holds it: a string as it is, anything else as JSON.
    #[inline]
    pub(super) fn text(&self, field: Field) -> Option<Cow<'s, str>> {
        if self.present & (1 << field as u32) == 0 { None } else { self.best_text(field) }
    }

    fn next_best(&self, field: Field, tried: u32) -> Option<&Found<'s>> {
        let untried = self.found.iter().filter(|found| found.field == field && found.rank > tried);
        untried.min_by_key(|found| found.rank)
    }

    fn best_text(&self, field: Field) -> Option<Cow<'s, str>> {
        let mut tried = 0;
        loop {
            let found = self.next_best(field, tried)?;
            tried = found.rank;
            let text = found.attribute.value.text();
            let text =
                if found.path.is_empty() { Some(text) } else { follow(&text, found.path).map(Cow::Owned) };
            // OpenInference writes this in place of hidden content.
            if let Some(text) = text.filter(|text| text != "__REDACTED__") {
                return Some(text);
            }
        }
    }

    /// Whether any attribute for the field is a string of more than this many bytes.
    pub(super) fn exceeds(&self, field: Field, bytes: usize) -> bool {
        let long = |found: &Found<'_>| found.attribute.value.is_longer_than(bytes);
        self.found.iter().any(|found| found.field == field && long(found))
    }

    pub(super) fn number(&self, field: Field) -> Option<f64> {
        if let Some(Found {
            path: [],
            attribute: Attribute { value: Value::Node(Node::Number(number)), .. },
            ..
        }) = self.next_best(field, 0)
        {
            return number.as_f64();
        }
        self.text(field)?.parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// The elements of a flattened list in order, each as the attributes that make it up.
    pub(super) fn elements(&self, field: Field) -> impl Iterator<Item = &[Flattened<'s>]> {
        let start = self.flattened.partition_point(|entry| entry.field < field);
        let end = self.flattened.partition_point(|entry| entry.field <= field);
        self.flattened[start..end].chunk_by(|a, b| (a.list, a.index) == (b.list, b.index))
    }
}

fn follow(json: &str, path: &[String]) -> Option<String> {
    let value = path.iter().try_fold(json, |json, key| json_field(json, key))?;
    if value.starts_with('"') { serde_json::from_str(value).ok() } else { Some(value.to_owned()) }
}
