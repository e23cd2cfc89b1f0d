//! What a protocol implements to join the gateway.

use std::net::SocketAddr;
use std::sync::Arc;

use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::port::Port;
use super::successors::Successors;
use crate::delivery::{Outbox, Parcel};
use crate::format::pages::Pages;
use crate::model::{Channel, Direction, DoctorContext, Finding, Leg, Name, SettingError};
use crate::policy::{
    Abilities, AdapterInfo, Credential, EndpointCheck, Locations, PersonalTable, Reach, Site,
};
use crate::runtime::StartError;
use crate::text::template::TemplateError;

/// An adapter's work, which ends soon after [`Port::stopping`].
pub type Task = BoxFuture<'static, ()>;

/// Translates between one protocol and events. It decides nothing.
///
/// The daemon calls `new`, then `add_leg` for each leg of its links. Neither may touch a file or
/// the network, since `windrose check` stops there.
pub trait Adapter: Sized + Send + 'static {
    /// The value of `type` in its settings.
    const TYPE: &'static str;

    /// The protocol's name, as people call it.
    const PROTOCOL: &'static str = Self::TYPE;
    /// Whether it is handed [`crate::model::Amendment`]s.
    const AMENDS: bool = false;

    /// Whether its users break their lines by hand, so that other protocols join them again.
    const HARD_WRAPS: bool = false;

    /// The most parcels in one window. More keep a distant peer busy, and are more to repeat after
    /// a crash.
    const WINDOW: usize = 32;

    /// Whether it misses messages when it moves between gateways, and so is not moved merely to
    /// even out their load.
    const STAYS: bool = false;
    /// Whether its users keep a channel private by keeping its name to themselves. On a gateway
    /// that has such an adapter, the channels that nothing declares are unlisted.
    const HAS_SECRET_NAMES: bool = false;
    /// Whether it can see who reads its links' places, and keeps to [`Port::readership`] there. For
    /// any other adapter, naming a channel in a link is the operator's consent to whoever reads the
    /// far side.
    const CHECKS_AUDIENCE: bool = false;
    /// It is set if its links may have `*` for a channel, and tells whether that can stand for a class of some folded
    /// name. Such an adapter follows [`Port::demand`], and reads each `remote` as a path that starts with a class.
    const ON_DEMAND: Option<fn(&str) -> bool> = None;

    /// The secrets that it keeps in [`Port::records`], and that a restore must not bring back once
    /// they have ended.
    const CREDENTIALS: &'static [Credential] = &[];
    /// The records that it keeps about people.
    const PERSONAL_TABLES: &'static [PersonalTable] = &[];

    /// The direction of a link whose settings name none.
    const DIRECTION: Direction = Direction::Both;

    /// The other keys of its `[adapter.NAME]` table.
    type Settings: DeserializeOwned + JsonSchema;

    /// The keys that it adds to a `[link.NAME]` table.
    type LinkSettings: DeserializeOwned + JsonSchema;

    fn new(settings: Self::Settings) -> Result<Self, SettingError>;

    fn add_leg(&mut self, leg: Arc<Leg>, settings: &Self::LinkSettings)
    -> Result<(), SettingError>;

    /// What a destination can make of replies and of changes to messages. It is given a link's `remote`, or the name of an
    /// endpoint.
    fn abilities(_destination: &str) -> Abilities {
        Abilities::PLAIN_TEXT
    }

    /// The abilities of a link's remote, if the link is a plain webhook.
    fn webhook(_: &Self::LinkSettings) -> Option<Abilities> {
        None
    }

    /// Shows what a leg would be sent, for `windrose preview`, if that is more than the parcel's subject and text.
    fn preview(&self, _: &Leg, _: &Parcel, _: &Pages) -> Option<Result<String, TemplateError>> {
        None
    }

    /// What tells it from other adapters of its type, such as its login. By this it keeps its
    /// records when it is renamed.
    fn account(&self) -> Option<String> {
        None
    }

    /// Where its task takes new links from. An adapter that has no such place is restarted for
    /// them.
    fn successors(&self) -> Option<Successors<Self>> {
        None
    }

    /// The addresses that it can deliver subscriptions to, if any.
    fn reach(&self) -> Option<Reach> {
        None
    }

    /// The channel below which it relays other sites' documents. Nobody publishes there, since its `publish` rule says
    /// who may have one relayed.
    fn relay_channel(&self) -> Option<Channel> {
        None
    }

    /// Where people find a channel in its protocol.
    fn locations(&self) -> Locations {
        Locations::default()
    }

    /// Where `start` will listen. A reload is refused if another program is there.
    fn listens(&self) -> Vec<Listening> {
        Vec::new()
    }

    /// Tries its peers for `windrose doctor`, and leaves nothing behind there.
    fn examine(self, _: DoctorContext) -> impl Future<Output = Vec<Finding>> {
        async { Vec::new() }
    }

    /// Does what [`Self::examine`] does, for an adapter whose findings depend on the rules.
    fn examine_for(self, _: &Site, situation: DoctorContext) -> impl Future<Output = Vec<Finding>> {
        self.examine(situation)
    }

    /// Reads files and binds sockets. Reaching a peer is left to the task, since it may be down.
    fn start(
        self,
        port: Port,
        outbox: Outbox,
    ) -> impl Future<Output = Result<Task, StartError>> + Send;
}

/// An address to listen on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listening {
    Tcp(SocketAddr),
    Udp(SocketAddr),
}

impl Listening {
    /// One port cannot always be had on two addresses.
    pub fn may_clash_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tcp(a), Self::Tcp(b)) | (Self::Udp(a), Self::Udp(b)) => a.port() == b.port(),
            _ => false,
        }
    }
}

/// What the core is told of an adapter.
pub fn describe<A: Adapter>(name: Name, adapter: &A) -> AdapterInfo {
    AdapterInfo {
        name,
        kind: A::TYPE,
        account: adapter.account(),
        protocol: A::PROTOCOL,
        locations: adapter.locations(),
        reach: adapter.reach(),
        relay_channel: adapter.relay_channel(),
        amends: A::AMENDS,
        abilities: A::abilities,
        hard_wraps: A::HARD_WRAPS,
        window: A::WINDOW,
        stays: A::STAYS,
        has_secret_names: A::HAS_SECRET_NAMES,
        checks_audience: A::CHECKS_AUDIENCE,
        on_demand: A::ON_DEMAND,
        credentials: A::CREDENTIALS,
        personal_tables: A::PERSONAL_TABLES,
        endpoint_check: EndpointCheck::default(),
    }
}
