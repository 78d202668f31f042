//! The definitions of the tools that the run's models were offered.

use foldhash::{HashMap, HashSet};

use super::tree::Tree;
use crate::dialect::content::{parameter_schema, parse_content, tool_definitions};
use crate::dialect::stored::{Item, ItemKind, SpanKind};
use crate::trajectory::ToolDefinition;

/// One for each name. What a model was offered counts before what an agent or a tool span says.
pub(super) fn definitions(tree: &Tree<'_>) -> Vec<ToolDefinition> {
    let mut merged = Merged::default();
    let mut seen = HashSet::default();
    for kind in [SpanKind::Model, SpanKind::Run, SpanKind::Tool] {
        for (_, node) in tree.of_kind(kind) {
            for id in &node.span.labels {
                let item = tree.item(*id);
                if matches!(item.kind(), ItemKind::Definitions | ItemKind::Description)
                    && !item.cut
                    && seen.insert(*id)
                {
                    merged.read(item);
                }
            }
        }
    }
    merged.definitions
}

#[derive(Default)]
struct Merged {
    definitions: Vec<ToolDefinition>,
    positions: HashMap<String, usize>,
}

impl Merged {
    fn read(&mut self, item: &Item) {
        if item.name.is_empty() {
            return tool_definitions(parse_content(item.text()))
                .into_iter()
                .for_each(|definition| self.add(definition));
        }
        let known = self.positions.get(&item.name).map(|position| &self.definitions[*position]);
        let mut definition = ToolDefinition::default();
        match item.kind() {
            ItemKind::Description if known.is_none_or(|known| known.description.is_none()) => {
                definition.description = item.text.clone()
            }
            ItemKind::Definitions if known.is_none_or(|known| known.parameters.is_none()) => {
                definition.parameters = parameter_schema(parse_content(item.text()))
            }
            _ => return,
        }
        if !item.name.starts_with('(') {
            self.add(ToolDefinition { name: item.name.clone(), ..definition });
        }
    }

    fn add(&mut self, definition: ToolDefinition) {
        match self.positions.get(&definition.name).map(|position| &mut self.definitions[*position]) {
            Some(known) => {
                known.description = known.description.take().or(definition.description);
                known.parameters = known.parameters.take().or(definition.parameters);
            }
            None => {
                self.positions.insert(definition.name.clone(), self.definitions.len());
                self.definitions.push(definition);
            }
        }
    }
}
