//! Managing the gateway while it runs. Each call is made for one caller, under the rules.
//!
//! What the calls return is meant to be shown, and holds nothing that the caller may not see.

mod addresses;
mod approvals;
mod audit;
mod backlog;
mod channels;
mod codes;
mod dead;
mod deletion;
mod endpoints;
mod history;
mod hosting;
mod items;
mod listing;
mod members;
mod notices;
mod outlets;
mod own_channels;
mod policies;
mod probe;
mod scanning;
mod sessions;
mod standing;
mod statistics;
mod status;
mod subscriptions;
mod tokens;
mod trace;
mod unread;
pub(crate) mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

pub use self::addresses::{AddressView, Delivery};
pub use self::backlog::{BacklogView, Steer};
pub(crate) use self::codes::Codes;
pub use self::dead::DeadLetterView;
pub use self::history::History;
pub use self::hosting::Addressee;
pub use self::items::Items;
pub use self::listing::{ChannelView, Source};
pub use self::probe::{Probed, Sounding};
pub use self::sessions::{LINK_LIFE, SESSION_LIFE, Way};
pub use self::statistics::Statistics;
pub use self::status::{AdapterStatus, Condition, LinkStatus, Status};
pub use self::subscriptions::{Awaited, SubscriptionView, Wish};
pub use self::tokens::{TokenView, TokenWish};
pub use self::trace::{About, Passage, Place, Stop, Trace};
pub use self::unread::{Availability, Unread};
use crate::audit::Deed;
use crate::gateway::Core;
use crate::rules::Decision;
use crate::store::{Cursor, Extent, StoreError};
use crate::{Action, Address, Caller, Channel, Claim, Digest, Explanation, Party, PrincipalName, Question, Refusal};

/// The most that one answer lists.
const PAGE: usize = 500;

/// The gateway's front door.
#[derive(Clone)]
pub struct Office {
    pub(crate) core: Arc<Core>,
}

impl Office {
    /// Who holds a bearer token, if anybody does.
    pub fn bearer_of(&self, token: &str) -> Option<Caller> {
        self.core.state.read().directory.bearer_of(token, Timestamp::now())
    }

    /// Stands for the token that a caller showed, so that what they sign over to others can end with it.
    pub fn warrant_of(&self, caller: &Caller) -> Option<Digest> {
        caller.token.or_else(|| {
            self.core.state.read().directory.tokens_of(caller.principal()?, Timestamp::now()).first().copied()
        })
    }

    /// For one who shows rights that were signed over under a warrant that still holds. They are no administrator.
    pub fn acting_for(&self, principal: &PrincipalName, is_theirs: impl Fn(Digest) -> bool) -> Option<Caller> {
        let directory = &self.core.state.read().directory;
        let is_live = directory.tokens_of(principal, Timestamp::now()).into_iter().any(is_theirs);
        is_live.then(|| Caller { admin: false, ..directory.member(principal) })
    }

    /// The Ed25519 keys that principals sign events with.
    pub fn public_keys(&self) -> Vec<(PrincipalName, [u8; 32])> {
        let directory = &self.core.state.read().directory;
        directory.listed().filter_map(|name| Some((name.clone(), directory.public_key_of(name)?))).collect()
    }

    pub fn public_key_of(&self, principal: &PrincipalName) -> Option<[u8; 32]> {
        self.core.state.read().directory.public_key_of(principal)
    }

    /// Waits until all that other gateways had stored can be seen here. It fails if this one is cut off from them.
    pub async fn catch_up(&self, extent: Extent) -> Answer<()> {
        match self.core.store.shared() {
            Some(shared) => Ok(shared.catch_up(extent).await?),
            None => Ok(()),
        }
    }

    /// Whether other gateways use the same store.
    pub fn has_company(&self) -> bool {
        !self.core.is_alone()
    }

    /// The newest event's cursor.
    pub fn head(&self) -> Cursor {
        self.core.head()
    }

    /// Decides how much of a claim to believe.
    pub fn identify(&self, claim: Claim) -> Caller {
        self.core.state.read().directory.identify(claim)
    }

    /// A party's address in one protocol, if it has one.
    pub fn address_of(&self, party: &Party, scheme: &str) -> Option<Address> {
        let mut addresses = self.core.state.read().directory.caller_for(party).addresses;
        // One that somebody named is likelier to exist than one that the home domain implies.
        addresses.retain(|address| address.scheme() == scheme);
        addresses.pop()
    }

    pub fn desk(&self, caller: Caller) -> Desk {
        Desk { core: Arc::clone(&self.core), caller, keeps_nameless: false }
    }
}

impl AsRef<Self> for Office {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// One caller at the [`Office`].
#[derive(Clone)]
pub struct Desk {
    pub(crate) core: Arc<Core>,
    pub(crate) caller: Caller,
    /// The subscriptions of callers without a name are the caller's to look after.
    keeps_nameless: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("not allowed: {0}")]
    Denied(String),
    /// Also for what the caller may not know of.
    #[error("there is no such {0}")]
    NotFound(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    /// The version that the caller named is not the current one.
    #[error("{0}")]
    Outdated(&'static str),
    #[error("{0}")]
    TooMany(String),
    #[error("{0}; try again")]
    Unavailable(#[from] StoreError),
}

impl From<Decision> for Objection {
    fn from(refusal: Decision) -> Self {
        Self::Denied(refusal.for_caller())
    }
}

impl From<Refusal> for Objection {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Unavailable(error) => Self::Unavailable(error),
            other => Self::Invalid(other.to_string()),
        }
    }
}

type Answer<T> = Result<T, Objection>;

/// Part of a list.
#[derive(Debug, Serialize)]
pub struct Listed<T> {
    pub items: Vec<T>,
    /// Where to go on from, if there may be more.
    pub next: Option<String>,
}

impl<T> Listed<T> {
    fn page(items: impl IntoIterator<Item = T>, name: impl Fn(&T) -> String) -> Self {
        Self::first(PAGE, items, name)
    }

    fn first(limit: usize, items: impl IntoIterator<Item = T>, name: impl Fn(&T) -> String) -> Self {
        let items: Vec<T> = items.into_iter().take(limit).collect();
        Self { next: items.last().filter(|_| items.len() == limit).map(name), items }
    }
}

impl Desk {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// Answers by today's rules, with the grants and the channels made at run time.
    pub fn explain(&self, question: &Question) -> Answer<Explanation> {
        self.require_admin()?;
        let state = self.core.state.read();
        question.answer(&state.directory, &state.rules, &state.setup.legs).map_err(Objection::Invalid)
    }

    fn party(&self) -> Answer<Party> {
        self.caller.party().ok_or_else(|| Objection::Denied("this needs a verified name".into()))
    }

    fn require(&self, action: Action, channel: &Channel) -> Answer<()> {
        let decision = self.core.state.read().rules.decide(&self.caller, action, channel);
        decision.required().inspect_err(|_| self.note_refusal(action, channel))?;
        Ok(())
    }

    pub fn require_admin(&self) -> Answer<()> {
        if self.caller.admin {
            Ok(())
        } else {
            self.core.note_refusal(&self.caller, Deed::Administer, &Channel::root());
            Err(Objection::Denied("this is for a principal with `admin = true`".into()))
        }
    }
}

/// Sees a change to its end even if the caller hangs up, or memory and store would disagree.
async fn carry_out<T: Send + 'static>(
    turn: impl Send + 'static,
    change: impl Future<Output = Answer<T>> + Send + 'static,
) -> Answer<T> {
    let task = tokio::spawn(async move {
        let answer = change.await;
        drop(turn);
        answer
    });
    task.await.map_err(StoreError::failed)?
}

/// The end of something that lasts for the seconds given under `key`.
fn end_after(key: &str, seconds: Option<u64>) -> Answer<Option<Timestamp>> {
    let end = |seconds| Timestamp::now().checked_add(Duration::from_secs(seconds)).ok().filter(|_| seconds > 0);
    let invalid = || {
        Objection::Invalid(format!("`{key}` must be at least a second, and end before the year 10000; or leave it out"))
    };
    seconds.map(|seconds| end(seconds).ok_or_else(invalid)).transpose()
}

fn check_length(key: &str, text: Option<&str>) -> Answer<()> {
    const MAX_BYTES: usize = 1024;
    match text.is_none_or(|text| text.len() <= MAX_BYTES) {
        true => Ok(()),
        false => Err(Objection::Invalid(format!("`{key}` may hold {MAX_BYTES} bytes; shorten it"))),
    }
}
