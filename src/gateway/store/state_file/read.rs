//! Reads the state file a block at a time.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use aws_lc_rs::digest::SHA256_OUTPUT_LEN;
use serde::de::DeserializeOwned;

use super::format::{ANY_VERSION, BLOCK, FIRST_LINE, checksum};
use crate::gateway::store::bans::{Ban, Bans};
use crate::limit::{Kind, Learned, Memory, Nanos, Quota, Rule, Selection, Stored, Taken};
use crate::policy::{LimitPolicy, Policy};

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("is damaged")]
    Damaged,
    #[error("is damaged, or from a later version")]
    UnknownVersion,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) struct Restored {
    pub(super) limits: usize,
    pub(super) upstreams: Vec<(String, Learned)>,
}

/// Gives the policy's limits and the bans all that the file has, or else nothing.
pub(super) fn read(
    file: impl Read + Seek,
    policy: &mut Policy,
    bans: &Bans,
    now: Nanos,
) -> Result<Restored, ReadError> {
    let tables = policy.limits.iter_mut().flat_map(LimitPolicy::tables_mut);
    let mut wanted: HashMap<_, _> = tables.map(|(id, limit, rule)| (id, (limit, rule))).collect();
    let mut filled = Vec::new();
    let new_memory = |identity: &str, seed| {
        let (limit, rule) = wanted.remove(identity)?;
        let memory = Arc::new(Memory::new(limit.kind, rule.max_keys, seed));
        filled.push((limit, memory.clone()));
        Some((memory, *rule))
    };
    let restored = read_into(file, new_memory, bans, now)?;
    filled.into_iter().for_each(|(limit, memory)| limit.memory = memory);
    Ok(restored)
}

/// `memory_for` gives an empty memory for a limit's identity and seed, if the limit is wanted.
pub(super) fn read_into(
    mut file: impl Read + Seek,
    mut memory_for: impl FnMut(&str, [u8; 16]) -> Option<(Arc<Memory>, Rule)>,
    bans: &Bans,
    now: Nanos,
) -> Result<Restored, ReadError> {
    let (version, end) = verify(&mut file)?;
    let mut input = Input { file, end, block: Vec::new(), block_start: 0, used: 0 };
    input.go_to(FIRST_LINE.len() as u64);
    let mut limits = 0;
    for _ in 0..input.value::<u64>()? {
        let (identity, seed): (String, _) = input.value()?;
        let Some((memory, rule)) = memory_for(&identity, seed) else {
            skip_limit(&mut input)?;
            continue;
        };
        let length = Length::Bytes(input.value()?);
        read_table(&mut input, length, memory.stored_counts(), &rule, now)?;
        let length = Length::Keys(input.value()?);
        read_table(&mut input, length, memory.stored_bans(), &rule, now)?;
        limits += 1;
    }
    let networks: Vec<(String, Ban)> = if version >= 2 { input.value()? } else { Vec::new() };
    let count = if version >= 3 { input.value::<u64>()? } else { 0 };
    let upstreams = (0..count).map(|_| input.value()).collect::<Result<_, _>>()?;

    bans.networks.merge(networks, now);
    bans.enforce(now);
    Ok(Restored { limits, upstreams })
}

/// Its version, and where its checksum starts.
fn verify(file: &mut (impl Read + Seek)) -> Result<(u8, u64), ReadError> {
    let end = file.seek(SeekFrom::End(0))?.saturating_sub(SHA256_OUTPUT_LEN as u64);
    let (mut first_line, mut sum) = (Vec::new(), [0; SHA256_OUTPUT_LEN]);
    file.rewind()?;
    file.take(end.min(FIRST_LINE.len() as u64)).read_to_end(&mut first_line)?;
    let version = match first_line.strip_prefix(ANY_VERSION) {
        Some([digit @ b'1'..=b'3', b'\n']) => digit - b'0',
        Some(_) => return Err(ReadError::UnknownVersion),
        None => return Err(ReadError::Damaged),
    };
    let expected = checksum(file, end)?;
    file.read_exact(&mut sum)?;
    if expected.as_ref() == sum { Ok((version, end)) } else { Err(ReadError::Damaged) }
}

fn read_table(
    input: &mut Input<impl Read + Seek>,
    length: Length,
    table: &dyn Stored,
    rule: &Rule,
    now: Nanos,
) -> Result<(), ReadError> {
    let (start, mut ranks) = (input.position(), [0; 256]);
    input.each(length, |saved| {
        let (rank, rest) = table.rank(saved, &rule.quota, now)?;
        rank.inspect(|rank| ranks[usize::from(*rank)] += 1);
        Ok(((), rest))
    })?;
    let live: usize = ranks.iter().sum();
    table.reserve(live.min(rule.max_keys), live.saturating_sub(rule.max_keys));
    input.go_to(start);
    let Some(mut selection) = Selection::new(&ranks, rule.max_keys) else {
        return input.each(length, |saved| table.restore(saved, rule, now));
    };
    input.each(length, |saved| match table.rank(saved, &rule.quota, now)? {
        (Some(rank), _) if selection.takes(rank) => table.restore(saved, rule, now),
        (_, rest) => Ok(((), rest)),
    })
}

fn skip_limit(input: &mut Input<impl Read + Seek>) -> Result<(), ReadError> {
    let counts = input.value()?;
    input.go_to(input.position().saturating_add(counts));
    // Ban records are alike for every limit.
    let (records, any) = (Length::Keys(input.value()?), Memory::new(Kind::Concurrency, 1, [0; 16]));
    let quota = Quota::slots(1);
    input.each(records, |saved| Ok(((), any.stored_bans().rank(saved, &quota, 0)?.1)))
}

#[derive(Clone, Copy)]
enum Length {
    Bytes(u64),
    Keys(u64),
}

struct Input<F> {
    file: F,
    /// Of the contents.
    end: u64,
    block: Vec<u8>,
    block_start: u64,
    used: usize,
}

impl<F: Read + Seek> Input<F> {
    fn position(&self) -> u64 {
        self.block_start + self.used as u64
    }

    fn go_to(&mut self, position: u64) {
        match position.checked_sub(self.block_start).filter(|at| *at <= self.block.len() as u64) {
            Some(used) => self.used = used as usize,
            None => (self.block, self.block_start, self.used) = (Vec::new(), position, 0),
        }
    }

    fn value<T: DeserializeOwned>(&mut self) -> Result<T, ReadError> {
        self.take(|bytes| postcard::take_from_bytes(bytes))
    }

    fn each(
        &mut self,
        length: Length,
        mut decode: impl FnMut(&[u8]) -> Taken<'_, ()>,
    ) -> Result<(), ReadError> {
        let end = match length {
            Length::Keys(count) => return (0..count).try_for_each(|_| self.take(&mut decode)),
            Length::Bytes(count) => self.position().saturating_add(count),
        };
        while self.position() < end {
            self.take(&mut decode)?;
        }
        if self.position() == end { Ok(()) } else { Err(ReadError::Damaged) }
    }

    /// `decode` is tried again with more bytes until it has enough.
    fn take<T>(&mut self, mut decode: impl FnMut(&[u8]) -> Taken<'_, T>) -> Result<T, ReadError> {
        loop {
            match decode(&self.block[self.used..]) {
                Ok((value, rest)) => {
                    self.used = self.block.len() - rest.len();
                    return Ok(value);
                }
                Err(postcard::Error::DeserializeUnexpectedEnd) => self.read_more()?,
                Err(_) => return Err(ReadError::Damaged),
            }
        }
    }

    fn read_more(&mut self) -> Result<(), ReadError> {
        let (start, unused) = (self.position(), self.block.len() - self.used);
        let length = self.end.saturating_sub(start).min(BLOCK.max(2 * unused) as u64) as usize;
        if length <= unused {
            return Err(ReadError::Damaged);
        }
        self.block.resize(length, 0);
        (self.block_start, self.used) = (start, 0);
        self.file.seek(SeekFrom::Start(start))?;
        Ok(self.file.read_exact(&mut self.block)?)
    }
}
