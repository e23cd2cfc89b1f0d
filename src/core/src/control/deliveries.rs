//! The addresses at which a person can be sent events, and what is known of each.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::error::{ControlError, ControlResult};
use super::session::Session;
use crate::ingest::Notice;
use crate::model::{Address, NoticeKind, Party};
use crate::policy::Availability;

/// A way in which the caller can be sent events.
#[derive(Debug)]
pub struct DeliveryAddress {
    pub endpoint: Address,
    /// The states of presence in which it takes news. It is `None` if presence makes no difference.
    pub news_while: Option<BTreeSet<Availability>>,
}

/// The parts of an endpoint that a person would name it by.
#[derive(Debug)]
pub struct EndpointDescription {
    /// The protocol's name, as people call it.
    pub protocol: &'static str,
    /// The address of whoever is there, without its scheme.
    pub name: String,
    pub is_outlet: bool,
    pub digest_period: Option<Duration>,
}

/// The caller's addresses that an adapter delivers to, each followed by its usual digests.
pub fn own(session: &Session) -> Vec<DeliveryAddress> {
    let state = session.services.policy.read();
    let mut deliveries = Vec::new();
    for address in &session.caller.addresses {
        let Some(reach) = state.reach_of(address) else {
            continue;
        };
        for suffix in [""].iter().chain(reach.digests) {
            let written = Address::new(address.scheme(), &[address.name(), suffix].concat());
            if let Ok(endpoint) = state.spell_endpoint(&written) {
                let news_while = reach.presence_record.map(|_| state.news_while(&endpoint));
                deliveries.push(DeliveryAddress {
                    endpoint,
                    news_while,
                });
            }
        }
    }
    deliveries
}

/// The address to suggest to the caller. It is a chat address only if they are known to have that, since every name
/// implies one.
pub fn usual(session: &Session) -> Option<Address> {
    let state = session.services.policy.read();
    let name = session.caller.principal()?;
    let is_used = |address: &Address| {
        state.directory.is_named_for(name, address)
            || state.endpoint(address).is_some_and(|it| it.greeted)
    };
    let rank = |address: &Address| {
        let reach = state.reach_of(address)?;
        match (reach.takes_chat, reach.presence_record) {
            (true, _) if !is_used(address) => None,
            (true, Some(_)) => Some(0),
            (false, _) => Some(1),
            (true, None) => Some(2),
        }
    };
    // Of a scheme's addresses, the last is the likeliest to exist.
    let addresses = session.caller.addresses.iter().rev();
    let reachable = addresses.filter_map(|address| state.spell_endpoint(address).ok());
    let ranked = reachable.filter_map(|address| Some((rank(&address)?, address)));
    let (_, best) = ranked.min_by_key(|(rank, _)| *rank)?;
    Some(best)
}

/// Gives nothing if no adapter delivers there.
pub fn describe(session: &Session, endpoint: &Address) -> Option<EndpointDescription> {
    let state = session.services.policy.read();
    let carrier = state.carrier_of(endpoint)?;
    let parsed = (carrier.reach?.parse)(endpoint.name()).ok()?;
    let person = state.person_at(endpoint);
    let name = match (parsed.digest_period, person.name().split_once('?')) {
        (Some(_), Some((mailbox, _))) => mailbox,
        _ => person.name(),
    };
    Some(EndpointDescription {
        protocol: carrier.protocol,
        name: name.into(),
        is_outlet: person != *endpoint,
        digest_period: parsed.digest_period,
    })
}

/// Tells whether one of the caller's addresses shows the gateway its presence, if that makes a difference there.
pub async fn shows_presence(session: &Session, endpoint: &Address) -> ControlResult<Option<bool>> {
    let services = &session.services;
    if !session.caller.addresses.contains(endpoint) {
        return Ok(None);
    }
    let carrier = services.policy.read().carrier_of(endpoint).cloned();
    let key = carrier.and_then(|carrier| {
        let key = (carrier.reach?.presence_record?)(endpoint.name())?;
        let adapters = services.delivery.adapters();
        let adapter = adapters.named(&carrier.name)?;
        Some(services.log.records.of_adapter(&adapter.id).qualify(&key))
    });
    let Some(key) = key else {
        return Ok(None);
    };
    Ok(Some(services.log.store.record(key).await?.is_some()))
}

/// Asks one of the caller's addresses for its presence, at most once a minute. It does nothing where that is shown
/// already or makes no difference, and tells whether it has asked.
pub async fn ask_for_presence(session: &Session, endpoint: &Address) -> ControlResult<bool> {
    if shows_presence(session, endpoint).await? != Some(false) {
        return Ok(false);
    }
    let notifier = &session.services.notifier;
    if session.services.policy.read().endpoint(endpoint).is_none() {
        return Err(ControlError::Denied(
            "nothing is sent to that address yet; subscribe to something first".into(),
        ));
    }
    let notice = Notice {
        tag: "presence-wanted",
        subject: "You have asked for news at this address".into(),
        advice: "Let me see your presence, and I keep news back while you are offline or busy."
            .into(),
        notice_kind: Some(NoticeKind::PresenceWanted),
        occasion: Some(Timestamp::now().strftime("%F %R").to_string()),
        ..Notice::default()
    };
    let recipient = Party::Outsider(endpoint.clone());
    notifier.notify(recipient, &notice).await?;
    Ok(true)
}
