//! The statements that change the database.

use jiff::Timestamp;
use rusqlite::types::Type;
use rusqlite::{Connection, Error, OptionalExtension, Result, params};
use windrose_core::log::store::{Appended, Batch, DEDUPE_WINDOW, Expect, Span, StoreError};
use windrose_core::log::stored::encode_event;
use windrose_core::model::{Channel, Cursor, Digest, Entry, IndexKey, Receipt};

use super::reads::{self, cursor, seq};
use super::space;

/// A batch that is encoded on the sender's thread, since all senders share the one that writes.
pub(super) struct Rows {
    batch: Batch,
    bodies: Vec<String>,
}

impl Rows {
    pub(super) fn of(batch: Batch) -> Result<Self, StoreError> {
        let bodies = batch
            .events
            .iter()
            .map(|event| encode_event(event))
            .collect::<Result<_, _>>()?;
        Ok(Self { batch, bodies })
    }

    pub(super) fn size(&self) -> usize {
        let placed = self
            .batch
            .events
            .iter()
            .flat_map(|event| placements(&event.channel))
            .map(|(key, _)| key.len());
        self.bodies.iter().map(String::len).chain(placed).sum()
    }
}

/// One transaction, shared by all the writes that were waiting.
pub(super) struct Commit<'a> {
    pub(super) connection: &'a Connection,
    now: Timestamp,
    pub(super) head: Cursor,
    pub(super) appended: Vec<Entry>,
    /// No event after this has been removed.
    pub(super) trimmed_through: Option<Cursor>,
    pub(super) erases_earlier_values: bool,
}

impl<'a> Commit<'a> {
    pub(super) fn new(connection: &'a Connection, now: Timestamp, head: Cursor) -> Self {
        Self {
            connection,
            now,
            head,
            appended: Vec::new(),
            trimmed_through: None,
            erases_earlier_values: false,
        }
    }

    pub(super) fn append(&mut self, Rows { batch, bodies }: Rows) -> Result<Appended> {
        if let Some(key) = batch.dedupe
            && let Some(first) = self.seen(key)?
        {
            return Ok(first);
        }
        let mut insert = self
            .connection
            .prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?)")?;
        let mut place = self
            .connection
            .prepare_cached("INSERT INTO placements VALUES (?, ?, ?)")?;
        let mut receipts = Vec::with_capacity(bodies.len());
        for (event, body) in batch.events.into_iter().zip(bodies) {
            let seq = seq(self.head) + 1;
            insert.execute(params![
                seq,
                event.id.as_bytes(),
                event.channel.key().as_bytes(),
                event.content.key,
                body
            ])?;
            for (channel, below) in placements(&event.channel) {
                place.execute(params![channel, below, seq])?;
            }
            for key in IndexKey::all_of(&event) {
                let mut index = self
                    .connection
                    .prepare_cached("INSERT INTO index_keys VALUES (?, ?)")?;
                index.execute(params![key.as_bytes(), seq])?;
            }
            self.head = cursor(seq);
            receipts.push(Receipt {
                id: event.id,
                cursor: self.head,
            });
            self.appended.push(Entry {
                cursor: self.head,
                event,
            });
        }
        if let Some(key) = batch.dedupe {
            self.note_seen(key, batch.fingerprint, &receipts)?;
        }
        Ok(Appended::new(receipts))
    }

    /// Stores events from another store, each under the cursor that it had there.
    pub(super) fn import(&mut self, entries: Vec<Entry>) -> Result<()> {
        for Entry { cursor, event } in entries {
            self.head = cursor.just_before();
            let batch = Batch {
                events: vec![event],
                ..Batch::default()
            };
            let rows =
                Rows::of(batch).map_err(|error| Error::ToSqlConversionFailure(error.into()))?;
            self.append(rows)?;
        }
        Ok(())
    }

    fn seen(&self, key: Digest) -> Result<Option<Appended>> {
        let mut by_key = self
            .connection
            .prepare_cached("SELECT receipts, fingerprint FROM seen WHERE key = ?")?;
        let first = by_key.query_row([key.as_bytes()], |row| {
            let receipts = serde_json::from_slice(row.get_ref(0)?.as_bytes()?)
                .map_err(|error| Error::FromSqlConversionFailure(0, Type::Text, error.into()))?;
            let written: Option<String> = row.get(1)?;
            let first_fingerprint = written.and_then(|written| written.parse().ok());
            Ok(Appended {
                receipts,
                repeat: true,
                first_fingerprint,
            })
        });
        first.optional()
    }

    /// Each new key also clears up to two old ones, so the table needs no sweep of its own.
    fn note_seen(
        &self,
        key: Digest,
        fingerprint: Option<Digest>,
        receipts: &[Receipt],
    ) -> Result<()> {
        let receipts = serde_json::to_string(receipts)
            .map_err(|error| Error::ToSqlConversionFailure(error.into()))?;
        let now = self.now.as_second();
        let mut clear = self.connection.prepare_cached(
            "DELETE FROM seen WHERE age < (SELECT min(age) FROM seen) + 2 AND time < ?",
        )?;
        clear.execute([now - DEDUPE_WINDOW.as_secs().cast_signed()])?;
        let mut insert = self.connection.prepare_cached(
            "INSERT INTO seen (key, time, receipts, fingerprint) VALUES (?, ?, ?, ?)",
        )?;
        let fingerprint = fingerprint.map(|digest| digest.to_string());
        insert.execute(params![key.as_bytes(), now, receipts, fingerprint])?;
        Ok(())
    }

    pub(super) fn trim(&mut self, spans: &[Span]) -> Result<()> {
        let last = spans
            .iter()
            .map(|span| span.through)
            .max()
            .unwrap_or_default();
        self.trimmed_through = self.trimmed_through.max(Some(last));
        let prepare = |sql| self.connection.prepare_cached(sql);
        let mut list = prepare(
            "SELECT seq FROM placements WHERE channel = ? AND below = 0 AND seq > ? AND seq <= ?",
        )?;
        let mut delete = prepare("DELETE FROM events WHERE seq = ?")?;
        let mut delete_placement =
            prepare("DELETE FROM placements WHERE channel = ? AND below = ? AND seq = ?")?;
        let mut delete_keys = prepare("DELETE FROM index_keys WHERE seq = ?")?;
        for Span {
            channel,
            after,
            through,
        } in spans
        {
            let old = list.query_map(
                params![channel.key().as_bytes(), seq(*after), seq(*through)],
                |row| row.get(0),
            )?;
            for seq in old.collect::<Result<Vec<i64>>>()? {
                delete.execute([seq])?;
                delete_keys.execute([seq])?;
                for (channel, below) in placements(channel) {
                    delete_placement.execute(params![channel, below, seq])?;
                }
            }
        }
        self.forget_keys(self.now.as_second() - DEDUPE_WINDOW.as_secs().cast_signed())?;
        prepare("UPDATE head SET seq = ?")?.execute([seq(self.head)])?;
        space::give_back(self.connection)
    }

    pub(super) fn forget_keys(&self, before_second: i64) -> Result<()> {
        let sql = "DELETE FROM seen WHERE age < (SELECT min(age) FROM seen) + 4096 AND time < ?";
        self.connection
            .prepare_cached(sql)?
            .execute([before_second])?;
        Ok(())
    }

    pub(super) fn swap(
        &mut self,
        key: String,
        expected: Expect,
        value: Option<Vec<u8>>,
    ) -> Result<bool> {
        if expected != Expect::Anything {
            let current = reads::record(self.connection, &key)?;
            if !expected.is_met_by(current.map(|record| record.revision)) {
                return Ok(false);
            }
        }
        // A revision is random. A counter would start over when a record is deleted and made again,
        // and so fool a stale writer.
        let set = "REPLACE INTO records VALUES (?, ?, random())";
        match value {
            Some(value) => self
                .connection
                .prepare_cached(set)?
                .execute(params![key, value])?,
            None => self
                .connection
                .prepare_cached("DELETE FROM records WHERE key = ?")?
                .execute([&key])?,
        };
        Ok(true)
    }
}

/// The `channel` and `below` of the rows that place an event on `channel`.
fn placements(channel: &Channel) -> impl Iterator<Item = (&[u8], bool)> {
    let lineage = channel
        .lineage()
        .enumerate()
        .map(|(up, key)| (key.as_bytes(), up > 0));
    lineage.filter(|(key, below)| !(*below && key.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sqlite::format;

    #[test]
    fn a_dedupe_key_lasts_for_its_window_and_is_then_cleared() {
        let folder = tempfile::tempdir().unwrap();
        let connection = format::open(&folder.path().join("windrose.db")).unwrap();
        let is_repeat = |key: &[u8], day: i64| {
            let now = Timestamp::from_second(day * 24 * 3600).unwrap();
            let mut commit = Commit::new(&connection, now, Cursor::START);
            let batch = Batch {
                dedupe: Some(Digest::of(&[key])),
                ..Batch::default()
            };
            commit.append(Rows::of(batch).unwrap()).unwrap().repeat
        };
        assert!(!is_repeat(b"a", 0) && !is_repeat(b"b", 7) && is_repeat(b"a", 7));
        assert!(!is_repeat(b"c", 8) && !is_repeat(b"a", 8) && is_repeat(b"b", 8));
        Commit::new(&connection, Timestamp::MAX, Cursor::START)
            .forget_keys(8 * 24 * 3600)
            .unwrap();
        assert!(!is_repeat(b"b", 8) && is_repeat(b"c", 8));
    }
}
