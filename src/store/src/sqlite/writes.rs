//! The statements that change the database.

use jiff::Timestamp;
use rusqlite::{Connection, Error, Result, params};
use windrose_core::log::store::{Appended, Batch, DEDUPE_WINDOW, Expect, Span, StoreError};
use windrose_core::log::stored::encode_event;
use windrose_core::model::{Cursor, Entry, IndexKey, Receipt};

use super::answers::Answers;
use super::numbering::{cursor, seq};
use super::{placements, reads, space};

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
            .flat_map(|event| event.channel.lineage())
            .map(str::len);
        self.bodies.iter().map(String::len).chain(placed).sum()
    }
}

/// One transaction, shared by all the writes that were waiting.
pub(super) struct Commit<'a> {
    pub(super) connection: &'a Connection,
    answers: &'a mut Answers,
    now: Timestamp,
    pub(super) head: Cursor,
    pub(super) appended: Vec<Entry>,
    /// No event after this has been removed.
    pub(super) trimmed_through: Option<Cursor>,
    pub(super) erases_earlier_values: bool,
    /// Somebody waits for all earlier writes, and may then ask what the store takes.
    pub(super) is_flush: bool,
}

impl<'a> Commit<'a> {
    pub(super) fn new(
        connection: &'a Connection,
        answers: &'a mut Answers,
        now: Timestamp,
        head: Cursor,
    ) -> Self {
        Self {
            connection,
            answers,
            now,
            head,
            appended: Vec::new(),
            trimmed_through: None,
            erases_earlier_values: false,
            is_flush: false,
        }
    }

    pub(super) fn append(&mut self, Rows { batch, bodies }: Rows) -> Result<Appended> {
        self.is_flush |= batch.events.is_empty();
        if let Some(key) = batch.dedupe
            && let Some(first) = self.answers.find(self.connection, key)?
        {
            return Ok(first);
        }
        let mut insert = self
            .connection
            .prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)")?;
        let mut receipts = Vec::with_capacity(bodies.len());
        for (event, body) in batch.events.into_iter().zip(bodies) {
            let seq = seq(self.head) + 1;
            insert.execute(params![
                seq,
                event.id.as_bytes(),
                event.channel.key().as_bytes(),
                event.content.key,
                body,
                event.content.stored_file_bytes().cast_signed()
            ])?;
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
            self.answers
                .add(self.connection, key, batch.fingerprint, &receipts, self.now)?;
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

    pub(super) fn trim(&mut self, spans: &[Span]) -> Result<()> {
        let last = spans
            .iter()
            .map(|span| span.through)
            .max()
            .unwrap_or_default();
        self.trimmed_through = self.trimmed_through.max(Some(last));
        placements::catch_up(self.connection)?;
        for span in spans {
            self.remove(span)?;
        }
        self.forget_keys(self.now - DEDUPE_WINDOW)?;
        self.connection
            .prepare_cached("UPDATE head SET seq = ?")?
            .execute([seq(self.head)])?;
        space::give_back(self.connection)
    }

    fn remove(&self, span: &Span) -> Result<()> {
        let prepare = |sql| self.connection.prepare_cached(sql);
        let mut delete = prepare("DELETE FROM events WHERE seq = ?")?;
        let mut delete_keys = prepare("DELETE FROM index_keys WHERE seq = ?")?;
        for seq in placements::remove(self.connection, span)? {
            delete.execute([seq])?;
            delete_keys.execute([seq])?;
        }
        Ok(())
    }

    pub(super) fn forget_keys(&mut self, before: Timestamp) -> Result<()> {
        self.answers.forget(self.connection, before)
    }

    /// New keys clear old ones, so that those need no sweep of their own.
    pub(super) fn index_answers(&mut self) -> Result<()> {
        self.forget_keys(self.now - DEDUPE_WINDOW)?;
        self.answers.index_some(self.connection)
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
