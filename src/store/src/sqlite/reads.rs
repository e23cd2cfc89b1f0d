//! The queries.

use std::slice;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use windrose_core::log::store::{Lookup, PAGE_BYTES, Page, Record, Revision};
use windrose_core::log::stored::decode_event;
use windrose_core::model::{Channel, Cursor, Entry, IndexKey, Scope};

use super::numbering::{cursor, seq};
use super::placements::{self, End};
use crate::damage::DamagedEvents;

pub(super) fn head(connection: &Connection) -> Result<Cursor> {
    let sql = "SELECT max(seq, coalesce((SELECT max(seq) FROM events), 0)) FROM head";
    connection.query_row(sql, [], |row| row.get(0)).map(cursor)
}

/// The queries for events, on one snapshot of the database.
pub(super) struct Events<'a> {
    pub(super) connection: &'a Connection,
    pub(super) damaged: &'a DamagedEvents,
}

impl Events<'_> {
    pub(super) fn page(
        &self,
        scopes: &[Scope],
        mut after: Cursor,
        head: Cursor,
        limit: usize,
    ) -> Result<Page> {
        loop {
            let range = (seq(after), seq(head));
            let seqs = placements::select(self.connection, scopes, End::Oldest, range, limit)?;
            let (entries, last) = self.load(seqs.iter().copied().take(limit))?;
            let found_all = seqs.len() < limit && last == seqs.last().copied();
            after = if found_all {
                head.max(after)
            } else {
                last.map_or(after, cursor)
            };
            let were_all_damaged = entries.is_empty() && last.is_some();
            if !were_all_damaged {
                return Ok(Page {
                    entries,
                    next: after,
                });
            }
        }
    }

    pub(super) fn newest(
        &self,
        scope: &Scope,
        through: Cursor,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let mut through = seq(through);
        loop {
            let seqs = placements::select(
                self.connection,
                slice::from_ref(scope),
                End::Newest,
                (0, through),
                limit,
            )?;
            let (mut entries, last) = self.load(seqs.into_iter().rev().take(limit))?;
            entries.reverse();
            match last {
                Some(damaged) if entries.is_empty() => through = damaged - 1,
                _ => return Ok(entries),
            }
        }
    }

    pub(super) fn newest_by_channel(
        &self,
        top: &Channel,
        after: Option<&Channel>,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let seqs = placements::newest_by_channel(self.connection, top, after, limit)?;
        let (entries, _) = self.load(seqs)?;
        Ok(entries)
    }

    pub(super) fn find(&self, wanted: &Lookup) -> Result<Option<Entry>> {
        let prepare = |sql| self.connection.prepare_cached(sql);
        let seq: Option<i64> = match wanted {
            Lookup::Id(id) => prepare("SELECT max(seq) FROM events WHERE id = ?")?
                .query_row([id.as_bytes()], |row| row.get(0))?,
            Lookup::Key(channel, key) => {
                prepare("SELECT max(seq) FROM events WHERE channel = ? AND key = ?")?
                    .query_row(params![channel.key().as_bytes(), key], |row| row.get(0))?
            }
        };
        let (mut entries, _) = self.load(seq)?;
        Ok(entries.pop())
    }

    /// Loads events until a page is full. Also tells the last `seq` that it came to.
    fn load(&self, seqs: impl IntoIterator<Item = i64>) -> Result<(Vec<Entry>, Option<i64>)> {
        let mut by_seq = self
            .connection
            .prepare_cached("SELECT body FROM events WHERE seq = ?")?;
        let mut entries = Vec::new();
        let mut last = None;
        let mut bytes = 0;
        for seq in seqs {
            let event = by_seq.query_row([seq], |row| {
                let body = row.get_ref(0)?.as_bytes()?;
                bytes += body.len();
                Ok(decode_event(body))
            })?;
            match event {
                Ok(event) => entries.push(Entry {
                    cursor: cursor(seq),
                    event: Arc::new(event),
                }),
                // A newer version would have raised the file's format, so whatever cannot be read
                // is damage.
                Err(_) => self.damaged.note(cursor(seq)),
            }
            last = Some(seq);
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok((entries, last))
    }
}

pub(super) fn indexed(
    connection: &Connection,
    key: IndexKey,
    head: Cursor,
    limit: usize,
) -> Result<Vec<Cursor>> {
    let mut newest_first = connection.prepare_cached(
        "SELECT seq FROM index_keys WHERE key = ? AND seq <= ? ORDER BY seq DESC",
    )?;
    let found = newest_first.query_map(params![key.as_bytes(), seq(head)], |row| {
        row.get(0).map(cursor)
    })?;
    let mut cursors: Vec<Cursor> = found.take(limit).collect::<Result<_>>()?;
    cursors.reverse();
    Ok(cursors)
}

pub(super) fn record(connection: &Connection, key: &str) -> Result<Option<Record>> {
    let mut by_key =
        connection.prepare_cached("SELECT key, value, revision FROM records WHERE key = ?")?;
    by_key.query_row([key], to_record).optional()
}

pub(super) fn records(
    connection: &Connection,
    prefix: &str,
    after: &str,
    limit: usize,
) -> Result<Vec<Record>> {
    // No UTF-8 holds the byte FF, so it sorts after every key with the prefix.
    let sql = "SELECT key, value, revision FROM records
               WHERE key >= max(?1, ?2) AND key != ?2 AND key < ?1 || x'FF' ORDER BY key";
    connection
        .prepare_cached(sql)?
        .query_map([prefix, after], to_record)?
        .take(limit)
        .collect()
}

fn to_record(row: &Row<'_>) -> Result<Record> {
    Ok(Record {
        key: row.get(0)?,
        value: row.get(1)?,
        revision: Revision(row.get::<_, i64>(2)?.cast_unsigned()),
    })
}
