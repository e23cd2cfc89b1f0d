//! The queries.

use std::collections::BTreeSet;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use windrose_core::log::store::{Lookup, PAGE_BYTES, Page, Record, Revision};
use windrose_core::log::stored::decode_event;
use windrose_core::model::{Channel, Cursor, Depth, Entry, IndexKey, Scope};

use crate::damage::DamagedEvents;

pub(super) fn seq(cursor: Cursor) -> i64 {
    i64::try_from(cursor.position()).unwrap_or(i64::MAX)
}

pub(super) fn cursor(seq: i64) -> Cursor {
    Cursor::from_position(seq.cast_unsigned())
}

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
            let mut seqs = BTreeSet::new();
            let range = (seq(after), seq(head));
            for scope in scopes {
                let selected = select(self.connection, scope, End::Oldest, range, limit)?;
                seqs.extend(selected);
            }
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
            let seqs = select(self.connection, scope, End::Newest, (0, through), limit)?;
            let (mut entries, last) = self.load(seqs.into_iter().rev().take(limit))?;
            entries.reverse();
            match last {
                Some(damaged) if entries.is_empty() => through = damaged - 1,
                _ => return Ok(entries),
            }
        }
    }

    /// Hops from name to name in the index, so a busy channel costs no more than a quiet one.
    pub(super) fn newest_by_channel(
        &self,
        top: &Channel,
        after: Option<&Channel>,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let prepare = |sql| self.connection.prepare_cached(sql);
        let mut first_from = prepare("SELECT min(channel) FROM placements WHERE channel >= ?")?;
        let mut newest =
            prepare("SELECT max(seq) FROM placements WHERE channel = ? AND below = 0")?;
        let just_after = |key: &[u8]| [key, &[0]].concat();
        let top = top.key().as_bytes();
        let mut from = top.to_vec();
        if let Some(after) = after {
            from = from.max(just_after(after.key().as_bytes()));
        }
        let mut seqs = Vec::new();
        while seqs.len() < limit {
            let key: Option<Vec<u8>> = first_from.query_row([&from], |row| row.get(0))?;
            let Some(key) = key.filter(|key| key.starts_with(top)) else {
                break;
            };
            let seq: Option<i64> = newest.query_row([&key], |row| row.get(0))?;
            seqs.extend(seq);
            from = just_after(&key);
        }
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

#[derive(Clone, Copy)]
enum End {
    Oldest,
    Newest,
}

/// The events of a scope in a half-open range: at least the `limit` nearest to one end of it.
fn select(
    connection: &Connection,
    scope: &Scope,
    end: End,
    range: (i64, i64),
    limit: usize,
) -> Result<BTreeSet<i64>> {
    let (after, through) = range;
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    let order = match end {
        End::Oldest => "seq > ? AND seq <= ? ORDER BY seq LIMIT ?",
        End::Newest => "seq > ? AND seq <= ? ORDER BY seq DESC LIMIT ?",
    };
    let below_values: &[bool] = match scope.depth {
        Depth::Tree if scope.channel.is_root() => {
            let mut all =
                connection.prepare_cached(&format!("SELECT seq FROM events WHERE {order}"))?;
            return all
                .query_map([after, through, limit], |row| row.get(0))?
                .collect();
        }
        Depth::Tree => &[false, true],
        Depth::Exact => &[false],
    };
    let mut placed = connection.prepare_cached(&format!(
        "SELECT seq FROM placements WHERE channel = ? AND below = ? AND {order}"
    ))?;
    let mut seqs = BTreeSet::new();
    let channel = scope.channel.key().as_bytes();
    for below in below_values {
        let parameters = params![channel, below, after, through, limit];
        for seq in placed.query_map(parameters, |row| row.get(0))? {
            seqs.insert(seq?);
        }
    }
    Ok(seqs)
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
