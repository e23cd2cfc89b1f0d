//! The state that the component's handlers share.

use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio_xmpp::jid::BareJid;
use windrose_core::adapter::{Mirror, Port, PresenceReporter};
use windrose_core::control::{ControlError, Session, SubscriptionView};
use windrose_core::log::store::StoreError;
use windrose_core::model::{Address, Cursor, EventId, Party};
use windrose_core::policy::{Availability, Exposure, Presence};

use super::address::{Form, Outlet, Peer};
use super::consent::{Consent, VISIBLE};
use super::contacts::Contacts;
use super::job_queues::{Concurrency, Job};
use super::occupant_ids::OccupantIds;
use super::occupants::Rooms;
use super::task::{Reply, Task};
use super::watchers::{WATCHES, Watchers};
use crate::xml::Element;
use crate::{SCHEME, localpart};

/// This many bytes of an answer are reserved for the parts around its list or payload.
pub(super) const ENVELOPE_BYTES: usize = 4096;
/// This many bytes are reserved for an item's id and publisher, and for the marks on an Atom entry.
pub(super) const ITEM_BYTES: usize = 2048;
const MAX_BOT_USERS: usize = 4096;
const MAX_CHAT_ERRORS: usize = 4096;
const MAX_NOTIFICATIONS: usize = 1024;

type NotificationCache = LruCache<((EventId, EventId), String), Arc<[u8]>>;

pub(super) struct BotState {
    /// The bot counts each sender's unknown commands in a row, so that it can stop answering
    /// another bot.
    pub(super) unknown_counts: LruCache<Peer, u8>,
    /// Unread events up to this cursor have been sent, although the server is not yet known to have
    /// them.
    pub(super) shown: LruCache<Peer, Cursor>,
}

/// Handlers share the service, and run concurrently on one task. No lock here may be held across an
/// await.
pub(super) struct Service {
    pub(super) port: Port,
    pub(super) domain: String,
    pub(super) max_stanza_bytes: usize,
    pub(super) occupant_ids: OccupantIds,
    pub(super) rooms: Mutex<Rooms>,
    pub(super) contacts: Mutex<Contacts>,
    pub(super) visible: Mirror<String, Consent>,
    pub(super) watchers: Mutex<Watchers>,
    pub(super) reporter: Mutex<PresenceReporter>,
    pub(super) bot: Mutex<BotState>,
    /// An error stanza is begun for each recent message to a person, in case the message turns out
    /// undeliverable.
    pub(super) chat_errors: Mutex<LruCache<EventId, Element>>,
    /// The `<event/>` of a recent item is cached by node, so that it is serialized once for all
    /// subscribers.
    pub(super) notifications: Mutex<NotificationCache>,
}

impl Service {
    pub(super) async fn open(
        port: Port,
        domain: String,
        max_stanza_bytes: usize,
    ) -> Result<Self, StoreError> {
        let occupant_ids = OccupantIds(port.signing_key().await?);
        let (rooms, outdated) =
            Rooms::restore(&domain, occupant_ids.clone(), port.subscriptions(None));
        if !outdated.is_empty() {
            port.end_subscriptions(outdated)
                .await
                .map_err(StoreError::failed)?;
        }
        let visible = Mirror::new(&port, &VISIBLE, |consent| &consent.jid);
        visible.load().await?;
        let mut watchers = Watchers::default();
        let mut reporter = PresenceReporter::new(&port);
        for watch in port.records().list(&WATCHES.all()).await? {
            if let Ok(jid) = watch.jid.parse() {
                watchers.add(&jid, &watch.person);
                reporter.watch(&watch.person);
            }
        }
        Ok(Self {
            visible,
            watchers: Mutex::new(watchers),
            reporter: Mutex::new(reporter),
            occupant_ids,
            rooms: Mutex::new(rooms),
            contacts: Mutex::new(Contacts::recall(&port).await?),
            bot: Mutex::new(BotState {
                unknown_counts: LruCache::new(MAX_BOT_USERS),
                shown: LruCache::new(MAX_BOT_USERS),
            }),
            chat_errors: Mutex::new(LruCache::new(MAX_CHAT_ERRORS)),
            notifications: Mutex::new(LruCache::new(MAX_NOTIFICATIONS)),
            port,
            domain,
            max_stanza_bytes,
        })
    }

    /// Returns the bytes that a stanza has left for a list or a payload.
    pub(super) fn max_answer_bytes(&self) -> usize {
        self.max_stanza_bytes - ENVELOPE_BYTES
    }

    pub(super) fn max_payload_bytes(&self) -> usize {
        self.max_answer_bytes() - ITEM_BYTES
    }

    pub(super) fn session(&self, peer: &Peer) -> Session {
        self.port
            .control()
            .session(self.port.control().identify(peer.claim()))
    }

    /// Nothing is replayed to a component, so we ask who is still there.
    pub(super) fn handle_attachment(&self, now: Instant) -> Vec<Element> {
        self.bot.lock().shown.clear();
        let departures = self.rooms.lock().take_departures();
        [
            departures,
            self.rooms.lock().probe_all(),
            self.contacts.lock().probe_all(&self.domain, now),
        ]
        .concat()
    }

    pub(super) fn is_visible(&self, jid: &BareJid) -> bool {
        self.visible.get(&jid.to_string()).is_some()
    }

    /// Tells the gateway whether a contact is there, if they let the site know.
    pub(super) fn report_contact(&self, jid: &BareJid) {
        let availability = self.contacts.lock().availability(jid);
        let presence = availability
            .filter(|availability| *availability != Availability::Offline && self.is_visible(jid))
            .map(|availability| Presence {
                availability,
                exposure: Exposure::Site,
            });
        let address = Address::new(SCHEME, jid.as_str());
        self.reporter.lock().report(&address, presence);
    }

    pub(super) fn report_all_contacts(&self) {
        let is_visible = |address: &Address| self.visible.get(&address.name().to_owned()).is_some();
        self.reporter.lock().retain(is_visible);
        for jid in self.visible.keys_where(|_| true) {
            if let Ok(jid) = jid.parse() {
                self.report_contact(&jid);
            }
        }
    }

    pub(super) fn awaits_presence_of(&self, outlet: &Outlet, now: Instant) -> bool {
        outlet.form == Form::Chat && self.contacts.lock().is_awaited(&outlet.peer.bare, now)
    }

    /// Makes a task that sends nothing. A failure is only logged, since nobody waits for an answer.
    pub(super) fn background_task<F>(
        self: &Arc<Self>,
        peer: &Peer,
        work: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Task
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
        Job {
            person: peer.bare.clone(),
            concurrency: Concurrency::Exclusive,
            bytes: size_of::<Task>(),
            work: work.boxed(),
        }
    }

    /// Returns the JID that stands for a subscriber, whichever protocol they use.
    pub(super) fn jid_of(&self, outlet: Option<Outlet>, holder: Option<&Party>) -> String {
        if let Some(outlet) = outlet
            && outlet.form == Form::Notification
        {
            return outlet.peer.to_string();
        }
        match holder {
            Some(holder) => self.jid_of_party(holder),
            None => self.domain.clone(),
        }
    }

    pub(super) fn jid_of_subscriber(&self, subscription: &SubscriptionView) -> String {
        self.jid_of(
            subscription.endpoint.as_ref().and_then(Outlet::of),
            subscription.principal.as_ref(),
        )
    }

    /// One who has no JID is given one in our domain.
    pub(super) fn jid_of_party(&self, party: &Party) -> String {
        let own = self
            .port
            .control()
            .address_of(party, SCHEME)
            .map(|address| address.name().to_owned());
        own.unwrap_or_else(|| format!("{}@{}", localpart::escape(&party.to_string()), self.domain))
    }

    /// This is the inverse of [`Self::jid_of_party`].
    pub(super) fn party_at(&self, peer: &Peer) -> Option<Party> {
        if peer.bare.domain().as_str() == self.domain {
            localpart::unescape(peer.bare.node()?).parse().ok()
        } else {
            self.port.control().identify(peer.claim()).party()
        }
    }
}
