//! Erasing all that is one person's.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::holdings::{holdings, remove_history, remove_holdings};
use super::person::{Person, disabled_by_hand, note, require_other};
use super::view::owned_channels;
use crate::control::error::ControlResult;
use crate::control::services::Services;
use crate::control::session::{Session, run_to_end};
use crate::control::{messages, tokens, upkeep};
use crate::log::Message;
use crate::log::store::StoreError;
use crate::model::{
    AuditAction, Channel, Cursor, Entry, EventKind, MessageChange, PrincipalName, Scope,
};
use crate::policy::{Actor, Disabled, Erasure, PolicyRecord, PolicyState};

/// The answer waits this long for the store to finish. All is hidden by then anyway.
const ERASED_WITHIN: Duration = Duration::from_secs(30);

/// What an erasure has removed, or would.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Erased {
    /// Those that they sent, and the personal ones that they were sent.
    pub messages: usize,
    pub files: usize,
    /// The addresses that they had proved.
    pub addresses: usize,
    pub subscriptions: usize,
    pub grants: usize,
    pub tokens: usize,
    /// The channels that have no owner but them.
    pub orphaned_channels: Vec<Channel>,
    /// The ids of the tokens that they have issued for others. Those stay.
    pub issued_tokens: Vec<String>,
    /// The directory or the settings still list them, and only the operator can change that.
    pub still_listed: bool,
    /// If this is false, nobody is given any of it any more, and the store erases it as soon as it can. A preview
    /// has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erased: Option<bool>,
}

/// Tells what [`erase`] would remove, and changes nothing.
pub async fn preview_erasure(session: &Session, name: &PrincipalName) -> ControlResult<Erased> {
    require_other(session, name)?;
    session.require_directory()?;
    let services = &session.services;
    let person = Person::of(services, name);
    let mut erased = count_holdings(&services.policy.read(), &person);
    let mut scan = services.log.scan(
        [Scope::tree(Channel::root())],
        Cursor::START,
        services.log.head(),
    );
    while let Some(page) = scan.next_page().await? {
        for entry in page
            .iter()
            .filter(|entry| is_to_go(services, &person, entry))
        {
            erased.count(entry);
        }
    }
    Ok(erased)
}

/// Disables somebody for good, and erases their messages, files, addresses and subscriptions. It can be repeated.
pub async fn erase(session: &Session, name: PrincipalName) -> ControlResult<Erased> {
    require_other(session, &name)?;
    session.require_directory()?;
    let session = session.clone();
    run_to_end((), async move {
        let services = &session.services;
        let mut person = Person::of(services, &name);
        let mut erased = count_holdings(&services.policy.read(), &person);
        // The addresses stay until the end, so that a second try after a crash finds all that the first would have.
        let disabled = disabled_by_hand(&services.policy.read().directory, &name)
            .with_addresses(&person.addresses);
        record_alone(services, disabled.clone()).await?;
        note(&session, AuditAction::Erase, &name);
        let endpoints = remove_holdings(services, &person).await?;
        // A notice to one of their webhooks names it.
        person.addresses.extend(endpoints.iter().cloned());
        erase_events(&session, &person, &mut erased).await?;
        remove_history(services, &person, &endpoints).await?;
        record_alone(services, disabled.with_addresses_erased()).await?;
        services.log.store.erase_earlier_values().await?;
        erased.erased = Some(await_erasures(services).await);
        Ok(erased)
    })
    .await
}

impl Erased {
    fn count(&mut self, entry: &Entry) {
        if entry.event.kind == EventKind::Message {
            self.messages += 1;
            self.files += entry.event.content.attachments.len();
        }
    }
}

fn count_holdings(state: &PolicyState, person: &Person) -> Erased {
    let has_no_other_owner = |channel: &Channel| {
        let owners = state.rules.owners_of(channel, &state.directory);
        owners.iter().all(|owner| person.is(owner))
    };
    let mut erased = Erased {
        orphaned_channels: owned_channels(state, &person.name)
            .into_iter()
            .filter(has_no_other_owner)
            .collect(),
        still_listed: state.directory.knows(&person.name)
            || state.rules.file_lists(|entry| person.is_listed_as(entry)),
        issued_tokens: tokens::issued_for_others(&state.directory, &person.name)
            .into_iter()
            .map(|token| token.id)
            .collect(),
        ..Erased::default()
    };
    for record in holdings(state, person) {
        match record {
            PolicyRecord::Proof(..) => erased.addresses += 1,
            PolicyRecord::Subscription(_) => erased.subscriptions += 1,
            PolicyRecord::Grant(_) => erased.grants += 1,
            PolicyRecord::Token(_) => erased.tokens += 1,
            _ => {}
        }
    }
    erased
}

/// Settling tells the places that they sit in that they are out.
async fn record_alone(services: &Arc<Services>, disabled: Disabled) -> Result<(), StoreError> {
    let _lock = services.locks.lock_alone().await?;
    services
        .policy
        .record(vec![PolicyRecord::Disabled(disabled)])
        .await?;
    upkeep::follow_rules(services).await
}

fn is_to_go(services: &Services, person: &Person, entry: &Entry) -> bool {
    let event = &entry.event;
    let is_theirs = match &event.kind {
        EventKind::Message | EventKind::Change(MessageChange::Correction { .. }) => {
            person.has_sent(event) || person.is_recipient_of(event)
        }
        EventKind::Change(MessageChange::Reaction { .. }) => person.has_sent(event),
        EventKind::Notice { .. } => person.is_recipient_of(event),
        _ => false,
    };
    is_theirs && !services.policy.read().erasures.hide(event)
}

async fn erase_events(
    session: &Session,
    person: &Person,
    erased: &mut Erased,
) -> Result<(), StoreError> {
    let services = &session.services;
    let log = &services.log;
    // What they were sending when they were disabled is stored after this.
    match log.flush().await {
        Ok(()) | Err(StoreError::Full) => {}
        Err(error) => return Err(error),
    }
    let actor = Actor::direct(session.caller.clone());
    let mut scan = log.scan([Scope::tree(Channel::root())], Cursor::START, log.head());
    while let Some(page) = scan.next_page().await? {
        let mut erasures: Vec<Erasure> = Vec::new();
        for entry in page
            .iter()
            .filter(|entry| is_to_go(services, person, entry))
        {
            let event = &entry.event;
            if !event.has_words() || event.is_notice() {
                erasures.push(silent_erasure(services, entry));
            } else if !erasures
                .iter()
                .any(|erasure| erasure.message == event.message_id())
                && let Some(message) = Message::load(log, event.message_id()).await?
            {
                erased.count(entry);
                erasures.push(messages::erasure_of(services, &actor, &message, Vec::new()).await?);
            }
        }
        services
            .policy
            .record(erasures.into_iter().map(PolicyRecord::Erasure).collect())
            .await?;
    }
    Ok(())
}

/// No protocol can be told that a reaction or a notice never was.
fn silent_erasure(services: &Services, entry: &Entry) -> Erasure {
    Erasure {
        message: entry.event.id,
        channel: entry.event.channel.clone(),
        cursor: entry.cursor,
        time: services.log.clock.latest(),
        announcement: None,
        is_erased: false,
    }
}

async fn await_erasures(services: &Services) -> bool {
    let mut changes = services.policy.changes.subscribe();
    let is_done = |(): &()| {
        services
            .policy
            .read()
            .erasures
            .unfinished()
            .all(|erasure| erasure.is_erased)
    };
    timeout(ERASED_WITHIN, changes.wait_for(is_done))
        .await
        .is_ok()
}
