//! The `<think>` block with which some models start their text, on servers that do not take it out themselves.

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Splits a text into its leading block, with its tags and the space after it, and the answer.
///
/// A block that is never closed takes the whole text. Tags anywhere else are part of the answer.
pub fn split(text: &str) -> (&str, &str) {
    if !text.trim_start().starts_with(OPEN) {
        return ("", text);
    }
    let answer = text.split_once(CLOSE).map_or("", |(_, answer)| answer.trim_start());
    text.split_at(text.len() - answer.len())
}

/// The thoughts in a block that [`split`] gave.
pub fn thoughts(block: &str) -> &str {
    let inside = block.trim().trim_start_matches(OPEN);
    inside.strip_suffix(CLOSE).unwrap_or(inside).trim()
}

/// Finds the answer in a text that arrives in pieces.
#[derive(Default)]
pub struct AnswerStream {
    /// What has come while it is not yet known where the answer starts.
    held: String,
    has_started: bool,
    is_block_closed: bool,
}

impl AnswerStream {
    /// Takes the next piece, and gives the part of the answer that is now certain.
    pub fn push<'a>(&'a mut self, piece: &'a str) -> &'a str {
        if self.has_started {
            return piece;
        }
        // Only the new piece is searched, so that a long block takes linear time.
        let from = self.held.floor_char_boundary(self.held.len().saturating_sub(CLOSE.len()));
        self.held.push_str(piece);
        self.is_block_closed |= self.held[from..].contains(CLOSE);
        let start = self.held.trim_start();
        if OPEN.starts_with(start) || (start.starts_with(OPEN) && !self.is_block_closed) {
            return "";
        }
        let answer = split(&self.held).1;
        self.has_started = !answer.is_empty();
        answer
    }

    /// Gives what was held back of the answer when the text ends.
    pub fn finish(&self) -> &str {
        if self.has_started { "" } else { split(&self.held).1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_block_is_reasoning_however_the_text_is_cut() {
        for (text, reasoning, answer) in [
            ("\n<think>Hm, 世界.</think>\n\nYes <think>no</think>", "Hm, 世界.", "Yes <think>no</think>"),
            (r#"{"tag": "<think>x</think>"}"#, "", r#"{"tag": "<think>x</think>"}"#),
            ("<think>never closed", "never closed", ""),
            ("<thin", "", "<thin"),
            (" <thinker>", "", " <thinker>"),
            ("</think> alone", "", "</think> alone"),
        ] {
            let (block, rest) = split(text);
            assert_eq!((thoughts(block), rest), (reasoning, answer));
            let letters: Vec<char> = text.chars().collect();
            for size in 1..=letters.len() {
                let mut stream = AnswerStream::default();
                let streamed: String =
                    letters.chunks(size).map(|piece| stream.push(&String::from_iter(piece)).to_owned()).collect();
                assert_eq!(streamed + stream.finish(), answer, "in pieces of {size}");
            }
        }
    }
}
