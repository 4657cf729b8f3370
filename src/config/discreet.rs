//! Reads a part of the config into which a secret may have been pasted, and never repeats a value from it.
//!
//! serde's errors quote what they did not expect, so this part is taken in whatever its shape, and checked here.

use std::{fmt, ops::Range, sync::LazyLock, time::Duration};

use regex::{Captures, Regex};
use serde::{
    Deserialize, Deserializer,
    de::{self, value},
};

use super::{
    Period, Problem,
    values::{Spanned, Table},
};

pub(super) type Node = Spanned<Written>;

pub(super) enum Written {
    Text(String),
    Number(u64),
    List(Vec<Node>),
    Table(Table<Node>),
    Other,
}

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Written;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_str<E>(self, text: &str) -> Result<Written, E> {
        Ok(Written::Text(text.to_owned()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Written, E> {
        Ok(number.try_into().map_or(Written::Other, Written::Number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Written, E> {
        Ok(Written::Number(number))
    }

    fn visit_i128<E>(self, _: i128) -> Result<Written, E> {
        Ok(Written::Other)
    }

    fn visit_u128<E>(self, _: u128) -> Result<Written, E> {
        Ok(Written::Other)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Written, E> {
        Ok(Written::Other)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Written, E> {
        Ok(Written::Other)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Written, A::Error> {
        Vec::deserialize(value::SeqAccessDeserializer::new(list)).map(Written::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Written, A::Error> {
        Table::deserialize(value::MapAccessDeserializer::new(table)).map(Written::Table)
    }
}

/// A value, with the name by which errors speak of it.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub key: &'a str,
    pub node: &'a Node,
}

impl<'a> Field<'a> {
    pub fn problem(self, clause: impl fmt::Display) -> Problem {
        Problem::at(self.node, format!("`{}` {clause}", self.key))
    }

    pub fn text(self) -> Result<&'a str, Problem> {
        match self.node.get_ref() {
            Written::Text(text) if text.trim().is_empty() => Err(self.problem("is empty")),
            Written::Text(text) => Ok(text.trim()),
            _ => Err(self.problem("takes a string in quotes")),
        }
    }

    /// One string or a list of them.
    pub fn texts(self) -> Result<Vec<&'a str>, Problem> {
        match self.node.get_ref() {
            Written::List(items) if items.is_empty() => Err(self.problem("is empty")),
            Written::List(items) => items.iter().map(|node| Self { node, ..self }.text()).collect(),
            _ => Ok(vec![self.text()?]),
        }
    }

    /// A string or a whole number.
    pub fn id(self) -> Result<String, Problem> {
        match self.node.get_ref() {
            Written::Number(number) => Ok(number.to_string()),
            _ => self.text().map(str::to_owned),
        }
    }

    pub fn period(self) -> Result<Duration, Problem> {
        let period = self.text().ok().and_then(|text| text.parse::<Period>().ok());
        (period.map(|period| period.0).filter(|period| !period.is_zero())).ok_or_else(|| {
            self.problem("takes a length of time above zero").help("write `\"30s\"` or `\"5m\"`")
        })
    }

    pub fn table(self, known: &[&str]) -> Result<Fields<'a>, Problem> {
        let Written::Table(table) = self.node.get_ref() else { return Err(self.problem("takes a table")) };
        match table.keys().find(|key| !known.contains(&key.get_ref().as_str())) {
            Some(key) => {
                let name = key.get_ref();
                let shown = if is_key(name) { format!(" `{name}`") } else { String::new() };
                Err(Problem::at(key, format!("unknown key{shown}")).suggest(name, known.iter().copied()))
            }
            None => Ok(Fields { whole: self, table }),
        }
    }
}

pub(super) struct Fields<'a> {
    whole: Field<'a>,
    table: &'a Table<Node>,
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &'a str) -> Option<Field<'a>> {
        self.table.get(key).map(|node| Field { key, node })
    }

    pub fn require(&self, key: &'a str) -> Result<Field<'a>, Problem> {
        self.get(key).ok_or_else(|| self.whole.problem(format_args!("needs `{key}`")))
    }
}

fn is_key(word: &str) -> bool {
    let is_part = |part: &str| part.len() <= 16 && part.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
    word.split('.').all(is_part)
}

/// That line of `text` with every value of a credential starred out, byte for byte. `None` if it has none.
///
/// The file may not parse, so this goes by its look, and hides too much where it is in doubt.
pub(super) fn masked(text: &str, line: Range<usize>) -> Option<String> {
    static MARKS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?m)(^[ \t]*\[+[\w. "'-]+\])|\bcredential["']?\s*[=.]"#).ok());
    let marks = MARKS.as_ref()?;
    // Only the last mark counts, and a file may have a remark on every grant, so the search starts near it.
    let mut near = line.end;
    for earlier in text[..line.end].split_inclusive('\n').rev() {
        near -= earlier.len();
        if marks.is_match(earlier) {
            break;
        }
    }
    let (text, line) = (&text[near..], line.start.checked_sub(near)?..line.end - near);
    let last = marks.captures_iter(&text[..line.end]).last()?;
    let mark = last.get(0)?;
    let from = if last.get(1).is_some() {
        mark.as_str().contains("credential").then_some(mark.end())?
    } else {
        let between = text.get(mark.end()..line.start);
        let count = |signs: [char; 2]| between.map_or(0, |between| between.matches(signs).count());
        (between.is_none() || count(['{', '[']) > count(['}', ']'])).then_some(mark.end())?
    };
    let from = from.max(line.start);
    let words = Regex::new(r#"("(?:[^"\\]|\\.)*"?|'[^']*'?|[^\s"'=,{}\[\]]+)(\s*=)?"#).ok()?;
    let hidden = words.replace_all(&text[from..line.end], |found: &Captures<'_>| {
        if found.get(2).is_some() && is_key(&found[1]) {
            return found[0].to_owned();
        }
        found[0]
            .bytes()
            .map(|byte| if matches!(byte, b'"' | b'\'') { char::from(byte) } else { '*' })
            .collect()
    });
    Some(format!("{}{hidden}", &text[line.start..from]))
}
