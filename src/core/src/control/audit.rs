//! Adding to the audit river, and reading it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use super::error::ControlError;
use super::handle::Control;
use super::session::Session;
use crate::log::{AuditEntry, LONGEST_WAIT, ReadError, Reading};
use crate::model::{Channel, Cursor, Party, Scope, audit_channel, is_in_audit_channel};

/// The river has no index, so a search that has found too little stops after this long, and says how far it has got.
const SEARCH_FOR: Duration = Duration::from_secs(10);

/// Which entries an administrator asks for.
#[derive(Debug, Default)]
pub struct AuditFilter {
    /// Those about this channel or one below it.
    pub under: Channel,
    /// Those of what somebody did, or what was done to them: a principal's name, an address or `anyone`.
    pub person: Option<String>,
    pub refused_only: bool,
}

/// Part of the river, the newest first.
#[derive(Debug)]
pub struct AuditPage {
    pub entries: Vec<AuditEntry>,
    /// Where to read back from, if there may be more.
    pub older: Option<Cursor>,
    /// The search ran out of time, and has not looked at all that is older than this.
    pub stopped_at: Option<Timestamp>,
}

impl AuditFilter {
    pub fn is_empty(&self) -> bool {
        self.under.is_root() && self.person.is_none() && !self.refused_only
    }

    /// `party` is whom `person` stands for.
    fn passes(&self, entry: &AuditEntry, party: Option<&Party>) -> bool {
        let is_party = |party: &Party| {
            entry.note.holder.as_ref() == Some(party) || entry.principal == party.to_string()
        };
        let concerns = |typed: &String| {
            entry.principal == *typed
                || entry.address.as_str() == typed
                || party.is_some_and(is_party)
        };
        self.under.contains(&entry.note.channel)
            && (entry.note.refused || !self.refused_only)
            && self.person.as_ref().is_none_or(concerns)
    }

    /// The parts of the log in which its entries can lie. They do not overlap.
    fn scopes(&self) -> Vec<Scope> {
        let noted = Scope::tree(audit_channel());
        if self.refused_only || is_in_audit_channel(&self.under) {
            vec![noted]
        } else if self.under.is_root() {
            vec![Scope::tree(Channel::root())]
        } else {
            vec![noted, Scope::tree(self.under.clone())]
        }
    }
}

/// Gives an administrator the last entries that pass a filter. Reading them adds no entry.
pub async fn read_back(
    session: &Session,
    filter: &AuditFilter,
    through: Option<Cursor>,
    limit: usize,
) -> Result<AuditPage, ControlError> {
    session.require_admin()?;
    let services = &session.services;
    if through.is_none() {
        services.audit.note_counted_reads().await;
    }
    let control = Control {
        services: services.clone(),
    };
    let party = filter
        .person
        .as_ref()
        .and_then(|it| control.party_called(it));
    let through = through.unwrap_or(Cursor::END);
    let scan_of = |scope| services.log.scan_back(scope, through);
    let mut scans: Vec<_> = filter.scopes().into_iter().map(scan_of).collect();
    let deadline = Instant::now() + SEARCH_FOR;
    let mut found: BTreeMap<Cursor, AuditEntry> = BTreeMap::new();
    let mut searched_to = None;
    let mut page = AuditPage {
        entries: Vec::new(),
        older: None,
        stopped_at: None,
    };
    loop {
        // The scan that has got least far goes on, so all that is newer than its position has been seen.
        scans.sort_by_key(|scan| scan.position());
        let unseen = scans.last().map(|scan| scan.position());
        while let Some(newest) = found.last_entry().filter(|it| Some(*it.key()) > unseen) {
            if page.entries.len() == limit {
                page.older = Some(*newest.key());
                return Ok(page);
            }
            page.entries.push(newest.remove());
        }
        let Some(scan) = scans.last_mut() else {
            return Ok(page);
        };
        if Instant::now() >= deadline {
            page.older = unseen;
            page.stopped_at = searched_to;
            return Ok(page);
        }
        let Some(entries) = scan.next_page().await? else {
            scans.pop();
            continue;
        };
        searched_to = entries.first().map(|entry| entry.event.time);
        for entry in entries.iter().filter_map(AuditEntry::of) {
            if filter.passes(&entry, party.as_ref()) {
                found.insert(entry.cursor, entry);
            }
        }
    }
}

/// Gives an administrator the next entries about a channel or those below it. Reading them adds no
/// entry.
pub async fn read(
    session: &Session,
    under: &Channel,
    after: Option<Cursor>,
    limit: usize,
    wait: Duration,
) -> Result<Reading<AuditEntry>, ReadError> {
    let services = &session.services;
    session
        .require_admin()
        .map_err(|_| ReadError::Denied("this is for a principal with `admin = true`".into()))?;
    // One who follows the river must not make each read an entry again.
    if after.is_none_or(|after| after == Cursor::START) {
        services.audit.note_counted_reads().await;
    }
    services.log.flush().await?;
    let log = &services.log;
    let everything = Scope::tree(Channel::root());
    let deadline = Instant::now() + wait.min(LONGEST_WAIT);
    let mut news = log.watchers.watch(&everything);
    let mut found = services.reader.start(&session.caller, &everything, after)?;
    loop {
        let mut scan = log.scan([everything.clone()], found.next, log.head());
        while let Some(page) = scan.next_page().await? {
            let entries = page.iter().filter_map(AuditEntry::of);
            for entry in entries.filter(|entry| under.contains(&entry.note.channel)) {
                found.next = entry.cursor;
                found.entries.push(entry);
                if found.entries.len() >= limit {
                    return Ok(found);
                }
            }
        }
        found.next = scan.position();
        if found.has_news() || Instant::now() >= deadline {
            return Ok(found);
        }
        let _ = timeout_at(deadline, news.changed()).await;
    }
}
