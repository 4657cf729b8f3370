//! Text from agents and origins, made safe to show.

use std::borrow::Cow;

/// Control characters, and those that are invisible or turn text around.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

fn escaped(text: &str, escapes: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&escapes) {
        return text.into();
    }
    text.chars().map(|c| if escapes(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Safe on a terminal, and on one line.
pub fn word(text: &str) -> Cow<'_, str> {
    escaped(text, is_unsafe)
}

/// Safe on a terminal, with its lines and tabs kept.
pub fn lines(text: &str) -> Cow<'_, str> {
    escaped(text, |c| is_unsafe(c) && c != '\n' && c != '\t')
}

/// The same JSON, safe on a terminal. A writer has escaped the ASCII controls, and left the others.
pub fn json(text: &str) -> Cow<'_, str> {
    let escapes = |c: char| is_unsafe(c) && c > '~';
    if !text.contains(escapes) {
        return text.into();
    }
    let units = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    text.chars().map(|c| if escapes(c) { units(c) } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    proptest::proptest! {
        #[test]
        fn json_keeps_its_meaning_and_loses_what_is_unsafe(text in "[a\"\\\\\u{1b}\u{7f}\u{9b}\u{202e}\u{e0041}é]*") {
            let shown = super::json(&serde_json::json!(text).to_string()).into_owned();
            proptest::prop_assert!(!shown.contains(super::is_unsafe));
            proptest::prop_assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
        }
    }
}
