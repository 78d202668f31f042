//! Finds the brackets of JSON text, 64 bytes at a time, without parsing it.

pub(super) const BLOCK: usize = 64;

/// What one block of text leaves open for the next.
#[derive(Debug, Default)]
pub(super) struct Brackets {
    /// All ones inside a string.
    in_string: u64,
    /// 1 when the block ended in a backslash that escapes the next byte.
    escaping: u64,
}

impl Brackets {
    /// One bit for each bracket outside a string, and for each line break inside one, which JSON forbids.
    pub(super) fn next_block(&mut self, block: &[u8; BLOCK]) -> u64 {
        let quotes = mask(block, |byte| byte == b'"') & !self.escaped(mask(block, |byte| byte == b'\\'));
        let strings = running_parity(quotes) ^ self.in_string;
        self.in_string = 0u64.wrapping_sub(strings >> 63);
        let brackets = mask(block, |byte| matches!(byte | 0x20, b'{' | b'}'));
        brackets & !strings | mask(block, |byte| byte == b'\n') & strings
    }

    /// The bytes that follow an odd number of backslashes.
    fn escaped(&mut self, backslashes: u64) -> u64 {
        const EVEN: u64 = 0x5555_5555_5555_5555;
        let backslashes = backslashes & !self.escaping;
        let after_backslash = backslashes << 1 | self.escaping;
        // Adding a run's first bit to the run clears it, which leaves the runs that begin on even bits.
        let odd_starts = backslashes & !EVEN & !after_backslash;
        let (even_runs, carry) = backslashes.overflowing_add(odd_starts);
        self.escaping = u64::from(carry);
        (EVEN ^ even_runs << 1) & after_backslash
    }
}

/// Written so that the compiler vectorises the comparison; a multiplication then gathers eight answers at once.
#[inline(always)]
fn mask(block: &[u8; BLOCK], wanted: impl Fn(u8) -> bool) -> u64 {
    let mut hits = [0u8; BLOCK];
    for (hit, byte) in hits.iter_mut().zip(block) {
        *hit = u8::from(wanted(*byte));
    }
    let words = hits.as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word));
    words
        .enumerate()
        .fold(0, |bits, (at, word)| bits | (word.wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * at))
}

/// Each bit becomes the parity of the bits up to and including it.
fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn byte_by_byte(text: &[u8]) -> Vec<usize> {
        let (mut in_string, mut escaped, mut found) = (false, false, Vec::new());
        for (at, &byte) in text.iter().enumerate() {
            in_string ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            if if in_string { byte == b'\n' } else { b"{}[]".contains(&byte) } {
                found.push(at);
            }
        }
        found
    }

    #[test]
    fn agrees_with_a_plain_loop() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let backslashes = random.u8(..);
            let text: Vec<u8> = (0..BLOCK * 4)
                .map(|_| match random.u8(..) {
                    roll if roll < backslashes => b'\\',
                    roll if roll % 4 == 0 => random.u8(..),
                    _ => random.choice(*b"\"\"{}[]\na").unwrap(),
                })
                .collect();
            let (mut brackets, mut found) = (Brackets::default(), Vec::new());
            for (number, block) in text.as_chunks::<BLOCK>().0.iter().enumerate() {
                let bits = brackets.next_block(block);
                found.extend((0..BLOCK).filter(|bit| bits >> bit & 1 == 1).map(|bit| number * BLOCK + bit));
            }
            assert_eq!(found, byte_by_byte(&text));
        }
    }
}
