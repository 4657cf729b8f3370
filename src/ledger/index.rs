//! For each block of records, which of them have each term. It is written once, with the block's last record.
//!
//! A block with no index is read whole, so nothing depends on the index being there.

use std::ops::Range;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD as BASE64};

use super::{
    Books, Query, Row,
    store::{BULK, Result},
    terms::{self, Term},
};

pub(super) const BLOCK: u64 = 2048;
/// Blocks whose keys differ only in their last hexadecimal digit, so that one scan reads them.
pub(super) const SHELF: u64 = 16;
/// A block's terms are spread over this many entries, and a search reads only those that hold its own.
const SHARDS: u32 = 16;
/// The entry that holds a block's earliest and latest time.
const TIMES: &str = "times";
/// Bounds the memory of a block of very large records, which then gets no index.
const MAX_POSTINGS: usize = 1 << 19;
const BITMAP_BYTES: usize = BLOCK as usize / 8;
/// How many records are read at once.
pub(super) const RUN: usize = 256;

/// Some of a block's records, a bit for each.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Members([u8; BITMAP_BYTES]);

impl Members {
    pub const ALL: Self = Self([u8::MAX; _]);
    pub const NONE: Self = Self([0; _]);

    fn of(offsets: impl Iterator<Item = u16>) -> Self {
        let mut members = Self::NONE;
        offsets.for_each(|at| members.0[usize::from(at / 8) % BITMAP_BYTES] |= 1 << (at % 8));
        members
    }

    fn keep(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own &= other);
    }

    pub fn has(&self, seq: u64) -> bool {
        self.0[(seq % BLOCK / 8) as usize] & (1 << (seq % 8)) != 0
    }
}

/// The index of the block that is being written, as far as this process has followed it.
#[derive(Default)]
pub(super) struct Draft {
    block: u64,
    /// The first record that it lacks.
    next: u64,
    times: Option<(String, String)>,
    /// Each term's low bits and its record's place in the block. They are grouped only at the end, in one go, because
    /// between requests a table of them would not stay in the processor's cache.
    postings: Vec<(u32, u16)>,
}

impl Draft {
    fn restart(&mut self, block: u64) {
        self.postings.clear();
        (self.block, self.next, self.times) = (block, (block * BLOCK).max(1), None);
    }

    fn add(&mut self, seq: u64, line: &str) {
        let offset = (seq % BLOCK) as u16;
        let at = terms::of_record(line, &mut |term| {
            if self.postings.len() < MAX_POSTINGS {
                self.postings.push((term as u32, offset));
            }
        });
        // A clock can be set back. The times have one length, so they compare as text.
        match &mut self.times {
            Some((earliest, _)) if *at < **earliest => (*at).clone_into(earliest),
            Some((_, latest)) if *at > **latest => (*at).clone_into(latest),
            Some(_) => {}
            none => *none = Some((at.to_string(), at.to_string())),
        }
        self.next = seq + 1;
    }

    /// Each term is its low 32 bits, a count, and that many offsets or else a bitmap, whichever is shorter.
    fn shards(&mut self) -> [Vec<u8>; SHARDS as usize] {
        let mut shards: [Vec<u8>; _] = Default::default();
        self.postings.sort_by_key(|(term, _)| *term);
        self.postings.dedup();
        for group in self.postings.chunk_by(|a, b| a.0 == b.0) {
            let (term, offsets) = (group[0].0, group.iter().map(|(_, offset)| *offset));
            let shard = &mut shards[(term % SHARDS) as usize];
            shard.extend(term.to_le_bytes());
            shard.extend((group.len() as u16).to_le_bytes());
            match group.len() * 2 < BITMAP_BYTES {
                true => shard.extend(offsets.flat_map(u16::to_le_bytes)),
                false => shard.extend(Members::of(offsets).0),
            }
        }
        shards
    }
}

/// `None` if the shard is damaged.
fn members(mut shard: &[u8], term: Term) -> Option<Members> {
    while !shard.is_empty() {
        let (key, rest) = shard.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let length = (usize::from(u16::from_le_bytes(*count)) * 2).min(BITMAP_BYTES);
        let (list, rest) = rest.split_at_checked(length)?;
        if u32::from_le_bytes(*key) == term as u32 {
            let offsets = list.as_chunks().0.iter().map(|offset| u16::from_le_bytes(*offset));
            return Some(list.try_into().map_or_else(|_| Members::of(offsets), Members));
        }
        shard = rest;
    }
    Some(Members::NONE)
}

fn key(entry: impl std::fmt::Display, block: u64) -> String {
    format!("{entry}/{block:012x}")
}

/// The records of one shelf that may have what is wanted.
pub(super) struct Candidates {
    pub blocks: [Members; SHELF as usize],
    /// How much of the index was read for this.
    pub bytes: usize,
}

impl Books {
    /// Takes in the record that was just appended.
    pub(super) fn index(&mut self, seq: u64, line: &str) -> Result<()> {
        let block = seq / BLOCK;
        if self.draft.block != block || self.draft.next == 0 {
            self.draft.restart(block);
        }
        if self.draft.next == seq {
            self.draft.add(seq, line);
        }
        if seq % BLOCK < BLOCK - 1 {
            return Ok(());
        }
        // Other processes wrote some of the block.
        for first in (self.draft.next..=seq).step_by(RUN) {
            for row in self.run_of(first..(first + RUN as u64).min(seq + 1))? {
                self.draft.add(row.seq, &row.line);
            }
        }
        if let Some((earliest, latest)) =
            self.draft.times.as_ref().filter(|_| self.draft.postings.len() < MAX_POSTINGS)
        {
            self.store.put(BULK, &key(TIMES, block), &format!("{earliest} {latest}"), None)?;
            for (number, shard) in self.draft.shards().iter().enumerate() {
                self.store.put(BULK, &key(number, block), &BASE64.encode(shard), None)?;
            }
        }
        Ok(())
    }

    /// Of the blocks that end among these records, which have been pruned.
    pub(super) fn forget_index(&mut self, numbers: Range<u64>) -> Result<()> {
        for block in numbers.start / BLOCK..numbers.end / BLOCK {
            let keys = (0..SHARDS).map(|shard| key(shard, block)).chain([key(TIMES, block)]);
            keys.into_iter().try_for_each(|key| self.store.delete(BULK, &key))?;
        }
        Ok(())
    }

    /// The records with these numbers, of those that the store still has.
    pub(super) fn run_of(&mut self, numbers: Range<u64>) -> Result<Vec<Row>> {
        let (after, limit) = (numbers.start.saturating_sub(1), (numbers.end - numbers.start) as u32);
        let mut rows = self.store.rows(&Query { view: None, after, limit, newest: false })?;
        rows.retain(|row| numbers.contains(&row.seq));
        Ok(rows)
    }

    /// `overlaps` is asked about each block's earliest and latest time.
    pub(super) fn candidates(
        &mut self,
        shelf: u64,
        terms: &[Term],
        overlaps: impl Fn(&str, &str) -> bool,
    ) -> Result<Candidates> {
        let mut found = Candidates { blocks: [Members::ALL; _], bytes: 0 };
        self.narrow(&mut found, key(TIMES, shelf * SHELF), |times| {
            let (earliest, latest) = times.split_once(' ')?;
            (!overlaps(earliest, latest)).then_some(Members::NONE)
        })?;
        for &term in terms {
            self.narrow(&mut found, key(term as u32 % SHARDS, shelf * SHELF), |shard| {
                members(&BASE64.decode(shard).ok()?, term)
            })?;
        }
        Ok(found)
    }

    fn narrow(
        &mut self,
        found: &mut Candidates,
        mut first: String,
        read: impl Fn(&str) -> Option<Members>,
    ) -> Result<()> {
        if found.blocks.iter().all(|block| *block == Members::NONE) {
            return Ok(());
        }
        first.pop();
        for (key, value) in self.store.scan(BULK, &first)? {
            found.bytes += value.len();
            let place = key.chars().next_back().and_then(|digit| digit.to_digit(SHELF as u32));
            if let Some(block) = place.and_then(|place| found.blocks.get_mut(place as usize))
                && *block != Members::NONE
                && let Some(members) = read(&value)
            {
                block.keep(&members);
            }
        }
        Ok(())
    }
}
