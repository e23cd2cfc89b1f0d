//! Who may do what, and who wants which event.
//!
//! This layer is pure. A change goes in, its effects come out, and a later layer stores it and acts
//! on them.

mod adapter_info;
mod backlog_control;
mod directory;
mod effect;
mod endpoint;
mod erasure;
mod error;
mod explain;
mod files;
mod locations;
mod on_demand;
mod presence;
mod reach;
mod record;
mod routes;
mod rules;
mod selection;
mod site;
mod state;
mod subscription;
mod withdrawal;

pub(crate) use self::adapter_info::EndpointCheck;
pub use self::adapter_info::{AdapterInfo, Credential, PersonalTable};
pub(crate) use self::backlog_control::BacklogControl;
pub use self::directory::{
    Caller, Claim, Directory, DirectoryCopy, DirectoryEntries, DirectorySettings, DirectorySource,
    DisabledCause, GroupEntry, PersonEntry, PrincipalSettings, Proof, Scheme, TokenFiles,
};
pub(crate) use self::effect::{Effect, Ending};
pub use self::endpoint::Availability;
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::erasure::Erasure;
pub use self::error::PolicyError;
pub use self::explain::{Explanation, LinkAnswer, Question};
pub(crate) use self::files::FileReader;
pub use self::files::{FileSettings, OriginalReader};
pub use self::locations::{Location, LocationQuery, Locations};
pub(crate) use self::on_demand::OnDemandLink;
pub use self::presence::{Exposure, Presence, PresenceReport};
pub use self::reach::{EndpointError, ParsedEndpoint, Reach};
pub(crate) use self::record::PolicyRecord;
pub(crate) use self::routes::{LinkRoute, LinkRoutes, Starts};
pub use self::rules::{
    Access, Action, ChannelSettings, Discovery, Grant, ItemRules, Policy, Privacy, Publishers,
    Readers, Readership, Role, Rules, Ruling, SendLast,
};
pub use self::rules::{Caveat, Posting, Rights, Subject};
pub(crate) use self::rules::{Decision, Deletion, Owners, Tombstone, is_named_after};
pub(crate) use self::selection::{Filtered, demand_selects, leg_selects, link_selects};
pub use self::site::{DefaultSubscription, Site};
pub(crate) use self::state::{
    Actor, Due, Generation, MAX_CLASSES, Mismatch, PolicyState, Unlisted,
};
pub use self::subscription::{Awaited, DeliveryOptions, Interest, SubscriptionState};
pub(crate) use self::subscription::{Subscription, Subscriptions, Terms};
pub(crate) use self::withdrawal::Withdrawal;

pub(crate) use self::directory::{Alarm, DirectoryChange, Disabled, Form, Issued};

pub(crate) use self::site::{SiteSettings, people_warnings};
pub use crate::model::{Abilities, Support};
