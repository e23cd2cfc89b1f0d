//! What an adapter is handed to send, and how it answers.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::poll_fn;
use tokio::sync::{mpsc, oneshot};

use super::encodings::Encodings;
use super::layout::Wording;
use super::rendition::{Relations, Rendition};
use crate::format::pages::Pages;
use crate::format::variables::Variables;
use crate::model::{Channel, Cursor, Event, EventId, Target};
use crate::policy::Interest;
use crate::text::template::{Template, TemplateError};

/// Where an adapter receives what it should send.
pub type Outbox = mpsc::Receiver<Window>;

/// Events for one destination, in order. It gets no more until each has an outcome.
#[derive(Debug)]
pub struct Window {
    pub to: Target,
    pub parcels: Vec<Parcel>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    Done,
    /// Its reader takes no news just now. It is kept for them as unread.
    Unread,
    /// It may work later.
    Retry(String),
    /// It may work once its reader is there. That is no fault, so it raises no alert.
    Absent(String),
    /// It may work later, and the peer asks to be left alone for so long.
    RetryAfter(Duration, String),
    /// This event can never go there. It becomes a dead letter, and the next one goes.
    Undeliverable(String),
    /// No event can go there until somebody mends it. All are held.
    Broken(String),
}

/// One event on its way out. Dropping it means [`Outcome::Retry`].
#[derive(Debug)]
pub struct Parcel {
    /// The event as this destination is to be given it, by its [`Abilities`](crate::policy::Abilities).
    pub event: Arc<Event>,
    /// The id of the entry whose text it has. It differs from the event's once a waiting message has been corrected.
    pub version: EventId,
    pub relations: Option<Box<Relations>>,
    pub cursor: Cursor,
    /// The part of the channel's path that must travel with it: all of it, to an endpoint.
    pub path: Channel,
    /// The nearest of an endpoint's subscriptions that asked for it.
    pub interest: Option<Interest>,
    /// Whether the event has expired. Only a digest is given such an event, to count it, and its
    /// content has been taken out.
    pub has_expired: bool,
    pub wording: Wording,
    /// The event as it was accepted, if the parcel has that version of it.
    pub(crate) accepted: Option<Arc<Event>>,
    /// It is set if other destinations are given the very same event.
    pub(super) encodings: Option<Arc<Encodings>>,
    outcome: oneshot::Sender<Outcome>,
}

/// A protocol with one request for each event.
pub trait SendOne: Sync + Sized {
    fn send(&self, to: &Target, parcel: &Parcel) -> impl Future<Output = Outcome> + Send;

    fn send_window(&self, window: Window) -> impl Future<Output = ()> + Send {
        window.send_each(self)
    }
}

/// Sends each window's events in their order, and no window at another's cost.
pub async fn send_one_by_one(mut outbox: Outbox, sender: &impl SendOne) {
    const WINDOWS_AT_ONCE: usize = 4096;
    let windows = poll_fn(|context| outbox.poll_recv(context));
    windows
        .for_each_concurrent(WINDOWS_AT_ONCE, |window| sender.send_window(window))
        .await;
}

impl Window {
    /// Stops at the first parcel that must go again.
    pub async fn send_each(self, sender: &impl SendOne) {
        /// Sending ends well before a worker stops waiting for its window.
        const WINDOW_WITHIN: Duration = Duration::from_secs(120);
        let began = Instant::now();
        for parcel in self.parcels {
            if parcel.outcome.is_closed() {
                return;
            }
            let outcome = sender.send(&self.to, &parcel).await;
            let must_retry = matches!(
                outcome,
                Outcome::Retry(_)
                    | Outcome::Absent(_)
                    | Outcome::RetryAfter(..)
                    | Outcome::Broken(_)
            );
            let must_stop = must_retry || began.elapsed() > WINDOW_WITHIN;
            parcel.report(outcome);
            if must_stop {
                return;
            }
        }
    }
}

impl Parcel {
    /// A parcel, and where its outcome arrives.
    pub fn new(event: Arc<Event>, path: Channel) -> (Self, oneshot::Receiver<Outcome>) {
        Self::of(Rendition::verbatim(event), path)
    }

    pub fn of(rendition: Rendition, path: Channel) -> (Self, oneshot::Receiver<Outcome>) {
        let Rendition {
            event,
            version,
            relations,
        } = rendition;
        let (outcome, report) = oneshot::channel();
        let parcel = Self {
            event,
            version,
            relations,
            cursor: Cursor::START,
            path,
            interest: None,
            has_expired: false,
            wording: Wording::Usual,
            accepted: None,
            encodings: None,
            outcome,
        };
        (parcel, report)
    }

    /// Writes the event once for all destinations that are given it at the same time, and ask for the same `form`. So
    /// `write` may use nothing but the event, its cursor and what `form` names.
    pub fn encode_once<T: Any + Send + Sync>(
        &self,
        form: &str,
        write: impl FnOnce() -> T,
    ) -> Arc<T> {
        match &self.encodings {
            Some(encodings) => encodings.get_or_write(form, write),
            None => Arc::new(write()),
        }
    }

    /// Gives a key under which what is written for this parcel may be used for other destinations of its kind. There is
    /// none where it rests on what each may read, as the URL of a file does.
    pub fn cache_key(&self) -> Option<(EventId, EventId)> {
        let is_same_for_all = self.event.reply_to.is_none()
            && self.relations.is_none()
            && self.wording == Wording::Usual
            && self.event.content.attachments.is_empty();
        is_same_for_all.then_some((self.event.id, self.version))
    }

    /// Writes the whole of what a reader gets by a template of the adapter's own.
    pub fn render(&self, template: &Template, pages: &Pages) -> Result<String, TemplateError> {
        let mut variables = Variables::for_template(template, &self.event, pages);
        if let Some(accepted) = self
            .accepted
            .as_ref()
            .filter(|_| self.event.content.payload.is_none())
        {
            variables = variables.with_data_of(template, accepted);
        }
        variables.render_with_mark(template)
    }

    pub fn report(self, outcome: Outcome) {
        // A worker that has stopped waiting sends the event again.
        let _ = self.outcome.send(outcome);
    }
}
