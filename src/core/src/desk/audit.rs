//! Adding to the audit river, and reading it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{Desk, History, Objection};
use crate::reading::LONGEST_WAIT;
use crate::store::{Cursor, Entry};
use crate::{Action, AuditEntry, Channel, Deed, Note, ReadError, Reading, Scope};

const SCAN: usize = 256;

impl Desk {
    /// For a refusal that an adapter gives on the word of [`Self::may`] or [`Self::access`].
    pub fn note_refusal(&self, action: Action, channel: &Channel) {
        self.core.note_refusal(&self.caller, action.into(), channel);
    }

    /// For something done that leaves no event to read it off.
    pub fn note(&self, deed: Deed, channel: &Channel) {
        self.core.note(&self.caller, Note::of(deed, channel));
    }

    /// For a token or a signature that did not hold.
    pub fn note_false_proof(&self) {
        self.core.note_refusal(&self.caller, Deed::Authenticate, &Channel::root());
    }

    /// The last entries about a channel or those below it, for an administrator. This adds none.
    pub async fn past_audit(
        &self,
        under: &Channel,
        through: Option<Cursor>,
        limit: usize,
    ) -> Result<History<AuditEntry>, Objection> {
        self.require_admin()?;
        let show = |entry: Entry| AuditEntry::of(&entry).filter(|it| under.contains(&it.note.channel));
        self.look_back(None, through, limit, show).await
    }

    /// The next entries about a channel or those below it, for an administrator. This adds none.
    pub async fn audit(
        &self,
        under: &Channel,
        after: Option<Cursor>,
        limit: usize,
        wait: Duration,
    ) -> Result<Reading<AuditEntry>, ReadError> {
        self.require_admin().map_err(|_| ReadError::Denied("this is for a principal with `admin = true`".into()))?;
        self.core.flush().await?;
        let (everything, mut head) = (Scope::tree(Channel::root()), self.core.store.head());
        let mut found = Reading::starting(&self.core, &self.caller, &everything, after)?;
        let (scopes, deadline): (Arc<[Scope]>, _) = ([everything].into(), Instant::now() + wait.min(LONGEST_WAIT));
        loop {
            let page = self.core.store.read(Arc::clone(&scopes), found.next, SCAN).await?;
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
}
