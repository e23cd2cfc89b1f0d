//! Adding documents, and finding them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use jiff::Timestamp;
use rusqlite::types::Type;
use rusqlite::{Connection, Error, OptionalExtension, Result, Row, params};
use windrose_core::log::search::{Candidate, Condition, Document, Series, Term};
use windrose_core::model::{Channel, Cursor};

use super::tokens::{expression, tokens};
use crate::sqlite::numbering::{cursor, seq};

/// The documents must be in the order of their positions.
pub(super) fn add(connection: &Connection, documents: &[Document], through: Cursor) -> Result<()> {
    let transaction = connection.unchecked_transaction()?;
    let all_terms: Vec<Vec<u8>> = documents
        .iter()
        .map(|document| packed(&document.terms))
        .collect();
    add_rows(connection, documents, &all_terms)?;
    add_minutes(connection, documents)?;
    connection
        .prepare_cached("UPDATE state SET position = ?")?
        .execute([seq(through)])?;
    // FTS5 starts a new segment whenever a rowid is lower than the last.
    let mut post =
        connection.prepare_cached("INSERT INTO postings (rowid, terms) VALUES (?, ?)")?;
    for (document, terms) in documents.iter().zip(&all_terms).rev() {
        post.execute(params![-seq(document.candidate.position), tokens(terms)])?;
    }
    transaction.commit()
}

fn packed(terms: &[Term]) -> Vec<u8> {
    terms.iter().flat_map(|term| term.0).collect()
}

fn unpacked(bytes: &[u8]) -> Vec<Term> {
    let (terms, _) = bytes.as_chunks();
    terms.iter().copied().map(Term).collect()
}

fn add_rows(connection: &Connection, documents: &[Document], all_terms: &[Vec<u8>]) -> Result<()> {
    let mut insert =
        connection.prepare_cached("INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
    let mut known_series = HashMap::new();
    for (document, terms) in documents.iter().zip(all_terms) {
        let candidate = &document.candidate;
        let series = match known_series.entry((&candidate.channel, document.is_queued)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(series_of(connection, document)?),
        };
        let is_corrected = candidate.version != candidate.position;
        insert.execute(params![
            seq(candidate.position),
            seq(candidate.version),
            series,
            candidate.time.as_millisecond(),
            packed(&candidate.readers),
            document.expires.map(Timestamp::as_millisecond),
            is_corrected.then(|| document.message.as_bytes()),
            terms,
        ])?;
    }
    Ok(())
}

fn series_of(connection: &Connection, document: &Document) -> Result<i64> {
    let channel = &document.candidate.channel;
    let key = channel.key().as_bytes();
    let known = connection
        .prepare_cached("SELECT id FROM series WHERE key = ? AND is_queued = ?")?
        .query_row(params![key, document.is_queued], |row| row.get(0));
    match known.optional()? {
        Some(id) => Ok(id),
        None => connection
            .prepare_cached("INSERT INTO series (key, is_queued, channel) VALUES (?, ?, ?)")?
            .insert(params![key, document.is_queued, channel.to_string()]),
    }
}

fn add_minutes(connection: &Connection, documents: &[Document]) -> Result<()> {
    let mut minutes: BTreeMap<i64, (i64, i64)> = BTreeMap::new();
    for Document { candidate, .. } in documents {
        let position = seq(candidate.position);
        let minute = minutes.entry(minute_of(candidate.time));
        let (_, last) = minute.or_insert((position, position));
        *last = position;
    }
    let mut widen = connection.prepare_cached(
        "INSERT INTO minutes VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET first = min(first, ?2), last = max(last, ?3)",
    )?;
    for (minute, (first, last)) in minutes {
        widen.execute([minute, first, last])?;
    }
    Ok(())
}

fn minute_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}

pub(super) fn positions_in(
    connection: &Connection,
    period: Range<Timestamp>,
) -> Result<Range<Cursor>> {
    let sql = "SELECT coalesce(min(first), 0), coalesce(max(last) + 1, 0) FROM minutes WHERE minute BETWEEN ? AND ?";
    let minutes = [period.start, period.end].map(minute_of);
    connection
        .prepare_cached(sql)?
        .query_row(minutes, |row| Ok(cursor(row.get(0)?)..cursor(row.get(1)?)))
}

pub(super) fn find(
    connection: &Connection,
    condition: &Condition,
    positions: Range<Cursor>,
    limit: usize,
) -> Result<Vec<Candidate>> {
    // A posting whose row is lost then fails, and the index is rebuilt.
    let mut matching = connection.prepare_cached(
        "SELECT position, version, time, readers, series
         FROM postings LEFT JOIN documents ON position = -postings.rowid
         WHERE postings MATCH ? AND postings.rowid > ? AND postings.rowid <= ? ORDER BY postings.rowid",
    )?;
    let mut naming = connection.prepare_cached("SELECT channel FROM series WHERE id = ?")?;
    let mut channels: HashMap<i64, Channel> = HashMap::new();
    let parameters = params![
        expression(condition),
        -seq(positions.end),
        -seq(positions.start)
    ];
    let found = matching.query_map(parameters, |row| {
        let series = row.get(4)?;
        let channel = match channels.entry(series) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(naming.query_row([series], channel_in)?),
        };
        Ok(Candidate {
            position: cursor(row.get(0)?),
            version: cursor(row.get(1)?),
            time: Timestamp::from_millisecond(row.get(2)?).unwrap_or_default(),
            readers: unpacked(row.get_ref(3)?.as_blob()?),
            channel: channel.clone(),
        })
    })?;
    found.take(limit).collect()
}

pub(super) fn series(connection: &Connection, after: u64, limit: usize) -> Result<Vec<Series>> {
    let mut listing = connection.prepare_cached(
        "SELECT channel, id, (SELECT min(version) FROM documents WHERE series = id) FROM series WHERE id > ? ORDER BY id",
    )?;
    let listed = listing.query_map([after.cast_signed()], |row| {
        Ok(Series {
            channel: channel_in(row)?,
            id: row.get::<_, i64>(1)?.cast_unsigned(),
            oldest: cursor(row.get(2)?),
        })
    })?;
    listed.take(limit).collect()
}

/// Reads the first column.
fn channel_in(row: &Row<'_>) -> Result<Channel> {
    let written: String = row.get(0)?;
    written
        .parse()
        .map_err(|error| Error::FromSqlConversionFailure(0, Type::Text, Box::new(error)))
}
