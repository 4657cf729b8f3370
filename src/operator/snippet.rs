//! Pieces of a config, written from text that an agent may have chosen.

use crate::{
    model::{Host, Origin, printable::word},
    upstream::is_public,
};

/// A TOML string. What would be unsafe on a terminal is escaped too, so it can be printed as it is.
pub fn string(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            _ if word(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8() => quoted.push(c),
            _ => quoted += &format!("\\U{:08X}", u32::from(c)),
        }
    }
    quoted + "\""
}

pub fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    if is_bare { name.to_owned() } else { string(name) }
}

/// One string, or a list of any other number.
pub fn strings(texts: &[String]) -> String {
    match texts {
        [one] => string(one),
        _ => format!("[{}]", texts.iter().map(|text| string(text)).collect::<Vec<_>>().join(", ")),
    }
}

/// The glob that matches `value` and nothing else.
pub fn literal(value: &str) -> String {
    let escape = |c: char| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c]);
    value.chars().flat_map(escape).collect()
}

/// One line, whatever `text` holds.
pub fn comment(text: &str) -> String {
    format!("# {}\n", word(text))
}

/// A connection's `origin`, with the `addresses` that it needs as far as that shows without DNS.
pub fn origin(origin: &Origin) -> String {
    let addresses = match &origin.host {
        Host::Ip(address) if !is_public(*address) => vec![address.to_string()],
        Host::Name(name) if name.rsplit('.').next() == Some("localhost") => {
            vec!["127.0.0.1".to_owned(), "::1".to_owned()]
        }
        Host::Ip(_) | Host::Name(_) => Vec::new(),
    };
    let mut text = format!("origin = {}\n", string(&origin.to_string()));
    if !addresses.is_empty() {
        text += &format!("addresses = {}  # not public\n", strings(&addresses));
    }
    text
}

/// `wanted`, or else the first of `wanted-2`, `wanted-3`… that is free.
pub fn free_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let (mut name, mut number) = (wanted.to_owned(), 1);
    while is_taken(&name) {
        number += 1;
        name = format!("{wanted}-{number}");
    }
    name
}
