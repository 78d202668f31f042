//! Takes the formatting out of an agent's text, since judges favour headings and bold type.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// Keeps all that carries meaning: words, code, link targets, list numbers and table cells.
pub(super) fn strip(markdown: &str) -> String {
    let mut text = String::with_capacity(markdown.len());
    let mut list_numbers = Vec::new();
    let mut link_targets = Vec::new();
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Text(words) | Event::Code(words) | Event::Html(words) | Event::InlineHtml(words) => {
                text.push_str(&words);
            }
            Event::Start(Tag::List(first)) => {
                end_line(&mut text);
                list_numbers.push(first);
            }
            Event::End(TagEnd::List(_)) => drop(list_numbers.pop()),
            Event::Start(Tag::Item) => {
                if let Some(Some(number)) = list_numbers.last_mut() {
                    text.push_str(&format!("{number}. "));
                    *number += 1;
                }
            }
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                link_targets.push(dest_url)
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                if let Some(target) = link_targets.pop().filter(|target| !text.ends_with(&**target)) {
                    text.push_str(&format!(" ({target})"));
                }
            }
            Event::End(TagEnd::TableCell) => text.push_str("; "),
            Event::End(TagEnd::Emphasis | TagEnd::Strong) => {}
            Event::End(_) | Event::SoftBreak | Event::HardBreak => end_line(&mut text),
            _ => {}
        }
    }
    // An answer that is nothing but punctuation is still an answer.
    if text.trim().is_empty() { markdown.trim().to_owned() } else { text.trim().to_owned() }
}

fn end_line(text: &mut String) {
    if !text.ends_with('\n') {
        text.push('\n');
    }
}
