//! Finding events by their channels, and what each channel takes.
//!
//! A commit would write a page of this index for each channel that it touches. So the index is written later and in bulk,
//! and each query also looks through the few events that it does not have yet. A crash loses nothing of it, since it is
//! made from the log.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rusqlite::{Connection, OptionalExtension, Result, params};
use windrose_core::log::store::Span;
use windrose_core::model::{Channel, Depth, Scope};

use super::numbering::seq;

/// The `seq`s after one, up to and including another.
pub(super) type Range = (i64, i64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Oldest,
    Newest,
}

/// One channel's events that are not in the index yet.
#[derive(Default)]
struct Unplaced {
    seqs: Vec<i64>,
    bytes: i64,
}

/// A store of format 1 that is only read is not upgraded. A view then says that its index has every event.
pub(super) fn add_view_for_format_1(connection: &Connection) -> Result<()> {
    if connection.table_exists(None, "indexed_through")? {
        return Ok(());
    }
    connection.execute_batch(
        "CREATE TEMP VIEW indexed_through AS SELECT coalesce(max(seq), 0) AS seq FROM events",
    )
}

/// The index has the events up to this `seq`.
fn placed_through(connection: &Connection) -> Result<i64> {
    connection
        .prepare_cached("SELECT seq FROM indexed_through")?
        .query_row([], |row| row.get(0))
}

fn unplaced(connection: &Connection) -> Result<BTreeMap<Channel, Unplaced>> {
    let mut by_key: HashMap<Vec<u8>, Unplaced> = HashMap::new();
    let mut newer = connection.prepare_cached(
        "SELECT seq, channel, octet_length(body) + file_bytes FROM events WHERE seq > ? ORDER BY seq",
    )?;
    let mut rows = newer.query([placed_through(connection)?])?;
    while let Some(row) = rows.next()? {
        let events = by_key.entry(row.get(1)?).or_default();
        events.seqs.push(row.get(0)?);
        events.bytes += row.get::<_, i64>(2)?;
    }
    let named = |(key, events): (Vec<u8>, Unplaced)| (channel_of(&key), events);
    Ok(by_key.into_iter().map(named).collect())
}

fn channel_of(key: &[u8]) -> Channel {
    Channel::from_key(&String::from_utf8_lossy(key))
}

/// Adds all events that the index lacks.
pub(super) fn catch_up(connection: &Connection) -> Result<()> {
    let unplaced = unplaced(connection)?;
    let mut rows: BTreeMap<(&[u8], bool), Vec<i64>> = BTreeMap::new();
    for (channel, events) in &unplaced {
        add_to_size(connection, channel, events.bytes)?;
        for place in places_of(channel) {
            rows.entry(place).or_default().extend(&events.seqs);
        }
    }
    let mut insert = connection.prepare_cached("INSERT INTO placements VALUES (?, ?, ?)")?;
    for ((channel, is_below), mut seqs) in rows {
        seqs.sort_unstable();
        for seq in seqs {
            insert.execute(params![channel, is_below, seq])?;
        }
    }
    let newest = unplaced
        .values()
        .flat_map(|events| events.seqs.last())
        .max();
    if let Some(newest) = newest {
        connection
            .prepare_cached("UPDATE indexed_through SET seq = ?")?
            .execute([newest])?;
    }
    Ok(())
}

/// Takes a span's events out of an index that has caught up, and gives them. They must still be in the log.
pub(super) fn remove(connection: &Connection, span: &Span) -> Result<Vec<i64>> {
    let channel = span.channel.key().as_bytes();
    let mut list = connection.prepare_cached(
        "SELECT seq, octet_length(body) + file_bytes FROM placements JOIN events USING (seq)
         WHERE placements.channel = ? AND below = 0 AND seq > ? AND seq <= ?",
    )?;
    let parameters = params![channel, seq(span.after), seq(span.through)];
    let events = list.query_map(parameters, |row| <(i64, i64)>::try_from(row))?;
    let (seqs, sizes): (Vec<i64>, Vec<i64>) = events.collect::<Result<_>>()?;
    let mut delete = connection
        .prepare_cached("DELETE FROM placements WHERE channel = ? AND below = ? AND seq = ?")?;
    for (above, is_below) in places_of(&span.channel) {
        for seq in &seqs {
            delete.execute(params![above, is_below, seq])?;
        }
    }
    add_to_size(connection, &span.channel, -sizes.iter().sum::<i64>())?;
    connection
        .prepare_cached("DELETE FROM channel_sizes WHERE channel = ? AND bytes <= 0")?
        .execute([channel])?;
    Ok(seqs)
}

fn add_to_size(connection: &Connection, channel: &Channel, bytes: i64) -> Result<()> {
    let mut add = connection.prepare_cached(
        "INSERT INTO channel_sizes VALUES (?, ?) ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes",
    )?;
    add.execute(params![channel.key().as_bytes(), bytes])?;
    Ok(())
}

/// The `channel` and `below` of the rows that place an event.
fn places_of(channel: &Channel) -> impl Iterator<Item = (&[u8], bool)> {
    let lineage = channel.lineage().enumerate();
    let places = lineage.map(|(up, key)| (key.as_bytes(), up > 0));
    places.filter(|(key, is_below)| !(*is_below && key.is_empty()))
}

/// The events of some scopes in a range: at least the `limit` nearest to one end of it.
pub(super) fn select(
    connection: &Connection,
    scopes: &[Scope],
    end: End,
    (after, through): Range,
    limit: usize,
) -> Result<BTreeSet<i64>> {
    let is_everything = |scope: &Scope| scope.depth == Depth::Tree && scope.channel.is_root();
    if scopes.iter().any(is_everything) {
        return select_any(connection, end, (after, through), limit);
    }
    let placed = placed_through(connection)?;
    let older = (after, through.min(placed));
    let newer = (after.max(placed), through);
    let mut seqs = BTreeSet::new();
    for scope in scopes {
        seqs.extend(select_placed(connection, scope, end, older, limit)?);
    }
    if end == End::Newest || seqs.len() < limit {
        seqs.extend(select_unplaced(connection, scopes, end, newer, limit)?);
    }
    Ok(seqs)
}

impl End {
    /// The end of a query, whose parameters are a range and a limit.
    fn clauses(self) -> &'static str {
        match self {
            Self::Oldest => "seq > ? AND seq <= ? ORDER BY seq LIMIT ?",
            Self::Newest => "seq > ? AND seq <= ? ORDER BY seq DESC LIMIT ?",
        }
    }
}

fn select_any(
    connection: &Connection,
    end: End,
    (after, through): Range,
    limit: usize,
) -> Result<BTreeSet<i64>> {
    let sql = format!("SELECT seq FROM events WHERE {}", end.clauses());
    connection
        .prepare_cached(&sql)?
        .query_map([after, through, as_limit(limit)], |row| row.get(0))?
        .collect()
}

fn select_placed(
    connection: &Connection,
    scope: &Scope,
    end: End,
    (after, through): Range,
    limit: usize,
) -> Result<Vec<i64>> {
    let below_values: &[bool] = match scope.depth {
        Depth::Tree => &[false, true],
        Depth::Exact => &[false],
    };
    let mut placed = connection.prepare_cached(&format!(
        "SELECT seq FROM placements WHERE channel = ? AND below = ? AND {}",
        end.clauses()
    ))?;
    let mut seqs = Vec::new();
    let channel = scope.channel.key().as_bytes();
    for below in below_values {
        let parameters = params![channel, below, after, through, as_limit(limit)];
        for seq in placed.query_map(parameters, |row| row.get(0))? {
            seqs.push(seq?);
        }
    }
    Ok(seqs)
}

fn select_unplaced(
    connection: &Connection,
    scopes: &[Scope],
    end: End,
    (after, through): Range,
    limit: usize,
) -> Result<Vec<i64>> {
    let covers = |scope: &Scope, channel: &[u8]| match scope.depth {
        Depth::Tree => channel.starts_with(scope.channel.key().as_bytes()),
        Depth::Exact => channel == scope.channel.key().as_bytes(),
    };
    let sql = format!("SELECT seq, channel FROM events WHERE {}", end.clauses());
    let mut all = connection.prepare_cached(&sql)?;
    let mut rows = all.query([after, through, i64::MAX])?;
    let mut seqs = Vec::new();
    while seqs.len() < limit
        && let Some(row) = rows.next()?
    {
        let channel = row.get_ref(1)?.as_bytes()?;
        if scopes.iter().any(|scope| covers(scope, channel)) {
            seqs.push(row.get(0)?);
        }
    }
    Ok(seqs)
}

fn as_limit(limit: usize) -> i64 {
    i64::try_from(limit).unwrap_or(i64::MAX)
}

/// The newest event of each channel at or below `top`, in the order of their keys.
pub(super) fn newest_by_channel(
    connection: &Connection,
    top: &Channel,
    after: Option<&Channel>,
    limit: usize,
) -> Result<Vec<i64>> {
    let top = top.key().as_bytes();
    let mut from = top.to_vec();
    if let Some(after) = after {
        from = from.max(just_after(after.key().as_bytes()));
    }
    let mut newest = newest_placed(connection, top, from.clone(), limit)?;
    let mut newer = connection.prepare_cached(
        "SELECT channel, seq FROM events NOT INDEXED WHERE seq > ? AND channel >= ? ORDER BY seq",
    )?;
    let mut rows = newer.query(params![placed_through(connection)?, from])?;
    while let Some(row) = rows.next()? {
        let channel = row.get_ref(0)?.as_bytes()?;
        if channel.starts_with(top) {
            newest.insert(channel.to_vec(), row.get(1)?);
        }
    }
    Ok(newest.into_values().take(limit).collect())
}

/// Hops from name to name in the index, so a busy channel costs no more than a quiet one.
fn newest_placed(
    connection: &Connection,
    top: &[u8],
    mut from: Vec<u8>,
    limit: usize,
) -> Result<BTreeMap<Vec<u8>, i64>> {
    let prepare = |sql| connection.prepare_cached(sql);
    let mut first_from = prepare("SELECT min(channel) FROM placements WHERE channel >= ?")?;
    let mut newest_on = prepare(
        "SELECT seq FROM placements WHERE channel = ? AND below = 0 ORDER BY seq DESC LIMIT 1",
    )?;
    let mut newest = BTreeMap::new();
    while newest.len() < limit {
        let key: Option<Vec<u8>> = first_from.query_row([&from], |row| row.get(0))?;
        let Some(key) = key.filter(|key| key.starts_with(top)) else {
            break;
        };
        from = just_after(&key);
        if let Some(seq) = newest_on.query_row([&key], |row| row.get(0)).optional()? {
            newest.insert(key, seq);
        }
    }
    Ok(newest)
}

fn just_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

pub(super) fn channel_sizes(connection: &Connection) -> Result<Vec<(Channel, u64)>> {
    let mut sizes: BTreeMap<Channel, i64> = connection
        .prepare_cached("SELECT channel, bytes FROM channel_sizes")?
        .query_map([], |row| {
            Ok((channel_of(row.get_ref(0)?.as_bytes()?), row.get(1)?))
        })?
        .collect::<Result<_>>()?;
    for (channel, events) in unplaced(connection)? {
        *sizes.entry(channel).or_default() += events.bytes;
    }
    let unsigned = |(channel, bytes): (Channel, i64)| (channel, bytes.cast_unsigned());
    Ok(sizes.into_iter().map(unsigned).collect())
}
