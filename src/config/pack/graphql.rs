//! A pack's `type` tables, which describe a GraphQL API's graph.

use std::{collections::BTreeMap, sync::Arc};

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;

use crate::{
    config::{
        Problem,
        schema::Map,
        values::{Either, List, Name, Spanned, Table, items, parsed},
    },
    model::Text,
    pack::graphql::{Case, Described, Graph, Kind, Link, Resource, Type},
};

/// Deeper than any pack layers its types, so reaching it means that one is built on itself.
const MAX_NESTING: usize = 8;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct TypeEntry {
    of: Option<List>,
    is: Option<List>,
    plain: Option<List>,
    prose: Option<List>,
    hidden: Option<List>,
    optional: Option<List>,
    outline: Option<List>,
    enums: Option<List>,
    #[serde(default)]
    rest: Table<Name>,
    #[serde(default)]
    #[schemars(with = "Map<Either<Either<String, CaseEntry>, Vec<Either<String, CaseEntry>>>>")]
    links: Table<Spanned<Value>>,
    #[serde(default)]
    on: Table<Name>,
    beyond: Option<List>,
    #[serde(default)]
    within: Table<Name>,
    resource: Option<Name>,
    version: Option<List>,
    shows: Option<List>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct CaseEntry {
    to: String,
    #[schemars(with = "Map<String>")]
    when: BTreeMap<Text, String>,
    #[schemars(with = "Map<String>")]
    unless: BTreeMap<Text, String>,
    also: String,
    #[schemars(with = "Map<serde_json::Value>")]
    with: BTreeMap<Text, serde_json::Value>,
    through: bool,
}

struct Entries<'f>(&'f Table<TypeEntry>);

pub(super) fn compile(entries: &Table<TypeEntry>) -> Result<Graph, Problem> {
    let (entries, mut graph) = (Entries(entries), Graph::default());
    for name in entries.0.keys() {
        entries.build(name, &mut graph, 0)?;
    }
    Ok(graph)
}

/// Names may also be parted by spaces, which keeps long lists short.
fn words(list: &Option<List>) -> Vec<Name> {
    let split = |one: Name| {
        one.get_ref()
            .split_whitespace()
            .map(|word| Spanned::new(one.span(), word.to_owned()))
            .collect::<Vec<_>>()
    };
    items(list).into_iter().flat_map(split).collect()
}

fn texts(list: &Option<List>) -> Vec<Text> {
    words(list).iter().map(|word| word.get_ref().into()).collect()
}

impl Entries<'_> {
    fn get<T>(&self, name: &str, place: &Spanned<T>) -> Result<&TypeEntry, Problem> {
        self.0.get(name).ok_or_else(|| {
            let known = self.0.keys().map(|known| known.get_ref().as_str());
            Problem::at(place, format!("no type `{name}`")).suggest(name, known)
        })
    }

    fn build(&self, name: &Name, graph: &mut Graph, depth: usize) -> Result<Arc<Type>, Problem> {
        if let Some(built) = graph.0.get(name.get_ref().as_str()) {
            return Ok(built.clone());
        }
        if depth == MAX_NESTING {
            return Err(Problem::at(name, format!("the type `{name}` is built on itself")));
        }
        let entry = self.get(name.get_ref(), name)?;
        let mut kind = Type { name: name.get_ref().into(), of: texts(&entry.of), ..Type::default() };
        if kind.of.is_empty() {
            kind.of.push(kind.name.clone());
        }
        for base in words(&entry.is) {
            let base = Type::clone(&*self.build(&base, graph, depth + 1)?);
            kind.fields.extend(base.fields);
            kind.optional.extend(base.optional);
            kind.on.extend(base.on);
            kind.within.extend(base.within);
        }
        self.fields(entry, &mut kind)?;
        kind.optional.extend(texts(&entry.optional));
        for (on, link) in &entry.on {
            kind.on.insert(on.get_ref().into(), self.link(link.get_ref(), link)?);
        }
        kind.beyond =
            items(&entry.beyond).iter().map(|one| self.link(one.get_ref(), one)).collect::<Result<_, _>>()?;
        let within = entry.within.iter().map(|(field, text)| Ok((parsed(field)?, parsed(text)?)));
        kind.within.extend(within.collect::<Result<Vec<_>, Problem>>()?);
        let shown = words(&entry.shows).into_iter().chain(entry.resource.as_ref().map(|_| name.clone()));
        kind.shows = shown.map(|of| self.resource(&of)).collect::<Result<_, _>>()?;
        Ok(graph.0.entry(kind.name.clone()).or_insert(Arc::new(kind)).clone())
    }

    fn fields(&self, entry: &TypeEntry, kind: &mut Type) -> Result<(), Problem> {
        let described = |kind| Described { kind, hidden: false, outline: false, is_enum: false, rest: None };
        for (list, scalar) in [(&entry.plain, Kind::Plain), (&entry.prose, Kind::Prose)] {
            kind.fields.extend(texts(list).into_iter().map(|name| (name, described(scalar.clone()))));
        }
        for (names, written) in &entry.links {
            let cases =
                written.get_ref().as_array().map_or(std::slice::from_ref(written.get_ref()), Vec::as_slice);
            let cases =
                Kind::Links(cases.iter().map(|case| self.case(case, written)).collect::<Result<_, _>>()?);
            let names = names.get_ref().split_whitespace();
            let names = names.map(|name| if name == Type::ANY[0] { Type::ANY[1] } else { name });
            kind.fields.extend(names.map(|name| (name.into(), described(cases.clone()))));
        }
        for name in texts(&entry.hidden) {
            kind.fields.entry(name).or_insert_with(|| described(Kind::Plain)).hidden = true;
        }
        for name in words(&entry.outline) {
            own(kind, &name)?.outline = true;
        }
        for name in words(&entry.enums) {
            own(kind, &name)?.is_enum = true;
        }
        for (name, path) in &entry.rest {
            own(kind, name)?.rest = Some(parsed(path)?);
        }
        Ok(())
    }

    fn case(&self, written: &Value, place: &Spanned<Value>) -> Result<Case, Problem> {
        let entry = match Either::deserialize(written.clone())
            .map_err(|error| Problem::at(place, error.message()))?
        {
            Either::Short(to) => CaseEntry { to, ..CaseEntry::default() },
            Either::Long(entry) => entry,
        };
        let patterns = |written: BTreeMap<Text, String>| {
            let compiled =
                written.into_iter().map(|(name, text)| Ok((name, Regex::new(&format!("^(?:{text})$"))?)));
            compiled
                .collect::<Result<_, regex::Error>>()
                .map_err(|error| Problem::at(place, error.to_string()))
        };
        let also =
            entry.also.split_whitespace().map(|path| parsed(&Spanned::new(place.span(), path.to_owned())));
        Ok(Case {
            link: self.link(&entry.to, place)?,
            also: also.collect::<Result<_, _>>()?,
            when: patterns(entry.when)?,
            unless: patterns(entry.unless)?,
            through: entry.through,
            with: entry.with.into_iter().collect(),
        })
    }

    fn link<T>(&self, text: &str, place: &Spanned<T>) -> Result<Link, Problem> {
        let link: Link = parsed(&Spanned::new(place.span(), text.to_owned()))?;
        let wrappers = ["Connection", "Edge"].into_iter().filter(|_| link.is_connection);
        wrappers.chain([link.to.as_str()]).try_for_each(|name| self.get(name, place).map(drop))?;
        Ok(link)
    }

    fn resource(&self, of: &Name) -> Result<Arc<Resource>, Problem> {
        let entry = self.get(of.get_ref(), of)?;
        let version = texts(&entry.version);
        let name = (entry.resource.as_ref().filter(|_| !version.is_empty()))
            .ok_or_else(|| Problem::at(of, format!("`{of}` needs both a `resource` and a `version`")))?;
        Ok(Arc::new(Resource { of: of.get_ref().into(), name: parsed(name)?, version }))
    }
}

fn own<'t>(kind: &'t mut Type, name: &Name) -> Result<&'t mut Described, Problem> {
    let described = kind.fields.get_mut(name.get_ref().as_str());
    described.ok_or_else(|| Problem::at(name, format!("this type has no field `{name}`")))
}
