//! Runs policy tests: the proxy's own decision and the ledger's own budgets, with no origin and no home.

use serde::Serialize;

use super::offline::{Explanation, Judge, Request, Ruling};
use crate::{
    config::{Report, Step, Suite, Test},
    ledger::{Fault, Rehearsal, Usage},
    model::{Labels, Param, Text},
};

#[derive(Serialize)]
pub struct Failure {
    pub problem: Report,
    /// How the request was decided.
    pub explanation: Explanation,
}

/// A sequence ends at its first failure, since the rest builds on that step.
pub fn run(suite: &Suite, test: &Test) -> Result<Option<Box<Failure>>, Fault> {
    let mut judge = Judge::new(&suite.policy, std::slice::from_ref(&test.agent), test.labels);
    let mut budgets = Rehearsal::new()?;
    for (at, step) in test.steps.iter().enumerate() {
        budgets.wait(step.after);
        let request = Request::new(step.method.as_str(), &step.url, step.headers.clone(), step.body.clone());
        for round in 1..=step.repeat {
            let mut explanation = judge.explain(&request, &step.facts);
            let is_followed = at + 1 < test.steps.len() || round < step.repeat;
            let missing = missing_facts(step, &explanation, is_followed.then_some(judge.labels));
            if explanation.ruling == Ruling::ALLOWED || (explanation.ruling == Ruling::HELD && step.approve) {
                judge.labels = judge.labels.join(send(step, &mut explanation, &mut budgets)?);
            }
            let title = match step.repeat {
                1 => test.name.clone(),
                all => format!("{} (request {round} of {all})", test.name),
            };
            let problem = match missing.is_empty() {
                true => mismatch(suite, step, &explanation, &title),
                false => Some(suite.report(
                    step.place.clone(),
                    format!("{title}: the proxy would look up more than `facts` gives"),
                    format!("give {} in `facts`, or say `lookups_fail = true`", missing.join(", ")),
                )),
            };
            if let Some(problem) = problem {
                return Ok(Some(Box::new(Failure { problem, explanation })));
            }
        }
    }
    Ok(None)
}

/// Without them a request is refused, or its answer is of the worst labels, and a test would pass for the wrong reason.
/// `held` is what the view holds, if a later request depends on that.
fn missing_facts(step: &Step, explanation: &Explanation, held: Option<Labels>) -> Vec<Text> {
    let labels_hang = held.is_some_and(|held| {
        let mut calls = explanation.permitted.iter().map(|(call, _)| call);
        calls.any(|call| held.join(call.labels(Labels::WORST)) != held.join(call.labels(Labels::default())))
    });
    let mut missing = Vec::new();
    if !step.lookups_fail && (explanation.hangs_on_a_lookup || labels_hang) {
        missing.clone_from(&explanation.not_looked_up);
    }
    // The proxy asks the origin what a push does.
    if !step.lookups_fail && step.is_push && explanation.reach.is_some() {
        let all = explanation.parts.iter().map(|part| &part.params).chain([&explanation.params]);
        let unresolved =
            all.flat_map(|params| params.public()).filter(|(_, param)| **param == Param::Unresolved);
        missing.extend(
            unresolved.map(|(name, _)| name.into()).filter(|name| name == "path" || name == "action"),
        );
    }
    missing.sort_unstable();
    missing.dedup();
    missing
}

/// Charges the budgets, and returns the labels of what the agent is shown.
fn send(step: &Step, explanation: &mut Explanation, budgets: &mut Rehearsal) -> Result<Labels, Fault> {
    let (mut shown, (items, bytes)) = (Labels::default(), step.response);
    for (call, permit) in std::mem::take(&mut explanation.permitted) {
        let limits = permit.limits();
        let spent = (Usage::of(&call, &limits).map_err(Fault::from))
            .and_then(|usage| budgets.spend(&limits, &usage))
            .and_then(|()| budgets.spend(&limits, &Usage { items, bytes, ..Usage::default() }));
        match spent {
            Ok(()) => shown = shown.join(call.labels(Labels::WORST)),
            Err(Fault::Refused(refusal)) => explanation.refuse(&refusal),
            Err(fault) => return Err(fault),
        }
    }
    Ok(shown)
}

fn mismatch(suite: &Suite, step: &Step, explanation: &Explanation, title: &str) -> Option<Report> {
    let told = serde_json::json!(explanation);
    let wrong = step.expected.iter().find(|one| {
        !told[one.key].as_str().is_some_and(|found| found.eq_ignore_ascii_case(one.value.trim()))
    })?;
    let found = told[wrong.key].as_str().map_or("it has none".to_owned(), |value| format!("it is `{value}`"));
    Some(suite.report(
        wrong.place.clone(),
        format!("{title}: the {} is not `{}`", wrong.key, wrong.value),
        found,
    ))
}
