//! What a protocol implements to join the gateway.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::store::StoreError;
use crate::{Direction, Finding, Leg, Outbox, Port, SettingError, Signs, Site, Situation};

/// An adapter's work, which ends soon after [`Port::stopping`].
pub type Task = BoxFuture<'static, ()>;

/// Translates between one protocol and events. It decides nothing.
///
/// The daemon calls `new`, then `add_leg` for each leg of its links. Neither may touch a file or
/// the network, since `windrose check` stops there.
pub trait Adapter: Sized + Send + 'static {
    /// The value of `type` in its settings.
    const TYPE: &'static str;

    /// As people call it.
    const PROTOCOL: &'static str = Self::TYPE;
    /// Whether it is handed [`crate::Amendment`]s.
    const AMENDS: bool = false;

    /// The most parcels in one window. More keep a distant peer busy, and are more to repeat after a crash.
    const WINDOW: usize = 32;

    /// Whether its task takes new links from [`Port::relinked`]. If not, it is restarted for them.
    const RELINKS: bool = false;
    /// Whether it misses messages when it moves between gateways, and so is not moved merely to even out their load.
    const STAYS: bool = false;
    /// Whether its users keep a channel private by keeping its name to themselves. On a gateway that has such an
    /// adapter, the channels that nothing declares are unlisted.
    const HAS_SECRET_NAMES: bool = false;
    /// Whether it can see who reads its links' places, and keeps to [`Port::readership`] there. For any other
    /// adapter, naming a channel in a link is the operator's consent to whoever reads the far side.
    const CHECKS_AUDIENCE: bool = false;
    /// The secrets that it keeps by [`Port::remember`], and that a restore must not bring back once they have ended.
    const CREDENTIALS: &'static [Credential] = &[];
    /// Of a link that names none.
    const DIRECTION: Direction = Direction::Both;

    /// The other keys of its `[adapter.NAME]` table.
    type Settings: DeserializeOwned + JsonSchema;

    /// The keys that it adds to a `[link.NAME]` table.
    type LinkSettings: DeserializeOwned + JsonSchema;

    fn new(settings: Self::Settings) -> Result<Self, SettingError>;

    fn add_leg(&mut self, leg: Arc<Leg>, settings: &Self::LinkSettings) -> Result<(), SettingError>;

    /// What tells it from other adapters of its type, such as its login. By this it keeps its records when it is renamed.
    fn account(&self) -> Option<String> {
        None
    }

    /// The addresses that it can deliver subscriptions to, if any.
    fn reach(&self) -> Option<Reach> {
        None
    }

    /// Where people find a channel in its protocol.
    fn signs(&self) -> Signs {
        Signs::default()
    }

    /// Where `start` will listen. A reload is refused if another program is there.
    fn listens(&self) -> Vec<Listening> {
        Vec::new()
    }

    /// Tries its peers for `windrose doctor`, and leaves nothing behind there.
    fn examine(self, _: Situation) -> impl Future<Output = Vec<Finding>> {
        async { Vec::new() }
    }

    /// The same, for an adapter whose findings depend on the rules.
    fn examine_for(self, _: &Site, situation: Situation) -> impl Future<Output = Vec<Finding>> {
        self.examine(situation)
    }

    /// Reads files and binds sockets. Reaching a peer is left to the task, since it may be down.
    fn start(self, port: Port, outbox: Outbox) -> impl Future<Output = Result<Task, StartError>> + Send;
}

/// A kind of record that gives a right for as long as it is stored.
#[derive(Debug, Clone, Copy)]
pub struct Credential {
    /// Starts the names that they are remembered under.
    pub prefix: &'static str,
    /// What people call one.
    pub noun: &'static str,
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
        matches!((self, other), (Self::Tcp(a), Self::Tcp(b)) | (Self::Udp(a), Self::Udp(b)) if a.port() == b.port())
    }
}

/// A kind of address that can be a subscription's endpoint.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    pub(crate) scheme: &'static str,
    second_scheme: Option<&'static str>,
    pub(crate) spell: fn(&str) -> Result<String, String>,
    person_in: Option<fn(&str) -> &str>,
    pub(crate) period_in: fn(&str) -> Option<Duration>,
    pub(crate) digests: &'static [&'static str],
    pub(crate) heeds_presence: bool,
}

impl Reach {
    /// `spell` gives a name in its one proper spelling, or says what is wrong with it.
    pub fn new(scheme: &'static str, spell: fn(&str) -> Result<String, String>) -> Self {
        Self {
            scheme,
            second_scheme: None,
            spell,
            person_in: None,
            period_in: |_| None,
            digests: &[],
            heeds_presence: false,
        }
    }

    /// For names that are spelled alike under two schemes.
    #[must_use]
    pub fn and(self, scheme: &'static str) -> Self {
        Self { second_scheme: Some(scheme), ..self }
    }

    pub(crate) fn schemes(&self) -> impl Iterator<Item = &'static str> {
        [self.scheme].into_iter().chain(self.second_scheme)
    }

    /// For a service that people come to. It delivers to its scheme in place of any other adapter.
    ///
    /// Beside their own address, a person may have outlets there, such as a seat in a room. Each
    /// is an endpoint, and `person_in` finds their address in its name.
    #[must_use]
    pub fn hosted(self, person_in: fn(&str) -> &str) -> Self {
        Self { person_in: Some(person_in), ..self }
    }

    /// For endpoints and links that take digests. Their events are held until the end of the period that
    /// `period_in` finds in their name, and then come as one window. `usual` are endings of names to offer people.
    #[must_use]
    pub fn with_digests(self, period_in: fn(&str) -> Option<Duration>, usual: &'static [&'static str]) -> Self {
        Self { period_in, digests: usual, ..self }
    }

    /// For a protocol that asks [`crate::Office::is_welcome`] before it sends a person news.
    #[must_use]
    pub fn heeding_presence(self) -> Self {
        Self { heeds_presence: true, ..self }
    }

    /// The scheme that it hosts, if it does.
    pub fn hosts(&self) -> Option<&'static str> {
        self.person_in.map(|_| self.scheme)
    }

    pub(crate) fn person_in<'a>(&self, name: &'a str) -> &'a str {
        self.person_in.map_or(name, |person_in| person_in(name))
    }
}

/// Waits for a state machine's next deadline: for ever, if it has none.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// Something that the operator must mend before the gateway can run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

impl StartError {
    pub fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }
}

impl From<StoreError> for StartError {
    fn from(error: StoreError) -> Self {
        Self::new(error)
    }
}
