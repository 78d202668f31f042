//! Sizes text without a tokenizer, since each model has its own.
//!
//! The unit is a third of a token: one ASCII character. That is more than English needs, and about right for JSON.

pub(super) const UNITS_A_TOKEN: usize = 3;

const CUT_MARK: &str = " [cut] ";

/// What a character takes inside a JSON string.
fn units_of(letter: char) -> usize {
    match letter {
        '"' | '\\' | '\n' | '\r' | '\t' | '<' => 2,
        '\0'..='\x1f' => 6,
        ' '..='\x7f' => 1,
        _ => letter.len_utf8(),
    }
}

pub(super) fn units(text: &str) -> usize {
    text.chars().map(units_of).sum()
}

/// The tokens of text that is sent as it is.
pub(super) fn estimate(text: &str) -> u64 {
    text.len().div_ceil(UNITS_A_TOKEN) as u64
}

/// Cuts the middle out of text that takes more than `most` units. Errors and conclusions tend to come last.
pub(super) fn clip(text: &mut String, most: usize) {
    if units(text) <= most {
        return;
    }
    let room = most.saturating_sub(CUT_MARK.len());
    let head = bytes_within(text.chars(), room - room / 3);
    let tail = bytes_within(text.chars().rev(), room / 3);
    *text = format!("{}{CUT_MARK}{}", &text[..head], &text[text.len() - tail..]);
}

fn bytes_within(letters: impl Iterator<Item = char>, most: usize) -> usize {
    let mut taken = 0;
    let fitting = letters.take_while(|letter| {
        taken += units_of(*letter);
        taken <= most
    });
    fitting.map(char::len_utf8).sum()
}
