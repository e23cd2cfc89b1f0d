//! Adding to the audit river, and reading it.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::error::ControlError;
use super::history;
use super::history::History;
use super::session::Session;
use crate::log::{AuditEntry, LONGEST_WAIT, ReadError, Reading};
use crate::model::{Channel, Cursor, Entry, Scope};

/// Gives an administrator the last entries about a channel or those below it. Reading them adds no
/// entry.
pub async fn read_back(
    session: &Session,
    under: &Channel,
    through: Option<Cursor>,
    limit: usize,
) -> Result<History<AuditEntry>, ControlError> {
    session.require_admin()?;
    let show = |entry: Entry| AuditEntry::of(&entry).filter(|it| under.contains(&it.note.channel));
    history::look_back(session, None, through, limit, show).await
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
