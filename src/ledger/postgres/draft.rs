//! What a transaction has written and not yet sent, so that a whole group takes one statement.

use std::{borrow::Cow, collections::BTreeMap};

use super::session::{Session, Values};
use crate::{
    ledger::store::{Result, Row},
    model::Digest,
};

/// An index entry holds at most 2,700 bytes, and an agent chooses the name of a resource.
const MAX_SLOT: usize = 1024;

const WRITE: &str = "
    WITH appended AS (
        INSERT INTO viewgate_records SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::text[])
    ), written AS (
        SELECT * FROM unnest($5::text[], $6::bytea[], $7::bytea[], $8::text[], $9::bigint[])
        AS written (kind, slot, long_key, value, expires)
    ), deleted AS (
        DELETE FROM viewgate_state AS state USING written
        WHERE written.value IS NULL AND state.kind = written.kind AND state.slot = written.slot
    ), noted AS (
        INSERT INTO viewgate_changes SELECT $10, $5, ARRAY(SELECT coalesce(long_key, slot) FROM written)
    )
    INSERT INTO viewgate_state SELECT * FROM written WHERE value IS NOT NULL
    ON CONFLICT (kind, slot) DO UPDATE SET value = excluded.value, expires = excluded.expires";

/// What a key is filed under. It is bytes because text can't hold a NUL, and a long key keeps its start, for scans.
pub(super) fn slot(key: &str) -> Cow<'_, [u8]> {
    match key.as_bytes() {
        short if short.len() <= MAX_SLOT => short.into(),
        long => [&long[..MAX_SLOT], &Digest::of(long).0].concat().into(),
    }
}

/// A value, with its expiry. `None` deletes.
type Written = Option<(String, Option<i64>)>;

#[derive(Default)]
pub(super) struct Draft {
    pub records: Vec<Row>,
    pub state: BTreeMap<(String, String), Written>,
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.state.is_empty()
    }

    /// Sends it as the change with that number, followed by `then`.
    pub fn send(self, session: &mut Session, number: i64, then: &[(&'static str, Values<'_>)]) -> Result<()> {
        fn column<'a, T, U>(all: impl IntoIterator<Item = &'a T>, pick: impl Fn(&'a T) -> U) -> Vec<U>
        where
            T: 'a,
        {
            all.into_iter().map(pick).collect()
        }
        let (records, keys, written) = (&self.records, || self.state.keys(), || self.state.values());
        let slots = column(keys(), |(_, key)| slot(key));
        let values: Values<'_> = &[
            &column(records, |row| row.seq.cast_signed()),
            &column(records, |row| row.view.as_deref()),
            &column(records, |row| row.version.map(u64::cast_signed)),
            &column(records, |row| row.line.as_str()),
            &column(keys(), |(kind, _)| kind.as_str()),
            &column(&slots, |slot| &slot[..]),
            &column(keys(), |(_, key)| (key.len() > MAX_SLOT).then_some(key.as_bytes())),
            &column(written(), |one| one.as_ref().map(|(value, _)| value.as_str())),
            &column(written(), |one| one.as_ref().and_then(|(_, expires)| *expires)),
            &number,
        ];
        session.query(&[&[(WRITE, values)], then].concat()).map(drop)
    }
}
