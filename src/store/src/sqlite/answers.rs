//! The answers that senders' dedupe keys have got.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rusqlite::types::Type;
use rusqlite::{Connection, Error, OptionalExtension, Result, Row, params};
use windrose_core::log::store::Appended;
use windrose_core::model::{Digest, Receipt};

/// This many keys take under three megabytes.
pub(super) const MAX_UNINDEXED: usize = 64 * 1024;
/// Senders wait for a few milliseconds while this many are indexed.
const INDEXED_AT_ONCE: usize = 2048;
/// This is several thousand usual answers, so that old ones go faster than new ones are indexed.
const BYTES_FORGOTTEN_AT_ONCE: i64 = 1 << 20;
/// What an answer takes beside its receipts.
const OVERHEAD_BYTES: i64 = 90;

/// Finds an answer by its key.
///
/// Keys are random, so each would cost a commit one page of their index. An answer is therefore only appended to its
/// table, and its key waits here. Neighbouring keys then go into the index together, and share its pages.
///
/// - What waits here is read again from the table after a crash.
/// - After a transaction has failed, replace it with the default.
#[derive(Default)]
pub(super) struct Answers {
    /// It is read when it is first needed.
    unindexed: Option<Unindexed>,
}

struct Unindexed {
    positions: BTreeMap<Digest, i64>,
    /// The position of the newest answer.
    end: i64,
    /// Indexing goes round all keys, and goes on from here. There the waiting keys lie closest together.
    next_key: Option<Digest>,
}

impl Unindexed {
    fn load(connection: &Connection) -> Result<Self> {
        let indexed: i64 =
            connection.query_row("SELECT position FROM indexed_through", [], |row| row.get(0))?;
        let positions: BTreeMap<Digest, i64> = connection
            .prepare("SELECT key, position FROM answers WHERE position > ?")?
            .query_map([indexed], key_and_position)?
            .collect::<Result<_>>()?;
        Ok(Self {
            end: positions.values().copied().max().unwrap_or(indexed),
            positions,
            next_key: None,
        })
    }

    fn take_neighbours(&mut self) -> Vec<(Digest, i64)> {
        let onward = self.next_key.map(|key| self.positions.range(key..));
        let from_start = self.positions.range(..);
        let from_start =
            from_start.take_while(|(key, _)| self.next_key.is_none_or(|next| **key < next));
        let round = onward.into_iter().flatten().chain(from_start);
        let taken: Vec<(Digest, i64)> = round
            .take(INDEXED_AT_ONCE)
            .map(|(key, position)| (*key, *position))
            .collect();
        for (key, _) in &taken {
            self.positions.remove(key);
        }
        self.next_key = taken.last().map(|(key, _)| *key);
        taken
    }
}

impl Answers {
    pub(super) fn count_unindexed(&self) -> usize {
        self.unindexed.as_ref().map_or(0, |it| it.positions.len())
    }

    fn unindexed(&mut self, connection: &Connection) -> Result<&mut Unindexed> {
        let unindexed = match self.unindexed.take() {
            Some(unindexed) => unindexed,
            None => Unindexed::load(connection)?,
        };
        Ok(self.unindexed.insert(unindexed))
    }

    pub(super) fn find(
        &mut self,
        connection: &Connection,
        key: Digest,
    ) -> Result<Option<Appended>> {
        let position = match self.unindexed(connection)?.positions.get(&key) {
            Some(position) => Some(*position),
            None => connection
                .prepare_cached("SELECT position FROM answers_by_key WHERE key = ?")?
                .query_row([key.as_bytes()], |row| row.get(0))
                .optional()?,
        };
        let Some(position) = position else {
            return Ok(None);
        };
        connection
            .prepare_cached("SELECT receipts, fingerprint FROM answers WHERE position = ?")?
            .query_row([position], as_repeat)
            .optional()
    }

    pub(super) fn add(
        &mut self,
        connection: &Connection,
        key: Digest,
        fingerprint: Option<Digest>,
        receipts: &[Receipt],
        now: Timestamp,
    ) -> Result<()> {
        let unindexed = self.unindexed(connection)?;
        let receipts = serde_json::to_string(receipts)
            .map_err(|error| Error::ToSqlConversionFailure(error.into()))?;
        unindexed.end += OVERHEAD_BYTES + receipts.len() as i64;
        unindexed.positions.insert(key, unindexed.end);
        let mut insert = connection.prepare_cached("INSERT INTO answers VALUES (?, ?, ?, ?, ?)")?;
        insert.execute(params![
            unindexed.end,
            key.as_bytes(),
            now.as_second(),
            receipts,
            fingerprint.as_ref().map(Digest::as_bytes)
        ])?;
        Ok(())
    }

    pub(super) fn index_some(&mut self, connection: &Connection) -> Result<()> {
        let unindexed = self.unindexed(connection)?;
        let mut insert = connection.prepare_cached("REPLACE INTO answers_by_key VALUES (?, ?)")?;
        for (key, position) in unindexed.take_neighbours() {
            insert.execute(params![key.as_bytes(), position])?;
        }
        let oldest = unindexed.positions.values().min();
        let indexed = oldest.map_or(unindexed.end, |oldest| oldest - 1);
        connection
            .prepare_cached("UPDATE indexed_through SET position = ?")?
            .execute([indexed])?;
        Ok(())
    }

    /// Forgets some thousands of the answers from before a time.
    pub(super) fn forget(&mut self, connection: &Connection, before: Timestamp) -> Result<()> {
        let mut delete = connection.prepare_cached(
            "DELETE FROM answers WHERE position < (SELECT min(position) FROM answers) + ? AND time < ? RETURNING key, position",
        )?;
        let parameters = params![BYTES_FORGOTTEN_AT_ONCE, before.as_second()];
        let forgotten: BTreeMap<Digest, i64> = delete
            .query_map(parameters, key_and_position)?
            .collect::<Result<_>>()?;
        let mut delete_key =
            connection.prepare_cached("DELETE FROM answers_by_key WHERE key = ?")?;
        for key in forgotten.keys() {
            self.unindexed(connection)?.positions.remove(key);
            delete_key.execute([key.as_bytes()])?;
        }
        Ok(())
    }
}

/// About what all answers take.
pub(super) fn bytes_in_use(connection: &Connection) -> Result<u64> {
    let sql = "SELECT (SELECT max(position) FROM answers) - (SELECT min(position) FROM answers)";
    let bytes: Option<i64> = connection
        .prepare_cached(sql)?
        .query_row([], |row| row.get(0))?;
    Ok(bytes.unwrap_or_default().cast_unsigned())
}

fn key_and_position(row: &Row<'_>) -> Result<(Digest, i64)> {
    Ok((Digest::from_bytes(row.get(0)?), row.get(1)?))
}

fn as_repeat(row: &Row<'_>) -> Result<Appended> {
    let receipts = serde_json::from_slice(row.get_ref(0)?.as_bytes()?)
        .map_err(|error| Error::FromSqlConversionFailure(0, Type::Text, error.into()))?;
    let fingerprint: Option<[u8; 16]> = row.get(1)?;
    Ok(Appended {
        receipts,
        repeat: true,
        first_fingerprint: fingerprint.map(Digest::from_bytes),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sqlite::format;

    fn key(number: usize) -> Digest {
        Digest::of(&[&number.to_be_bytes()])
    }

    fn day(number: usize) -> Timestamp {
        Timestamp::from_second(number as i64 * 24 * 3600).unwrap()
    }

    #[test]
    fn a_key_is_known_wherever_indexing_has_got_and_after_a_restart_until_it_is_forgotten() {
        const COUNT: usize = INDEXED_AT_ONCE * 3 / 2;
        let folder = tempfile::tempdir().unwrap();
        let mut connection = format::open(&folder.path().join("windrose.db")).unwrap();
        let connection = connection.transaction().unwrap();
        let known = |answers: &mut Answers| {
            let is_known =
                |number: &usize| answers.find(&connection, key(*number)).unwrap().is_some();
            Vec::from_iter((0..COUNT + 9).filter(is_known))
        };
        let mut answers = Answers::default();
        for number in 0..COUNT {
            answers
                .add(&connection, key(number), None, &[], day(number))
                .unwrap();
        }
        for left in [COUNT, COUNT - INDEXED_AT_ONCE, 0] {
            assert_eq!(answers.count_unindexed(), left);
            assert_eq!(known(&mut answers), Vec::from_iter(0..COUNT));
            assert_eq!(known(&mut Answers::default()), Vec::from_iter(0..COUNT));
            answers.index_some(&connection).unwrap();
        }

        answers.forget(&connection, day(5)).unwrap();
        assert_eq!(known(&mut answers), Vec::from_iter(5..COUNT));
        answers.forget(&connection, Timestamp::MAX).unwrap();
        let mut restarted = Answers::default();
        restarted
            .add(&connection, key(1), None, &[], day(0))
            .unwrap();
        assert_eq!(known(&mut Answers::default()), [1]);
    }
}
