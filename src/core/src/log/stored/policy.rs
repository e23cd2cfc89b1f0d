//! The stored form of the policy's records.
//!
//! Each type here repeats the fields of one in `policy`, and the compiler holds the two together: a
//! field that is added there must be added here, with a default.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::StoredEvent;
use crate::model::{
    Address, Audience, Channel, Cursor, Digest, Event, EventId, Filter, FloodControl, Name, Party,
    PrincipalName, Scope, SubscriptionId, Target,
};
use crate::policy::{
    Availability, BacklogControl, ChannelSettings, Deletion, DeliveryOptions, Disabled,
    DisabledCause, Endpoint, Erasure, Form, Grant, Issued, ItemRules, PolicyRecord, SendLast,
    Subscription, SubscriptionState, Terms, Tombstone, Withdrawal,
};

/// A [`PolicyRecord`] as it is stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredPolicy(#[serde(with = "PolicyRecordFields")] pub(crate) PolicyRecord);

#[derive(Serialize, Deserialize)]
#[serde(remote = "PolicyRecord", rename_all = "lowercase")]
enum PolicyRecordFields {
    Channel(Channel, #[serde(with = "ChannelFields")] ChannelSettings),
    Deletion(#[serde(with = "DeletionFields")] Deletion),
    Disabled(#[serde(with = "DisabledFields")] Disabled),
    Endpoint(#[serde(with = "EndpointFields")] Endpoint),
    Erasure(#[serde(with = "ErasureFields")] Erasure),
    Grant(#[serde(with = "GrantFields")] Grant),
    Proof(Address, PrincipalName),
    #[serde(rename = "steering")]
    BacklogControl(#[serde(with = "BacklogControlFields")] BacklogControl),
    Subscription(#[serde(with = "SharedSubscription")] Arc<Subscription>),
    Token(#[serde(with = "TokenFields")] Issued),
    Tombstone(#[serde(with = "TombstoneFields")] Tombstone),
    Trimmed(Channel, Cursor),
    Withdrawal(#[serde(with = "WithdrawalFields")] Withdrawal),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ChannelSettings")]
struct ChannelFields {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    publish: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    publish_anywhere: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subscribe: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subscribe_tree: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    create: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owners: Option<Vec<String>>,
    #[serde(default)]
    secure: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    listed: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retain: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(
        default,
        with = "ItemRulesFields",
        skip_serializing_if = "super::is_default"
    )]
    items: ItemRules,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ItemRules")]
struct ItemRulesFields {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max: Option<usize>,
    persist: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    payload_type: Option<String>,
    send_last: SendLast,
    announce_items: bool,
    announce_payloads: bool,
    announce_retractions: bool,
    announce_deletion: bool,
    announce_changes: bool,
    live_only: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Deletion")]
struct DeletionFields {
    channel: Channel,
    through: Cursor,
    private_through: Cursor,
    #[serde(default)]
    time: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Disabled")]
struct DisabledFields {
    principal: PrincipalName,
    cause: DisabledCause,
    time: Timestamp,
    addresses: Vec<Address>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    erased_addresses: Vec<Digest>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Endpoint")]
struct EndpointFields {
    address: Address,
    start: Cursor,
    asked: Timestamp,
    defaults: Option<Vec<Name>>,
    #[serde(default)]
    greeted: bool,
    #[serde(default)]
    news_while: Option<BTreeSet<Availability>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Erasure")]
struct ErasureFields {
    message: EventId,
    channel: Channel,
    cursor: Cursor,
    time: Timestamp,
    #[serde(
        default,
        with = "OptionalEvent",
        skip_serializing_if = "Option::is_none"
    )]
    announcement: Option<Arc<Event>>,
    is_erased: bool,
}

/// The helper for `#[serde(with)]` on an event within a record.
struct OptionalEvent;

impl OptionalEvent {
    fn serialize<S: serde::Serializer>(
        event: &Option<Arc<Event>>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        event.as_deref().map(StoredEvent::of).serialize(serializer)
    }

    fn deserialize<'de, D: serde::Deserializer<'de>>(
        input: D,
    ) -> Result<Option<Arc<Event>>, D::Error> {
        let stored = StoredEvent::deserialize(input)?;
        let event = stored.into_event().map_err(serde::de::Error::custom)?;
        Ok(Some(Arc::new(event)))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Grant")]
struct GrantFields {
    channel: Channel,
    principal: Party,
    by: Party,
    time: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "BacklogControl")]
struct BacklogControlFields {
    target: Target,
    is_paused: bool,
    skipped: (Cursor, Cursor),
}

/// The helper for `#[serde(with)]` on a subscription, which is always shared.
pub(crate) struct SharedSubscription;

impl SharedSubscription {
    pub(crate) fn serialize<S: serde::Serializer>(
        subscription: &Arc<Subscription>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        SubscriptionFields::serialize(subscription, serializer)
    }

    pub(crate) fn deserialize<'de, D: serde::Deserializer<'de>>(
        input: D,
    ) -> Result<Arc<Subscription>, D::Error> {
        SubscriptionFields::deserialize(input).map(Arc::new)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Subscription")]
struct SubscriptionFields {
    id: SubscriptionId,
    #[serde(with = "TermsFields")]
    terms: Terms,
    #[serde(
        rename = "manner",
        default,
        with = "DeliveryOptionsFields",
        skip_serializing_if = "super::is_default"
    )]
    delivery_options: DeliveryOptions,
    network_address: Option<IpAddr>,
    #[serde(default)]
    is_on_trust: bool,
    confirmed: bool,
    #[serde(rename = "standing")]
    state: SubscriptionState,
    changed: Timestamp,
    since: Cursor,
    last_run: (Cursor, Cursor),
    ends: Option<Timestamp>,
    reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Terms")]
struct TermsFields {
    holder: Option<Party>,
    scope: Scope,
    audience: Audience,
    #[serde(with = "FilterFields")]
    filter: Filter,
    endpoint: Option<Address>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Filter")]
pub(crate) struct FilterFields {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tags: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subject: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sender: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeliveryOptions")]
struct DeliveryOptionsFields {
    #[serde(default)]
    with_text: bool,
    #[serde(default)]
    levels: Option<usize>,
    #[serde(default)]
    nick: Option<String>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    shows_address: bool,
    #[serde(default)]
    takes_relayed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    flood_control: Option<Box<FloodControl>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Issued")]
struct TokenFields {
    digest: Digest,
    form: Form,
    principal: PrincipalName,
    label: Option<String>,
    created: Timestamp,
    expires: Option<Timestamp>,
    #[serde(rename = "warrants")]
    parent_tokens: Vec<Digest>,
    sent_to: Option<Address>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    issuer: Option<PrincipalName>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Tombstone")]
struct TombstoneFields {
    channel: Channel,
    owners: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Withdrawal")]
struct WithdrawalFields {
    channel: Channel,
    of: Option<Digest>,
    through: Cursor,
}
