//! Counting what a caller may read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::ControlResult;
use super::session::Session;
use crate::model::{Channel, Cursor, Entry, Filter, Scope};
use crate::policy::PolicyState;

/// Scanning this many events takes about a second.
const MAX_SCANNED: usize = 200_000;
const MAX_TAGS: usize = 1000;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Statistics {
    #[serde(flatten)]
    all: Count,
    /// The counts for each tag that those events have, up to the newest thousand tags.
    tags: BTreeMap<String, Count>,
    /// Older events were not looked at.
    partial: bool,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
struct Count {
    count: usize,
    /// The events after the cursor that was given or, without one, not yet delivered to an endpoint
    /// of the caller's.
    backlog: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    oldest_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    newest_seconds: Option<i64>,
}

impl Count {
    /// Counts one event. The newest must come first.
    fn add(&mut self, age: i64, is_waiting: bool) {
        self.count += 1;
        self.backlog += usize::from(is_waiting);
        self.oldest_seconds = Some(age);
        self.newest_seconds = self.newest_seconds.or(Some(age));
    }
}

impl Statistics {
    fn add(&mut self, tags: &[String], age: i64, is_waiting: bool) {
        self.all.add(age, is_waiting);
        for (index, tag) in tags.iter().enumerate() {
            if tags[..index].contains(tag) {
                continue;
            }
            if self.tags.len() < MAX_TAGS || self.tags.contains_key(tag) {
                self.tags
                    .entry(tag.clone())
                    .or_default()
                    .add(age, is_waiting);
            }
        }
    }
}

/// Counts the broadcasts at and below a channel that pass a filter.
pub async fn count(
    session: &Session,
    top: Channel,
    filter: &Filter,
    after: Option<Cursor>,
) -> ControlResult<Statistics> {
    let services = &session.services;
    let is_principal = session.caller.principal().is_some();
    let _lock = services.counting[usize::from(is_principal)].lock().await;
    let scope = Scope::tree(top.clone());
    let mut scan = services.log.scan_back(scope, Cursor::END);
    let filter = session.spell_filter(filter);
    let mut counted = Statistics::default();
    let mut scanned = 0;
    while scanned < MAX_SCANNED {
        let Some(mut page) = scan.next_page().await? else {
            return Ok(counted);
        };
        scanned += page.len();
        page.retain(|entry| entry.event.is_broadcast() && filter.passes(&entry.event));
        services
            .items
            .drop_pushed_off(&mut page, Cursor::END)
            .await?;
        let state = services.policy.read();
        let now = Timestamp::now();
        let is_counted = |entry: &&Entry| {
            state.may_read(&session.caller, entry)
                && state.lists_event(&session.caller, &top, &entry.event)
        };
        for entry in page.iter().filter(is_counted) {
            let is_waiting = match after {
                Some(after) => entry.cursor > after,
                None => awaits_delivery(session, &state, entry),
            };
            let age = now.duration_since(entry.event.time).as_secs();
            counted.add(&entry.event.content.tags, age, is_waiting);
        }
    }
    Ok(Statistics {
        partial: true,
        ..counted
    })
}

fn awaits_delivery(session: &Session, state: &PolicyState, entry: &Entry) -> bool {
    let party = session.caller.party();
    let own = state
        .subscriptions
        .routes(&entry.event.channel)
        .filter(|held| party.is_some() && held.terms.holder == party);
    let mut destinations = own.filter_map(|held| {
        let endpoint = held.terms.endpoint.as_ref()?;
        session.services.delivery.destinations.at(endpoint)
    });
    destinations
        .any(|to| to.progress.lock().cursor < entry.cursor && state.is_wanted(&to.target, entry))
}
