//! Counting what a caller may read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::ControlResult;
use super::session::Session;
use crate::model::{Channel, Cursor, Entry, Filter, Scope};
use crate::policy::PolicyState;

/// About a second's work.
const MAX_SCANNED: usize = 200_000;
const MAX_TAGS: usize = 1000;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Statistics {
    #[serde(flatten)]
    all: Count,
    /// For each tag that those events have: the newest thousand.
    tags: BTreeMap<String, Count>,
    /// Older events were not looked at.
    partial: bool,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
struct Count {
    count: usize,
    /// Those after the cursor that was given or, without one, not yet delivered to an endpoint of the caller's.
    backlog: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    oldest_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    newest_seconds: Option<i64>,
}

impl Count {
    /// Newest first.
    fn add(&mut self, age: i64, is_waiting: bool) {
        self.count = self.count + 1;
        self.backlog = self.backlog + usize::from(is_waiting);
        self.oldest_seconds = Some(age);
        self.newest_seconds = self.newest_seconds.or(Some(age));
    }
}

impl Statistics {
    fn add(&mut self, tags: &[String], age: i64, is_waiting: bool) {
        self.all.add(age, is_waiting);
        for (_, tag) in tags
            .iter()
            .enumerate()
            .filter(|(place, tag)| !tags[..*place].contains(tag))
        {
            if self.tags.len() < MAX_TAGS || self.tags.contains_key(tag) {
                self.tags
                    .entry(tag.clone())
                    .or_default()
                    .add(age, is_waiting);
            }
        }
    }
}

/// Over the broadcasts at and below a channel that pass a filter.
pub async fn count(
    session: &Session,
    top: Channel,
    filter: &Filter,
    after: Option<Cursor>,
) -> ControlResult<Statistics> {
    let _lock = session.services.counting[usize::from(session.caller.principal().is_some())]
        .lock()
        .await;
    let mut scan = session
        .services
        .log
        .scan_back(Scope::tree(top.clone()), Cursor::END);
    let mut counted = Statistics::default();
    let mut scanned = 0;
    while scanned < MAX_SCANNED {
        let Some(mut page) = scan.next_page().await? else {
            return Ok(counted);
        };
        scanned += page.len();
        page.retain(|entry| entry.event.is_broadcast() && filter.passes(&entry.event));
        session
            .services
            .items
            .drop_pushed_off(&mut page, Cursor::END)
            .await?;
        let state = session.services.policy.read();
        let now = Timestamp::now();
        let is_counted = |entry: &&Entry| {
            state.may_read(&session.caller, entry)
                && state.lists_event(&session.caller, &top, &entry.event)
        };
        for entry in page.iter().filter(is_counted) {
            let is_waiting = after.map_or_else(
                || awaits(session, &state, entry),
                |after| entry.cursor > after,
            );
            counted.add(
                &entry.event.content.tags,
                now.duration_since(entry.event.time).as_secs(),
                is_waiting,
            );
        }
    }
    Ok(Statistics {
        partial: true,
        ..counted
    })
}

fn awaits(session: &Session, state: &PolicyState, entry: &Entry) -> bool {
    let party = session.caller.party();
    let own = state
        .subscriptions
        .routes(&entry.event.channel)
        .filter(|held| party.is_some() && held.terms.holder == party);
    let mut destinations = own.filter_map(|held| {
        session
            .services
            .delivery
            .destinations
            .at(held.terms.endpoint.as_ref()?)
    });
    destinations
        .any(|to| to.progress.lock().cursor < entry.cursor && state.is_wanted(&to.target, entry))
}
