//! The routes that one `[[operation]]` stands for, and the routers that find them.

use http::Method;

use super::file::{OperationEntry, PackFile};
use crate::{
    config::{
        Problem,
        values::{List, Name, Spanned},
    },
    model::Text,
    pack::{ELSEWHERE, Operation, Router},
};

/// One id, method and path of an entry.
#[derive(Clone)]
pub(super) struct Written<'f> {
    pub entry: &'f OperationEntry,
    pub id: &'f Name,
    pub method: Method,
    pub path: Name,
}

/// A route takes the place of the same one in the pack that it extends, which is listed first but read last.
pub(super) fn all(file: &PackFile) -> Result<Vec<Written<'_>>, Problem> {
    let (mut routes, mut inherited, mut last) = (Vec::new(), 0, 0);
    for entry in &file.operation {
        if std::mem::replace(&mut last, entry.span().start) > entry.span().start {
            inherited = routes.len();
        }
        for route in of(entry)? {
            routes.extract_if(..inherited, |base| route.is_on(base)).for_each(|_| inherited -= 1);
            routes.push(route);
        }
    }
    Ok(routes)
}

impl Written<'_> {
    fn is_on(&self, other: &Self) -> bool {
        (&self.method, self.path.get_ref()) == (&other.method, other.path.get_ref())
            && (self.entry.when.is_empty() || !other.entry.when.is_empty())
            && hosts(&self.entry.host) == hosts(&other.entry.host)
    }
}

/// In the order in which they are written.
fn of(written: &Spanned<OperationEntry>) -> Result<Vec<Written<'_>>, Problem> {
    let entry = written.get_ref();
    let mut named: Vec<(&Name, &List)> = match (&entry.id, &entry.route, entry.routes.is_empty()) {
        (Some(id), Some(route), true) => vec![(id, route)],
        (None, None, false) => entry.routes.iter().collect(),
        _ => return Err(Problem::at(written, "an operation has an `id` and a `route`, or else `routes`")),
    };
    named.sort_by_key(|(id, _)| id.span().start);
    let prefix = entry.prefix.as_deref().unwrap_or_default().trim_end_matches('/');
    let mut routes = Vec::new();
    for (id, lines) in named {
        for line in lines.items() {
            let (methods, path) = split(&line)?;
            let path = if path == "/" && !prefix.is_empty() { "" } else { path };
            let path = Spanned::new(line.span(), format!("{prefix}{path}"));
            for name in methods.split('|') {
                routes.push(Written { entry, id, method: method(name, &line)?, path: path.clone() });
            }
        }
    }
    Ok(routes)
}

/// Splits `GET /path`.
pub(super) fn request_line(line: &Name) -> Result<(Method, Name), Problem> {
    let (name, path) = split(line)?;
    Ok((method(name, line)?, Spanned::new(line.span(), path.to_owned())))
}

fn split(line: &Name) -> Result<(&str, &str), Problem> {
    let split = line.get_ref().trim().split_once(char::is_whitespace);
    let split = split.map(|(method, path)| (method, path.trim()));
    split.filter(|(_, path)| path.starts_with('/')).ok_or_else(|| no_request_line(line))
}

fn method(name: &str, line: &Name) -> Result<Method, Problem> {
    name.to_uppercase().parse().map_err(|_| no_request_line(line))
}

fn no_request_line(line: &Name) -> Problem {
    Problem::at(line, "this is no method and path").help("write `GET /projects/{project}`")
}

pub(super) fn hosts(written: &Option<List>) -> Vec<Text> {
    let Some(list) = written else { return vec![ELSEWHERE.into()] };
    let mut hosts =
        Vec::from_iter(list.items().iter().map(|host| host.get_ref().trim().to_lowercase().into()));
    hosts.dedup();
    hosts
}

/// The router of requests, and that of parts. `written` lacks the first operation, which has no route.
pub(super) fn routers(operations: &[Operation], written: &[Written<'_>]) -> Result<[Router; 2], Problem> {
    let mut routers = [Router::default(), Router::default()];
    let mut named = foldhash::HashMap::default();
    for (operation, written) in operations.iter().skip(1).zip(written) {
        let first: &Operation = named.entry(&operation.id).or_insert(operation);
        if first.scope != operation.scope || first.kind() != operation.kind() {
            let message = format!("`{}` is also the id of an operation in another scope", written.id);
            return Err(Problem::at(written.id, message));
        }
        let ends = routers[usize::from(operation.is_part())].entry(&operation.route);
        let is_same = |other: &&Operation| {
            (&other.method, &other.upgrade) == (&operation.method, &operation.upgrade)
                && other.is_unconditional()
                && operation.is_unconditional()
                && other.hosts.iter().any(|host| operation.hosts.contains(host))
        };
        if let Some(other) = ends.iter().map(|&index| &operations[index]).find(is_same) {
            return Err(Problem::at(&written.path, format!("`{}` has the same route", other.id))
                .help("tell them apart with `when`"));
        }
        ends.push(operation.index);
        ends.sort_by_key(|&index| operations[index].is_unconditional());
    }
    Ok(routers)
}
