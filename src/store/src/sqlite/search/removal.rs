//! Removing documents, and getting their terms out of the files.
//!
//! FTS5's secure deletion takes a document's terms out at once, but needs about a millisecond for
//! it. Retention can remove messages faster than that. So beyond a share of the time, documents are
//! only marked as deleted, and a merge of the whole index then leaves their terms out.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::{Connection, Params, Result, Row, params};
use windrose_core::log::search::{Removal, Term};
use windrose_core::model::Cursor;

use super::tokens::tokens;
use crate::sqlite::numbering::{cursor, seq};
use crate::sqlite::{erasure, space};

/// Secure deletion for retention gets one part in this many of the time. Retention comes once a minute, so it may save
/// up that long.
const SECURE_SHARE: u32 = 10;
const MAX_SAVED: Duration = Duration::from_secs(60);

/// Deleting more than this securely would hold up everybody's search for over half a second.
const MAX_SECURE_TERMS: usize = 5000;
/// Each call of [`Remover::erase_removed`] merges for about this long.
const MERGE_FOR: Duration = Duration::from_millis(100);
const MERGED_PAGES: i64 = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Secure,
    Marking,
}

impl Method {
    /// So many terms take about a tenth of a second.
    fn terms_at_once(self) -> usize {
        match self {
            Self::Secure => 1000,
            Self::Marking => 50_000,
        }
    }
}

struct Stored {
    position: i64,
    series: i64,
    terms: Vec<u8>,
}

impl Stored {
    fn read(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            position: row.get(0)?,
            series: row.get(1)?,
            terms: row.get(2)?,
        })
    }
}

pub(super) struct Remover {
    /// Secure deletion has used up its share until then.
    secure_again: Option<Instant>,
    /// Documents were marked since the last merge began.
    needs_merge: bool,
    is_merging: bool,
    /// The write-ahead log may hold pages as they were before a removal.
    has_stale_pages: bool,
}

impl Remover {
    /// The last run may have ended between a removal and its erasure.
    pub(super) fn new(connection: &Connection) -> Result<Self> {
        Ok(Self {
            secure_again: None,
            needs_merge: connection
                .query_row("SELECT needs_merge FROM state", [], |row| row.get(0))?,
            is_merging: false,
            has_stale_pages: true,
        })
    }

    pub(super) fn remove(&mut self, connection: &Connection, messages: &[Removal]) -> Result<()> {
        let mut select = connection.prepare_cached(
            "SELECT position, series, terms FROM documents WHERE position = ? OR message = ?",
        )?;
        let mut documents = Vec::new();
        for Removal { position, message } in messages {
            let parameters = params![seq(*position), message.as_bytes()];
            for document in select.query_map(parameters, Stored::read)? {
                documents.push(document?);
            }
        }
        self.delete(connection, documents, Method::Secure)
    }

    pub(super) fn remove_expired(
        &mut self,
        connection: &Connection,
        now: Timestamp,
    ) -> Result<bool> {
        let sql =
            "SELECT position, series, terms FROM documents WHERE expires < ? ORDER BY expires";
        self.remove_some(connection, sql, [now.as_millisecond()])
    }

    pub(super) fn trim(
        &mut self,
        connection: &Connection,
        series: u64,
        before: Cursor,
    ) -> Result<Option<Cursor>> {
        let series = series.cast_signed();
        let sql = "SELECT position, series, terms FROM documents WHERE series = ? AND version < ? ORDER BY version";
        self.remove_some(connection, sql, [series, seq(before)])?;
        let oldest: Option<i64> = connection
            .prepare_cached("SELECT min(version) FROM documents WHERE series = ?")?
            .query_row([series], |row| row.get(0))?;
        Ok(oldest.map(cursor))
    }

    /// Tells whether there may be more.
    fn remove_some(
        &mut self,
        connection: &Connection,
        sql: &str,
        parameters: impl Params,
    ) -> Result<bool> {
        let began = Instant::now();
        let method = match self.secure_again {
            Some(again) if began + MAX_SAVED < again => Method::Marking,
            _ => Method::Secure,
        };
        let mut documents = Vec::new();
        let mut terms = 0;
        for document in connection
            .prepare_cached(sql)?
            .query_map(parameters, Stored::read)?
        {
            let document = document?;
            terms += document.terms.len() / Term::BYTES;
            documents.push(document);
            if terms >= method.terms_at_once() {
                break;
            }
        }
        self.delete(connection, documents, method)?;
        if method == Method::Secure {
            let from = self.secure_again.map_or(began, |again| again.max(began));
            self.secure_again = Some(from + SECURE_SHARE * began.elapsed());
        }
        Ok(terms >= method.terms_at_once())
    }

    fn delete(
        &mut self,
        connection: &Connection,
        mut documents: Vec<Stored>,
        method: Method,
    ) -> Result<()> {
        if documents.is_empty() {
            return Ok(());
        }
        documents.sort_unstable_by_key(|document| -document.position);
        documents.dedup_by_key(|document| document.position);
        let bytes: usize = documents.iter().map(|document| document.terms.len()).sum();
        let method = if bytes / Term::BYTES > MAX_SECURE_TERMS {
            Method::Marking
        } else {
            method
        };
        let prepare = |sql| connection.prepare_cached(sql);
        let transaction = connection.unchecked_transaction()?;
        command(
            connection,
            "secure-delete",
            (method == Method::Secure).into(),
        )?;
        if method == Method::Marking {
            prepare("UPDATE state SET needs_merge = TRUE")?.execute([])?;
            self.needs_merge = true;
        }
        let mut delete_row = prepare("DELETE FROM documents WHERE position = ?")?;
        for document in &documents {
            delete_row.execute([document.position])?;
        }
        let mut delete_series = prepare(
            "DELETE FROM series WHERE id = ?1 AND NOT EXISTS (SELECT * FROM documents WHERE series = ?1)",
        )?;
        let all_series: BTreeSet<i64> = documents.iter().map(|it| it.series).collect();
        for series in all_series {
            delete_series.execute([series])?;
        }
        let mut delete_terms =
            prepare("INSERT INTO postings (postings, rowid, terms) VALUES ('delete', ?, ?)")?;
        for document in &documents {
            delete_terms.execute(params![-document.position, tokens(&document.terms)])?;
        }
        self.has_stale_pages = true;
        transaction.commit()
    }

    pub(super) fn erase_removed(&mut self, connection: &Connection) -> Result<()> {
        self.merge_for_a_while(connection)?;
        if self.has_stale_pages {
            connection.execute(
                "DELETE FROM minutes WHERE minute < coalesce(
                     (SELECT minute FROM minutes WHERE last >= (SELECT min(position) FROM documents) ORDER BY minute LIMIT 1),
                     (SELECT max(minute) + 1 FROM minutes))",
                [],
            )?;
            space::give_back(connection)?;
            self.has_stale_pages = !erasure::empty_wal(connection)?;
        }
        Ok(())
    }

    fn merge_for_a_while(&mut self, connection: &Connection) -> Result<()> {
        let began = Instant::now();
        while (self.needs_merge || self.is_merging) && began.elapsed() < MERGE_FOR {
            self.has_stale_pages = true;
            if !self.is_merging {
                // A negative number starts a merge of all segments.
                command(connection, "merge", -MERGED_PAGES)?;
                self.needs_merge = false;
                self.is_merging = true;
            }
            let before = connection.total_changes();
            command(connection, "merge", MERGED_PAGES)?;
            self.is_merging = connection.total_changes() - before > 1;
            if !self.is_merging {
                connection.execute("UPDATE state SET needs_merge = ?", [self.needs_merge])?;
            }
        }
        Ok(())
    }
}

fn command(connection: &Connection, name: &str, value: i64) -> Result<()> {
    connection
        .prepare_cached("INSERT INTO postings (postings, rank) VALUES (?, ?)")?
        .execute(params![name, value])?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use windrose_core::log::search::{Candidate, Condition, Document};
    use windrose_core::model::{Channel, EventId};

    use super::super::documents;
    use super::super::file::IndexFile;
    use super::*;

    fn document(position: i64) -> Document {
        let own = position.wrapping_mul(0x1e37_79b9_7f4a_7c15).to_le_bytes();
        Document {
            message: EventId::generate(),
            candidate: Candidate {
                position: cursor(position),
                version: cursor(position),
                channel: Channel::root(),
                time: Timestamp::UNIX_EPOCH,
                readers: Vec::new(),
            },
            is_queued: false,
            expires: None,
            terms: vec![Term([0; 5]), Term(std::array::from_fn(|index| own[index]))],
        }
    }

    #[test]
    fn a_very_large_document_is_left_to_a_merge_and_a_lost_row_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = IndexFile::InFolder {
            folder: folder.path().into(),
            min_free: None,
        };
        let connection = file.open().unwrap();
        let mut large = document(2);
        large.terms = (1..7000).map(|number| document(number).terms[1]).collect();
        let all = [document(1), large, document(3)];
        documents::add(&connection, &all, cursor(3)).unwrap();
        let mut remover = Remover::new(&connection).unwrap();
        for (document, needs_merge) in all.iter().zip([false, true]) {
            let removal = Removal {
                position: document.candidate.position,
                message: document.message,
            };
            remover.remove(&connection, &[removal]).unwrap();
            assert_eq!(remover.needs_merge, needs_merge);
        }

        let common = Condition::Has(Term([0; 5]));
        let find = || documents::find(&connection, &common, cursor(0)..cursor(9), 9);
        assert_eq!(find().unwrap().len(), 1);
        connection.execute("DELETE FROM documents", []).unwrap();
        assert!(find().is_err());
    }

    #[test]
    fn either_method_takes_removed_terms_out_of_the_files() {
        for secure_again in [None, Some(Instant::now() + 100 * MAX_SAVED)] {
            let folder = tempfile::tempdir().unwrap();
            let mut file = IndexFile::InFolder {
                folder: folder.path().into(),
                min_free: None,
            };
            let connection = file.open().unwrap();
            let all: Vec<Document> = (1..=300).map(document).collect();
            for batch in all.chunks(30) {
                documents::add(&connection, batch, batch[29].candidate.position).unwrap();
            }
            let mut remover = Remover::new(&connection).unwrap();
            remover.secure_again = secure_again;
            assert_eq!(
                remover.trim(&connection, 1, cursor(201)),
                Ok(Some(cursor(201)))
            );
            assert_eq!(remover.needs_merge, secure_again.is_some());
            while remover.has_stale_pages || remover.needs_merge || remover.is_merging {
                remover.erase_removed(&connection).unwrap();
            }

            let files = std::fs::read_dir(folder.path()).unwrap();
            let bytes: Vec<u8> = files
                .flat_map(|file| std::fs::read(file.unwrap().path()).unwrap())
                .collect();
            let holds = |part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
            for (number, Document { terms, .. }) in all.iter().enumerate() {
                // FTS5 leaves out the letters that a token shares with the one before it.
                let token = tokens(&terms[1].0);
                assert_eq!(holds(&token.as_bytes()[3..8]), number >= 200, "{number}");
                assert_eq!(holds(&terms[1].0), number >= 200, "{number}");
            }
        }
    }
}
