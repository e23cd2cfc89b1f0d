//! Adding to the audit river, and reading it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::error::Objection;
use super::history;
use super::history::History;
use super::session::Desk;
use crate::log::{AuditEntry, LONGEST_WAIT, ReadError, Reading};
use crate::model::{Channel, Cursor, Entry, Scope};

const SCAN: usize = 256;

/// The last entries about a channel or those below it, for an administrator. This adds none.
pub async fn read_back(
    desk: &Desk,
    under: &Channel,
    through: Option<Cursor>,
    limit: usize,
) -> Result<History<AuditEntry>, Objection> {
    desk.require_admin()?;
    let show = |entry: Entry| AuditEntry::of(&entry).filter(|it| under.contains(&it.note.channel));
    history::look_back(desk, None, through, limit, show).await
}

/// The next entries about a channel or those below it, for an administrator. This adds none.
pub async fn read(
    desk: &Desk,
    under: &Channel,
    after: Option<Cursor>,
    limit: usize,
    wait: Duration,
) -> Result<Reading<AuditEntry>, ReadError> {
    desk.require_admin().map_err(|_| ReadError::Denied("this is for a principal with `admin = true`".into()))?;
    desk.services.log.flush().await?;
    let (everything, mut head) = (Scope::tree(Channel::root()), desk.services.log.store.head());
    let mut found = desk.services.reader.start(&desk.caller, &everything, after)?;
    let (scopes, deadline): (Arc<[Scope]>, _) = ([everything].into(), Instant::now() + wait.min(LONGEST_WAIT));
    loop {
        let page = desk.services.log.store.read(Arc::clone(&scopes), found.next, SCAN).await?;
        for entry in page.entries.iter().filter_map(AuditEntry::of).filter(|it| under.contains(&it.note.channel)) {
            found.next = entry.cursor;
            found.entries.push(entry);
            if found.entries.len() >= limit {
                return Ok(found);
            }
        }
        found.next = page.next;
        if page.next >= *head.borrow_and_update() {
            if found.has_news() || Instant::now() >= deadline {
                return Ok(found);
            }
            drop(timeout_at(deadline, head.changed()).await);
        }
    }
}
