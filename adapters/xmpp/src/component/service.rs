//! What the component knows while it runs, and which part of it carries an event.

use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use parking_lot::Mutex;
use windrose_core::adapter::Port;
use windrose_core::control::{ControlError, Session, SubscriptionView};
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::log::store::StoreError;
use windrose_core::model::Party;

use super::address::{Form, Outlet, Peer};
use super::contacts::Contacts;
use super::lanes::{Job, Pace};
use super::people::Chats;
use super::pubsub::Notifications;
use super::room::Rooms;
use super::wire::Written;
use super::{bot, people, pubsub, room};
use crate::failure::Failure;
use crate::xml::Element;
use crate::{SCHEME, localpart};

pub(super) type Task = Job<Reply>;

#[derive(Default)]
pub(super) struct Reply {
    pub(super) stanzas: Vec<Element>,
    /// To be done when the server has taken them.
    pub(super) once_taken: Option<Box<dyn FnOnce() -> Task + Send + Sync>>,
}

/// What to do with a parcel.
pub(super) enum Dispatch {
    Send { stanzas: Vec<Written>, chore: Option<Task> },
    KeepUnread,
}

impl Dispatch {
    pub(super) fn of(stanzas: impl IntoIterator<Item = Element>) -> Self {
        Self::with_chore(stanzas, None)
    }

    pub(super) fn with_chore(stanzas: impl IntoIterator<Item = Element>, chore: Option<Task>) -> Self {
        Self::Send { stanzas: stanzas.into_iter().map(|stanza| Written::of(&stanza)).collect(), chore }
    }
}

/// No lock here is held across an await.
pub(super) struct Service {
    pub(super) port: Port,
    pub(super) domain: String,
    pub(super) max_stanza_bytes: usize,
    pub(super) rooms: Mutex<Rooms>,
    pub(super) contacts: Mutex<Contacts>,
    pub(super) bot: Mutex<bot::Memory>,
    pub(super) chats: Mutex<Chats>,
    pub(super) notifications: Mutex<Notifications>,
}

impl Service {
    pub(super) async fn open(port: Port, domain: String, max_stanza_bytes: usize) -> Result<Self, StoreError> {
        let (rooms, outdated_seats) = Rooms::restore(&domain, port.subscriptions(None));
        if !outdated_seats.is_empty() {
            port.end_subscriptions(outdated_seats).await.map_err(StoreError::failed)?;
        }
        Ok(Self {
            rooms: Mutex::new(rooms),
            contacts: Mutex::new(Contacts::recall(&port).await?),
            bot: Mutex::new(bot::Memory::new()),
            chats: Mutex::new(Chats::new()),
            notifications: Mutex::new(Notifications::new()),
            port,
            domain,
            max_stanza_bytes,
        })
    }

    pub(super) fn session(&self, peer: &Peer) -> Session {
        self.port.control().session(self.port.control().identify(peer.claim()))
    }

    /// Nothing is replayed to a component, so we ask who is still there.
    pub(super) fn handle_attachment(&self, now: Instant) -> Vec<Element> {
        self.bot.lock().handle_attachment();
        let farewells = self.rooms.lock().take_farewells();
        [farewells, self.rooms.lock().roll_call(), self.contacts.lock().roll_call(&self.domain, now)].concat()
    }

    pub(super) fn awaits_presence_of(&self, outlet: &Outlet, now: Instant) -> bool {
        outlet.form == Form::Chat && self.contacts.lock().is_awaited(&outlet.peer.bare, now)
    }

    pub(super) fn dispatch(self: &Arc<Self>, outlet: &Outlet, parcel: &Parcel) -> Dispatch {
        match &outlet.form {
            Form::Chat => people::dispatch(self, &outlet.peer, parcel),
            Form::Notification => pubsub::dispatch(self, &outlet.peer, parcel),
            Form::Room(room) => room::dispatch(self, room, &outlet.peer, parcel),
        }
    }

    /// An occupant who bounces for good has left, and so is owed nothing.
    pub(super) fn outcome_of_bounce(&self, bounce: &Element, failure: &Failure) -> Outcome {
        match format!("it bounced: {failure}") {
            why if failure.is_passing() => Outcome::Retry(why),
            _ if room::is_addressee(bounce) => Outcome::Done,
            why => Outcome::Undeliverable(why),
        }
    }

    /// Work for somebody that sends nothing, and may fail.
    pub(super) fn chore<F>(self: &Arc<Self>, peer: &Peer, work: impl FnOnce(Arc<Self>) -> F + Send + 'static) -> Task
    where
        F: Future<Output = Result<(), ControlError>> + Send,
    {
        let service = Arc::clone(self);
        let work = async move {
            if let Err(error) = work(service).await {
                tracing::warn!(%error, "cannot bring an XMPP subscription up to date");
            }
            Reply::default()
        };
        Job { person: peer.bare.clone(), pace: Pace::Alone, bytes: size_of::<Task>(), work: work.boxed() }
    }

    /// The JID that stands for a subscriber, whichever protocol they use.
    pub(super) fn jid_of(&self, outlet: Option<Outlet>, holder: Option<&Party>) -> String {
        match outlet {
            Some(Outlet { peer, form: Form::Notification }) => peer.to_string(),
            _ => holder.map_or_else(|| self.domain.clone(), |holder| self.jid_of_party(holder)),
        }
    }

    pub(super) fn jid_of_subscriber(&self, held: &SubscriptionView) -> String {
        self.jid_of(held.endpoint.as_ref().and_then(Outlet::of), held.principal.as_ref())
    }

    /// One who has no JID is given one in our domain.
    pub(super) fn jid_of_party(&self, party: &Party) -> String {
        let own = self.port.control().address_of(party, SCHEME).map(|address| address.name().to_owned());
        own.unwrap_or_else(|| format!("{}@{}", localpart::escape(&party.to_string()), self.domain))
    }

    /// The inverse of [`Self::jid_of_party`].
    pub(super) fn party_at(&self, peer: &Peer) -> Option<Party> {
        match peer.bare.domain().as_str() == self.domain {
            true => localpart::unescape(peer.bare.node()?).parse().ok(),
            false => self.port.control().identify(peer.claim()).party(),
        }
    }
}
