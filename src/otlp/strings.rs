//! The strings of OTLP: where a JSON string ends, and what a string's bytes stand for.

use std::borrow::Cow;

use wide::u8x16;

use crate::blocks::{BLOCK, Block, Escapes, positions};

/// Exporters that cut long attributes can cut a character in half, which must not cost the whole request.
pub(super) fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// The position of the first quote that is not escaped.
#[inline(always)]
pub(super) fn closing_quote(text: &[u8]) -> Option<usize> {
    // Most strings are short names without an escape.
    if let Some(head) = text.first_chunk().copied().map(u8x16::from_array) {
        let stops = head.simd_eq(u8x16::splat(b'"')) | head.simd_eq(u8x16::splat(b'\\'));
        let first = stops.to_bitmask().trailing_zeros() as usize;
        if first < 16 && text[first] == b'"' {
            return Some(first);
        }
    }
    distant_quote(text)
}

fn distant_quote(text: &[u8]) -> Option<usize> {
    let mut escapes = Escapes::default();
    (0..text.len()).step_by(BLOCK).find_map(|offset| {
        let block = Block::new(&text[offset..]);
        positions(block.any_of(*b"\"") & !escapes.next(&block)).next().map(|at| offset + at)
    })
}

/// Undoes a JSON string's escapes. One that is broken, such as half a surrogate pair, becomes U+FFFD.
pub(super) fn unquote(quoted: &str) -> Cow<'_, str> {
    let text = &quoted[1..quoted.len() - 1];
    if memchr::memchr(b'\\', text.as_bytes()).is_none() {
        return Cow::Borrowed(text);
    }
    let (bytes, mut plain) = (text.as_bytes(), Vec::with_capacity(text.len() + SHORT));
    let (mut escapes, mut copied) = (Escapes::default(), 0);
    for offset in (0..bytes.len()).step_by(BLOCK) {
        for escaped in positions(escapes.next(&Block::new(&bytes[offset..]))).map(|at| offset + at) {
            // The second half of a surrogate pair was read with the first.
            let Some(unescaped) = (escaped - 1).checked_sub(copied) else { continue };
            append(&mut plain, &bytes[copied..], unescaped);
            copied = escaped;
            if !matches!(bytes.get(escaped), Some(b'"' | b'\\' | b'/')) {
                let (character, length) = escape(&text[escaped - 1..]);
                plain.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                copied += length - 1;
            }
        }
    }
    plain.extend_from_slice(&bytes[copied..]);
    Cow::Owned(String::from_utf8(plain).expect("text is only cut next to ASCII"))
}

const SHORT: usize = 32;

/// Escapes are a few bytes apart, and copying too much at a fixed size is far quicker than copying just enough.
#[inline(always)]
fn append(to: &mut Vec<u8>, from: &[u8], length: usize) {
    let end = to.len() + length;
    match from.first_chunk::<SHORT>() {
        Some(chunk) if length <= SHORT => to.extend_from_slice(chunk),
        _ => to.extend_from_slice(&from[..length]),
    }
    to.truncate(end);
}

/// The character that the text's first escape stands for, and the escape's length.
fn escape(text: &str) -> (char, usize) {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    match text.as_bytes().get(1) {
        Some(b'n') => ('\n', 2),
        Some(b't') => ('\t', 2),
        Some(b'r') => ('\r', 2),
        Some(b'b') => ('\u{8}', 2),
        Some(b'f') => ('\u{c}', 2),
        _ => match char::decode_utf16([0, 6].into_iter().map_while(unit)).next() {
            Some(Ok(character)) => (character, 6 * character.len_utf16()),
            Some(Err(_)) => (char::REPLACEMENT_CHARACTER, 6),
            None => (char::REPLACEMENT_CHARACTER, 1),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_string(random: &mut fastrand::Rng, pieces: &[&str]) -> String {
        let count = random.usize(..40);
        (0..count)
            .map(|_| random.choice(pieces).unwrap().repeat(if random.u8(..) < 20 { 40 } else { 1 }))
            .collect()
    }

    #[test]
    fn valid_strings_end_and_read_as_serde_has_them() {
        let pieces = [
            "a",
            "退",
            r"\\",
            r#"\""#,
            r"\/",
            r"\n",
            r"\t",
            r"\r",
            r"\b",
            r"\f",
            r"\u00e9",
            r"\ud83d\ude00",
            "",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..3000 {
            let quoted = format!("\"{}\"", random_string(&mut random, &pieces));
            let followed = format!("{}, \"next\"", &quoted[1..]);
            assert_eq!(closing_quote(followed.as_bytes()), Some(quoted.len() - 2), "{quoted}");
            assert_eq!(closing_quote(&quoted.as_bytes()[1..quoted.len() - 1]), None, "{quoted}");
            assert_eq!(unquote(&quoted), serde_json::from_str::<String>(&quoted).unwrap());
        }
    }

    #[test]
    fn a_broken_escape_costs_only_itself() {
        let pieces = [("a ", "a "), (r"\\", "\\"), (r"\ud83d ", "� "), (r"\退", "�退"), (r"\u1 ", "�u1 ")];
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..1000 {
            let (written, meant): (String, String) =
                (0..random.usize(..60)).map(|_| random.choice(pieces).unwrap()).unzip();
            assert_eq!(unquote(&format!("\"{written}\"")), meant);
        }
    }
}
