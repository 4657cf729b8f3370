//! Finding one's way among many views, and in a long one.

use serde::{Deserialize, Serialize};

use super::{
    Books, Fault, Filter, Kind, Query, Records, Row, Search, View, ViewState, books::State, views::Deadline,
};
use crate::model::{Labels, Text};

/// The record at which a family's labels rose, and what they became.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rise {
    pub seq: u64,
    pub labels: Labels,
}

/// Filed under the family's root.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Rises(Vec<Rise>);

impl State for Rises {
    const KIND: &'static str = "rises";
}

impl Books {
    /// The record that raises them is the next to be appended.
    pub(super) fn note_rise(&mut self, view: &View, labels: Labels) -> Result<(), Fault> {
        let seq = self.last_seq()? + 1;
        self.edit_or_new::<Rises>(&view.root)?.0.push(Rise { seq, labels });
        Ok(())
    }

    /// Oldest first, each with its record, which may be of a parent or a child.
    pub fn rises(&mut self, view: &View) -> Result<Vec<(Rise, Option<Row>)>, Fault> {
        let rises = self.get::<Rises>(&view.root)?.map(|rises| rises.0.clone()).unwrap_or_default();
        rises.into_iter().map(|rise| Ok((rise, self.run_of(rise.seq..rise.seq + 1)?.pop()))).collect()
    }

    /// The record of one version of a view, or for version 0 that of its opening.
    pub fn version(&mut self, view: &str, version: u64) -> Result<Option<Row>, Fault> {
        let mut left = self.span(Some(view))?;
        if version == 0 {
            return Ok(self.run_of(left.start..left.start + 1)?.pop().filter(|_| !left.is_empty()));
        }
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            let (view, records) = (Some(view.to_owned()), Records::Only(Kind::Observation));
            let next =
                self.rows(&Query { view: view.clone(), after: middle - 1, limit: 8, newest: false })?;
            let next = match next.into_iter().find(|row| row.version.is_some()) {
                Some(row) => Some(row),
                None => {
                    let filter = Filter { view, records, ..Filter::default() };
                    self.first(Search { filter, within: middle..left.end, limit: 1, newest_first: false })?
                }
            };
            match next {
                Some(row) if row.version == Some(version) => return Ok(Some(row)),
                Some(row) if row.version < Some(version) => left.start = row.seq + 1,
                _ => left.end = middle,
            }
        }
        Ok(None)
    }

    /// A page of the views that were opened before `before`, newest first, and the view that the next page is before.
    pub fn recent_views(
        &mut self,
        agent: Option<&str>,
        before: Option<&str>,
        limit: usize,
    ) -> Result<(Vec<ViewState>, Option<Text>), Fault> {
        let (agent, records) = (agent.map(str::to_owned), Records::Only(Kind::ViewOpened));
        let mut search = Search::newest(Filter { agent, records, ..Filter::default() }, 1);
        if let Some(before) = before {
            search.within.end = self.span(Some(before))?.start;
        }
        let mut views = Vec::new();
        while views.len() <= limit {
            search.limit = limit + 1 - views.len();
            let found = self.search(&search)?;
            for id in found.rows.iter().filter_map(|row| row.view.as_deref()) {
                views.push(self.view(id)?);
            }
            let Some(rest) = found.rest else { break };
            search.within = rest;
        }
        let has_more = views.len() > limit;
        views.truncate(limit);
        let next = views.last().filter(|_| has_more).map(|state| state.view.id.clone());
        Ok((views, next))
    }

    /// As [`Self::recent_views`], of those that are open.
    pub fn open_views(
        &mut self,
        agent: Option<&str>,
        before: Option<&str>,
        limit: usize,
    ) -> Result<(Vec<ViewState>, Option<Text>), Fault> {
        let mut ids = self.unclosed(agent)?;
        ids.retain(|id| before.is_none_or(|before| id.as_str() < before));
        let mut views = Vec::new();
        while let Some(id) = ids.pop() {
            views.extend(Some(self.view(&id)?).filter(|state| state.condition(self.now) == "open"));
            if views.len() == limit && !ids.is_empty() {
                return Ok((views, Some(id.into())));
            }
        }
        Ok((views, None))
    }

    /// The ids of the views that have not been closed, of one agent or of all, oldest first.
    pub fn unclosed(&mut self, agent: Option<&str>) -> Result<Vec<String>, Fault> {
        let all = self.scan::<Deadline>("")?.into_iter();
        Ok(all
            .filter(|(_, deadline)| agent.is_none_or(|agent| deadline.1 == agent))
            .map(|(id, _)| id)
            .collect())
    }
}
