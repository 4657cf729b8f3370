//! What a record can be found by. Every record passes through here, so it is searched for keys and not parsed.

use std::{borrow::Cow, sync::LazyLock};

use memchr::memmem::Finder;
use percent_encoding::percent_decode;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    pack::Version,
    protocol::{json, scan},
};

/// The hash of a field and one of its values. The index stores these, so the numbering and the hash are fixed.
pub(super) type Term = u64;

#[derive(Clone, Copy)]
pub(super) enum Field {
    Record = 1,
    View = 2,
    Agent = 3,
    Decision = 4,
    Code = 5,
    Kind = 6,
    Authors = 7,
    SourceVersion = 8,
    Word = 9,
    Receipt = 10,
}

impl Field {
    pub fn is(self, value: impl AsRef<[u8]>) -> Term {
        xxh3_64_with_seed(value.as_ref(), self as u64)
    }
}

/// In the order in which a record has them. A quote inside a string is escaped, so no text can pass for one.
struct Keys {
    record: Finder<'static>,
    at: Finder<'static>,
    view: Finder<'static>,
    receipt: Finder<'static>,
    agent: Finder<'static>,
    decision: Finder<'static>,
    code: Finder<'static>,
    kind: Finder<'static>,
    outcome: Finder<'static>,
    url: Finder<'static>,
    source: Finder<'static>,
    source_version: Finder<'static>,
    authors: Finder<'static>,
}

static KEYS: LazyLock<Keys> = LazyLock::new(|| Keys {
    record: Finder::new(r#""record":"#),
    at: Finder::new(r#""at":"#),
    view: Finder::new(r#""state_view_id":"#),
    receipt: Finder::new(r#""receipt":"#),
    agent: Finder::new(r#""agent":"#),
    decision: Finder::new(r#""decision":"#),
    code: Finder::new(r#""code":"#),
    kind: Finder::new(r#""kind":"#),
    outcome: Finder::new(r#""outcome":"#),
    url: Finder::new(r#""url":"#),
    source: Finder::new(r#""source":"#),
    source_version: Finder::new(r#""source_version":"#),
    authors: Finder::new(r#""authors":"#),
});

/// The part of a line that has not been read yet.
struct Rest<'l>(&'l str);

impl<'l> Rest<'l> {
    fn seek(&mut self, key: &Finder<'_>) -> Option<()> {
        self.0 = self.0.get(key.find(self.0.as_bytes())? + key.needle().len()..)?;
        Some(())
    }

    /// `None` if what comes next is no string.
    fn string(&mut self) -> Option<Cow<'l, str>> {
        let (quoted, end) = self.0.starts_with('"').then(|| scan::string(self.0.as_bytes(), 0).ok())??;
        let (string, rest) = self.0.split_at_checked(end)?;
        self.0 = rest;
        Some(if quoted.escaped { json::unquoted(string) } else { string.get(1..end - 1)?.into() })
    }

    fn text(&mut self, key: &Finder<'_>) -> Option<Cow<'l, str>> {
        self.seek(key).and_then(|()| self.string())
    }

    /// Reads the strings of `source`, `asked` and `parts`, and stops at the key after them.
    fn sources(&mut self, each: &mut impl FnMut(Term)) {
        let mut depth = 0_i32;
        while let Some(&byte) = self.0.as_bytes().first() {
            if byte != b'"' {
                depth += i32::from(matches!(byte, b'{' | b'[')) - i32::from(matches!(byte, b'}' | b']'));
                self.0 = self.0.get(1..).unwrap_or_default();
                continue;
            }
            match self.string() {
                Some(value) if !self.0.starts_with(':') => words(value.as_bytes(), each),
                Some(key) if depth > 0 || matches!(&*key, "asked" | "parts") => {}
                _ => return,
            }
        }
    }
}

/// Gives each of the line's terms, some perhaps twice, and returns its time as it is written.
pub(super) fn of_record<'l>(line: &'l str, each: &mut impl FnMut(Term)) -> Cow<'l, str> {
    let (keys, mut rest) = (&*KEYS, Rest(line));
    let (record, at) = (rest.text(&keys.record).unwrap_or_default(), rest.text(&keys.at).unwrap_or_default());
    each(Field::Record.is(&*record));
    let mut take = |field: Field, key| rest.text(key).into_iter().for_each(|text| each(field.is(&*text)));
    take(Field::View, &keys.view);
    if !is_of_request(&record) {
        take(Field::Agent, &keys.agent);
        return at;
    }
    take(Field::Receipt, &keys.receipt);
    take(Field::Agent, &keys.agent);
    take(Field::Decision, &keys.decision);
    take(Field::Code, &keys.code);
    take(Field::Kind, &keys.kind);
    rest.text(&keys.url).into_iter().for_each(|url| url_words(&url, each));

    let mut binding = Rest(rest.0);
    if rest.seek(&keys.source).is_some() {
        binding.0 = binding.0.get(..binding.0.len() - rest.0.len()).unwrap_or_default();
        binding.text(&keys.source_version).into_iter().for_each(|version| each(source_version(&version)));
        rest.sources(each);
    }
    if record == "observation" {
        rest.text(&keys.source_version).into_iter().for_each(|version| each(source_version(&version)));
        rest.text(&keys.authors).into_iter().for_each(|authors| each(Field::Authors.is(&*authors)));
    }
    at
}

fn is_of_request(record: &str) -> bool {
    matches!(record, "observation" | "intent" | "receipt")
}

/// `None` if the record is not of a request. A damaged one may be, and is for its reader to report.
pub(super) fn outcome(line: &str) -> Option<Cow<'_, str>> {
    let mut rest = Rest(line);
    let may_be = rest.text(&KEYS.record).is_none_or(|record| is_of_request(&record));
    may_be.then(|| rest.text(&KEYS.outcome).unwrap_or_default())
}

/// An ETag is the same with or without its quotes.
pub(super) fn source_version(version: &str) -> Term {
    Field::SourceVersion.is(Version::bare(version))
}

/// Of a URL or of a name, as a person gives it.
pub(super) fn of_resource(resource: &str, each: &mut impl FnMut(Term)) {
    if resource.contains("://") { url_words(resource, each) } else { words(resource.as_bytes(), each) }
}

fn url_words(url: &str, each: &mut impl FnMut(Term)) {
    let url = url.as_bytes();
    let end = memchr::memchr2(b'?', b'#', url).unwrap_or(url.len());
    let start = memchr::memchr(b'/', &url[..end]).unwrap_or_default();
    match &url[start..end] {
        place if memchr::memchr(b'%', place).is_some() => words(&Cow::from(percent_decode(place)), each),
        place => words(place, each),
    }
}

fn words(text: &[u8], each: &mut impl FnMut(Term)) {
    let mut text = SmallVec::<[u8; 256]>::from_slice(text);
    text.make_ascii_lowercase();
    let words = text.split(|byte| matches!(byte, b'/' | b' ' | b',')).filter(|word| !word.is_empty());
    words.for_each(|word| each(Field::Word.is(word)));
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;

    proptest::proptest! {
        #[test]
        fn no_text_or_parameter_passes_for_a_field(
            text in r#"(?s:.{0,12})("(code|authors|source|url|source_version)":["{]leak")?(?s:.{0,12})"#,
            name in "code|authors|url|source|source_version|observation|k(?s:.{0,5})",
        ) {
            let line = json!({
                "seq": 1, "record": "observation", "at": "T", "state_view_id": "v", "receipt": "r", "agent": text,
                "decision": "allowed", "code": null, "kind": "read", "url": "https://h/a%2Fb?c", "reason": text,
                "source": {&name: text}, "asked": "tool", "parts": [{&name: ["p", null]}], "more_parts": 1,
                "observation": {"source_version": "W/\"7\"", "fields": ["f"]}, "authors": "members",
            });
            let mut expected = BTreeSet::from([
                Field::Record.is("observation"), Field::View.is("v"), Field::Receipt.is("r"), Field::Agent.is(&text),
                Field::Decision.is("allowed"), Field::Kind.is("read"), source_version("7"), Field::Authors.is("members"),
            ]);
            words(format!("H a b tool p {text}").as_bytes(), &mut |term| _ = expected.insert(term));
            let (line, mut found) = (line.to_string(), BTreeSet::new());
            let at = of_record(&line, &mut |term| _ = found.insert(term));
            proptest::prop_assert_eq!((&*at, found), ("T", expected));
        }
    }
}
