//! A file of policy tests. `docs/policy-tools.md` describes each key.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;

use super::{
    Problem, Report, Source, beside,
    conditions::{Conditions, globs},
    schema::{Any, Map, Values},
    values::{Either, List, Name, Period, Size, Spanned, Table, Word, parsed},
};
use crate::{
    model::{Code, Holding, Labels, Reach, Target, Text},
    policy::Policy,
    protocol::git,
};

const MAX_REPEAT: u32 = 100_000;

/// The others come of what an origin answers, or of what a person decides.
const CODES: [Code; 9] = [
    Code::UnknownDestination,
    Code::NotGranted,
    Code::BeyondReach,
    Code::OverBudget,
    Code::Leak,
    Code::ApprovalPending,
    Code::AmbiguousRequest,
    Code::TooLarge,
    Code::RateLimited,
];

/// Policy tests for `viewgate test`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SuiteFile {
    /// The config to test, from this file's folder.
    config: Option<Name>,
    /// The agent of each test that names none.
    agent: Option<Name>,
    /// What lookups would find, for every test.
    #[serde(default)]
    #[schemars(with = "Map<Values>")]
    facts: Conditions,
    #[serde(default)]
    test: Vec<Spanned<TestEntry>>,
}

/// One request, or with `step` several in one view.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct TestEntry {
    name: Option<Name>,
    agent: Option<Name>,
    /// What the view holds at the start.
    holding: Option<Spanned<Word<Holding>>>,
    #[serde(default)]
    step: Vec<Spanned<TestEntry>>,
    /// What lookups would find, by parameter.
    #[serde(default)]
    #[schemars(with = "Map<Values>")]
    facts: Conditions,

    /// `METHOD URL`.
    request: Option<Name>,
    #[serde(default)]
    headers: Table<Name>,
    /// A string as it is, or a table or list as JSON.
    #[schemars(with = "Option<Any>")]
    body: Option<Spanned<Value>>,
    body_file: Option<Name>,
    /// The refs of a git push; `:REF` deletes one.
    push: Option<List>,
    /// Leave unresolved what `facts` doesn't give.
    #[serde(default)]
    lookups_fail: bool,
    /// The size of the answer, for budgets.
    response: Option<ResponseEntry>,
    /// A person approves it, if it is held.
    #[serde(default)]
    approve: bool,
    /// The time that passes before it.
    after: Option<Period>,
    /// Send it this many times.
    repeat: Option<Spanned<u32>>,
    expect: Option<Spanned<Either<Word<Decided>, ExpectEntry>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `items` or `bytes`")]
struct ResponseEntry {
    items: Option<u64>,
    bytes: Option<Size>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Decided {
    Allowed,
    Held,
    Refused,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `decision`, `code`, `reach`, `operation` or `scope`")]
#[schemars(extend("minProperties" = 1))]
struct ExpectEntry {
    decision: Option<Spanned<Word<Decided>>>,
    code: Option<Spanned<Word<Code>>>,
    reach: Option<Spanned<Word<Reach>>>,
    operation: Option<Name>,
    scope: Option<Name>,
    /// Such as `agent.coder.grant[0]`.
    granted_by: Option<Name>,
}

pub struct Suite {
    source: Source,
    pub policy: Arc<Policy>,
    pub tests: Vec<Test>,
}

pub struct Test {
    pub name: String,
    pub line: usize,
    pub agent: Text,
    pub labels: Labels,
    pub steps: Vec<Step>,
}

pub struct Step {
    /// Where its request is written.
    pub place: Range<usize>,
    pub method: Method,
    pub url: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub is_push: bool,
    pub facts: Vec<(Text, Text)>,
    pub lookups_fail: bool,
    /// Its records and its bytes.
    pub response: (u64, u64),
    pub approve: bool,
    pub after: Duration,
    pub repeat: u32,
    pub expected: Vec<Expected>,
}

pub struct Expected {
    /// A field of `explain --json`.
    pub key: &'static str,
    pub value: String,
    pub place: Range<usize>,
}

impl Suite {
    /// `policy` is given the config that the file names, if it names one.
    pub fn load(
        path: &Path,
        policy: impl FnOnce(Option<PathBuf>) -> Result<Arc<Policy>, Report>,
    ) -> Result<Self, Report> {
        let source = Source::read(path)?;
        let file: SuiteFile = source.parse()?;
        if file.test.is_empty() {
            return Err(source.report(&Problem::new(0..0, "this file has no tests").help("add a `[[test]]`")));
        }
        let policy = policy(file.config.as_ref().map(|config| beside(path, config.get_ref())))?;
        let compiler = Compiler { file: &file, source: &source, policy: &policy };
        let (mut tests, mut line, mut counted) = (Vec::new(), 1, 0);
        for entry in &file.test {
            line += source.text[counted..entry.span().start].matches('\n').count();
            counted = entry.span().start;
            tests.push(compiler.test(entry, line).map_err(|problem| source.report(&problem))?);
        }
        Ok(Self { source, policy, tests })
    }

    pub fn report(&self, place: Range<usize>, message: String, help: String) -> Report {
        self.source.report(&Problem::new(place, message).help(help))
    }
}

struct Compiler<'a> {
    file: &'a SuiteFile,
    source: &'a Source,
    policy: &'a Policy,
}

impl Compiler<'_> {
    fn test(&self, written: &Spanned<TestEntry>, line: usize) -> Result<Test, Problem> {
        let entry = written.get_ref();
        if !entry.step.is_empty() && entry.has_step_keys() {
            return Err(Problem::at(written, "a test with steps has no request or expectation of its own")
                .help("move those keys into a `[[test.step]]`"));
        }
        if let Some(step) = entry.step.iter().find(|step| step.get_ref().has_test_keys()) {
            return Err(Problem::at(step, "`agent`, `holding` and `step` belong to the test, not to a step"));
        }
        let steps = if entry.step.is_empty() { std::slice::from_ref(written) } else { &entry.step };
        let steps = steps.iter().map(|step| self.step(step, &entry.facts)).collect::<Result<Vec<_>, _>>()?;
        let unnamed =
            || steps.first().map(|step| format!("{} {}", step.method, step.url)).unwrap_or_default();
        Ok(Test {
            name: entry.name.as_ref().map_or_else(unnamed, |name| name.get_ref().clone()),
            line,
            agent: self.agent(written)?,
            labels: entry.holding.as_ref().map(|word| word.get_ref().0.into()).unwrap_or_default(),
            steps,
        })
    }

    fn agent(&self, test: &Spanned<TestEntry>) -> Result<Text, Problem> {
        let known = || self.policy.agents.keys().map(Text::as_str);
        match (test.get_ref().agent.as_ref().or(self.file.agent.as_ref()), &Vec::from_iter(known())[..]) {
            (Some(name), known) if known.contains(&name.get_ref().as_str()) => Ok(name.get_ref().into()),
            (Some(name), _) => Err(Problem::at(name, format!("the config has no agent `{name}`"))
                .suggest(name.get_ref(), known())),
            (None, [only]) => Ok((*only).into()),
            (None, _) => Err(Problem::at(test, "this test needs an `agent`").suggest("", known())),
        }
    }

    fn step(&self, written: &Spanned<TestEntry>, shared: &Conditions) -> Result<Step, Problem> {
        let entry = written.get_ref();
        let form = "write `request = \"GET https://…\"`";
        let request =
            entry.request.as_ref().ok_or_else(|| Problem::at(written, "this has no `request`").help(form))?;
        let line = request.get_ref().trim().split_once(char::is_whitespace);
        let line = line.and_then(|(method, url)| Some((method.to_uppercase().parse().ok()?, url.trim())));
        let (method, url) =
            line.ok_or_else(|| Problem::at(request, "this is no method and URL").help(form))?;
        let expected = self.expected(written)?;
        // A mistyped URL is refused too, and would pass for the refusal that the test means.
        if expected.iter().all(|one| one.value != Code::AmbiguousRequest.to_string()) {
            url.parse::<Target>().map_err(|why| Problem::at(request, format!("this is no URL: {why}")))?;
        }
        let header = |(name, value)| Ok((parsed::<HeaderName>(name)?, parsed::<HeaderValue>(value)?));
        let response =
            entry.response.as_ref().map(|one| (one.items.unwrap_or(0), one.bytes.map_or(0, |size| size.0)));
        Ok(Step {
            place: request.span(),
            method,
            url: url.to_owned(),
            headers: entry.headers.iter().map(header).collect::<Result<_, Problem>>()?,
            body: self.body(written)?.into(),
            is_push: entry.push.is_some(),
            facts: self.facts([&self.file.facts, shared, &entry.facts])?,
            lookups_fail: entry.lookups_fail,
            response: response.unwrap_or_default(),
            approve: entry.approve,
            after: entry.after.map_or(Duration::ZERO, |period| period.0),
            repeat: match &entry.repeat {
                Some(count) if !(1..=MAX_REPEAT).contains(count.get_ref()) => {
                    return Err(Problem::at(count, format!("`repeat` is from 1 to {MAX_REPEAT}")));
                }
                count => count.as_ref().map_or(1, |count| *count.get_ref()),
            },
            expected,
        })
    }

    fn body(&self, written: &Spanned<TestEntry>) -> Result<Vec<u8>, Problem> {
        let TestEntry { body, body_file, push, .. } = written.get_ref();
        match (body, body_file, push) {
            (None, None, None) => Ok(Vec::new()),
            (Some(body), None, None) => match body.get_ref() {
                Value::String(text) => Ok(text.clone().into()),
                value => serde_json::to_vec(value).map_err(|error| Problem::at(body, error.to_string())),
            },
            (None, Some(name), None) => {
                let path = beside(&self.source.path, name.get_ref());
                fs::read(&path)
                    .map_err(|error| Problem::at(name, format!("can't read {}: {error}", path.display())))
            }
            (None, None, Some(refs)) => {
                let refs = refs.items();
                match refs.iter().find(|name| !name.get_ref().trim_start_matches(':').starts_with("refs/")) {
                    Some(name) => {
                        Err(Problem::at(name, "this is no whole ref").help("write `refs/heads/NAME`"))
                    }
                    None => Ok(git::Push::asking_for(refs.iter().map(|name| name.get_ref().as_str()))),
                }
            }
            _ => Err(Problem::at(written, "a request has only one of `body`, `body_file` and `push`")),
        }
    }

    /// A later table's fact replaces an earlier one's.
    fn facts(&self, tables: [&Conditions; 3]) -> Result<Vec<(Text, Text)>, Problem> {
        let known = || self.policy.connections.iter().flat_map(|one| &one.pack.params).map(Text::as_str);
        let mut facts = Vec::<(Text, Text)>::new();
        for (name, value) in tables.into_iter().flatten() {
            let written = name.get_ref().as_str();
            if !self.policy.connections.iter().any(|one| one.pack.params.contains(written)) {
                let problem = Problem::at(name, format!("no pack of the config has a parameter `{name}`"));
                return Err(problem.suggest(written, known()));
            }
            let values = globs(value).ok().filter(|values| !values.is_empty());
            let values =
                values.ok_or_else(|| Problem::at(value, "a fact is a value, or a list of one or more"))?;
            facts.retain(|(earlier, _)| earlier != written);
            facts.extend(values.into_iter().map(|value| (written.into(), value)));
        }
        Ok(facts)
    }

    fn expected(&self, step: &Spanned<TestEntry>) -> Result<Vec<Expected>, Problem> {
        let nothing = |place| {
            Problem::new(place, "this expects nothing, so it could never fail")
                .help("write `expect = \"allowed\"` or `expect = { code = \"not_granted\" }`")
        };
        let written = step.get_ref().expect.as_ref().ok_or_else(|| nothing(step.span()))?;
        let entry = match written.get_ref() {
            Either::Short(word) => {
                &ExpectEntry { decision: Some(Spanned::new(written.span(), *word)), ..ExpectEntry::default() }
            }
            Either::Long(entry) => entry,
        };
        if let Some(code) = entry.code.as_ref().filter(|code| !CODES.contains(&code.get_ref().0)) {
            return Err(Problem::at(code, format!("a test can't come to `{}`", code.get_ref().0))
                .help("that depends on what the origin answers, or on a person"));
        }
        fn told<T>(
            key: &'static str,
            one: &Option<Spanned<T>>,
            text: impl Fn(&T) -> String,
        ) -> Option<Expected> {
            one.as_ref().map(|one| Expected { key, value: text(one.get_ref()), place: one.span() })
        }
        let all = [
            told("decision", &entry.decision, |word| {
                ["allowed", "held", "refused"][word.0 as usize].to_owned()
            }),
            told("code", &entry.code, |word| word.0.to_string()),
            told("reach", &entry.reach, |word| word.0.to_string()),
            told("operation", &entry.operation, String::clone),
            told("scope", &entry.scope, String::clone),
            told("granted_by", &entry.granted_by, String::clone),
        ];
        Some(Vec::from_iter(all.into_iter().flatten()))
            .filter(|all| !all.is_empty())
            .ok_or_else(|| nothing(written.span()))
    }
}

impl TestEntry {
    fn has_test_keys(&self) -> bool {
        self.agent.is_some() || self.holding.is_some() || !self.step.is_empty()
    }

    fn has_step_keys(&self) -> bool {
        let given =
            [self.request.is_some(), self.body.is_some(), self.body_file.is_some(), self.push.is_some()];
        let more =
            [self.response.is_some(), self.after.is_some(), self.repeat.is_some(), self.expect.is_some()];
        given.contains(&true)
            || more.contains(&true)
            || self.lookups_fail
            || self.approve
            || !self.headers.is_empty()
    }
}
