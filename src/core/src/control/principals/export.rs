//! All that is held about one person.

use serde_json::{Value, json};

use super::person::{Person, PersonalRecord, note, require_admin_or_self};
use super::view::{PrincipalView, show};
use crate::control::error::ControlResult;
use crate::control::session::Session;
use crate::log::store::StoreError;
use crate::log::{AttachmentViewer, AuditEntry};
use crate::model::{
    AuditAction, Channel, Cursor, Entry, EventKind, MessageChange, PrincipalName, Scope,
};
use crate::policy::FileReader;

/// A person's export. What lies in the log is read as it is asked for, since it may be large.
pub struct Export {
    pub principal: PrincipalView,
    /// What the adapters keep about them, each with its `kind`.
    pub records: Vec<Value>,
    session: Session,
    person: Person,
    through: Cursor,
}

/// Exports for an administrator, or for the person themselves.
pub async fn export(session: &Session, name: &PrincipalName) -> ControlResult<Export> {
    require_admin_or_self(session, name)?;
    let services = &session.services;
    session.require_directory()?;
    let person = Person::as_seen_by(session, name);
    let records = person.adapters_records(services).await?;
    note(session, AuditAction::Export, name);
    services.audit.note_counted_reads().await;
    services.log.flush().await?;
    Ok(Export {
        principal: show(session, name)?,
        records: records.into_iter().map(without_secrets).collect(),
        session: session.clone(),
        person,
        through: services.log.head(),
    })
}

fn without_secrets(
    PersonalRecord {
        table, mut value, ..
    }: PersonalRecord,
) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|field, _| !table.secrets.contains(&field.as_str()));
    }
    json!({"kind": table.noun, "record": value})
}

/// One page of the log, as far as it is about the person.
#[derive(Default)]
pub struct ExportPage {
    /// Their messages, corrections and reactions, and the personal messages to them. Notices are left out, since those
    /// may hold a link that signs in.
    pub events: Vec<Entry>,
    /// What they did and, for an administrator, what was done to them.
    pub audit: Vec<AuditEntry>,
}

impl Export {
    /// Gives the page that follows a cursor, and where to go on from, until there is no more.
    pub async fn page_after(
        &self,
        after: Cursor,
    ) -> Result<Option<(ExportPage, Cursor)>, StoreError> {
        let services = &self.session.services;
        let mut scan = services
            .log
            .scan([Scope::tree(Channel::root())], after, self.through);
        let Some(entries) = scan.next_page().await? else {
            return Ok(None);
        };
        let viewer = AttachmentViewer {
            log: &services.log,
            policy: &services.policy,
        };
        let reader = FileReader::of_exporter(&self.session.caller);
        let mut page = ExportPage::default();
        for mut entry in entries {
            page.audit.extend(self.audit_entry_of(&entry));
            if self.is_exported(&entry) {
                viewer
                    .show(&mut entry.event, entry.cursor, Some(&reader))
                    .await?;
                page.events.push(entry);
            }
        }
        Ok(Some((page, scan.position())))
    }

    fn is_exported(&self, entry: &Entry) -> bool {
        let event = &entry.event;
        let is_theirs = match &event.kind {
            EventKind::Message | EventKind::Change(MessageChange::Correction { .. }) => {
                self.person.has_sent(event) || self.person.is_recipient_of(event)
            }
            EventKind::Change(MessageChange::Reaction { .. }) => self.person.has_sent(event),
            _ => false,
        };
        is_theirs && !self.session.services.policy.read().erasures.hide(event)
    }

    fn audit_entry_of(&self, entry: &Entry) -> Option<AuditEntry> {
        let audit = AuditEntry::of(entry)?;
        let is_holder = audit
            .note
            .holder
            .as_ref()
            .is_some_and(|holder| self.person.is(holder));
        let is_theirs =
            self.person.has_sent(&entry.event) || (is_holder && self.session.caller.admin);
        is_theirs.then_some(audit)
    }
}
