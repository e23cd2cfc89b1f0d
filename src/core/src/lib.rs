//! Windrose's event model, rules, routing and delivery.
//!
//! This crate names no protocol and no database. Protocols plug in through [`Adapter`], databases
//! through [`store::Store`], and [`Gateway`] runs the two together.

mod adapter;
mod adapter_ids;
mod adapter_state;
mod address;
mod audit;
mod backoff;
mod channel;
pub mod charset;
mod cluster;
mod crew;
mod delivery;
mod desk;
mod digest;
mod event;
mod explain;
mod filter;
mod finding;
mod gateway;
mod health;
mod host;
pub mod html;
mod identity;
mod intake;
mod items;
mod link;
mod links;
mod log;
mod loops;
mod meters;
mod network;
mod notes;
mod open_queues;
mod panics;
mod port;
mod rate_limit;
mod reading;
mod records;
mod reserved;
pub mod restore;
mod retention;
mod routing;
mod rules;
mod seal;
mod secret;
mod setting;
mod setup;
mod signs;
mod site;
mod state;
mod steady_clock;
pub mod store;
mod subscription;
#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod testing;
pub mod text;
mod threads;
mod tidings;
mod traffic;
pub mod urn;
mod version;

pub use adapter::{Adapter, Credential, Listening, Reach, StartError, Task, sleep_until};
pub use adapter_ids::AdapterId;
pub use address::Address;
pub use audit::{AuditEntry, Deed, Note};
pub use backoff::Backoff;
pub use channel::{Channel, ChannelError, Depth, Scope};
pub use cluster::{Exclusive, MemberStatus};
pub use delivery::{Fate, Interest, Outbox, Outcome, Parcel, SendOne, Target, Window, send_one_by_one};
pub use desk::{
    About, AdapterStatus, AddressView, Addressee, Availability, Awaited, BacklogView, ChannelView, Condition,
    DeadLetterView, Delivery, Desk, History, Items, LINK_LIFE, LinkStatus, Listed, Objection, Office, Passage, Place,
    Probed, SESSION_LIFE, Sounding, Source, Statistics, Status, Steer, Stop, SubscriptionView, TokenView, TokenWish,
    Trace, Unread, Way, Wish,
};
pub use digest::Digest;
pub use event::{Content, Event, EventId, Origin, Payload, Sender};
pub use explain::{Explanation, LinkAnswer, Question};
pub use filter::Filter;
pub use finding::{Finding, Grade, Situation};
pub use gateway::Gateway;
pub use health::{LegHealth, Noted, Troubles};
pub use host::Host;
pub use identity::{Caller, Claim, Directory, Party, PrincipalName, PrincipalSettings, Proof, Scheme, TokenFiles};
pub use intake::{Accepted, Draft, Durability, Inbound, Listeners, Refusal, Verdict};
pub use items::Amendment;
pub use link::{Direction, Leg, LegId, LinkSettings};
pub use links::Links;
pub use loops::{GatewayId, Reaction, Trail};
pub use network::Network;
pub use open_queues::examine_queues;
pub use panics::{abort_on_panic, contain_panic};
pub use port::Port;
pub use rate_limit::RateLimit;
pub use reading::{Audience, Query, ReadError, Reading};
pub use retention::erase_ended_events;
pub use rules::{
    Access, Action, ChannelSettings, Discovery, Grant, ItemRules, Policy, Privacy, Publishers, Readers, Readership,
    Role, Rules, Ruling, SendLast,
};
pub use seal::Seal;
pub use secret::{Secret, SecretSource};
pub use setting::{Name, NoKeys, SettingError};
pub use signs::{Sign, Signs, Spot};
pub use site::{AdapterSite, DefaultSubscription, Site};
pub use subscription::{Manner, Standing, SubscriptionId};
pub use tidings::{Challenge, Tidings, Turn};
pub use traffic::Minute;
pub use version::{Precondition, Version};

/// Implements serde for a type through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        crate::schema_of!($type, String);

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(input)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Describes a type as the one that it is written as.
macro_rules! schema_of {
    ($type:ty, $written:ty) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                <$written>::json_schema(generator)
            }
        }
    };
}
pub(crate) use schema_of;
