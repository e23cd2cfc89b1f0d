//! Writes to the store in order: messages, then the bookmark behind them, and only then a link's
//! health, or a stanza that the bookmark must know of.

mod chats;
mod feedback;
mod rooms;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use futures::future::{self, BoxFuture, try_join_all};
use futures::{FutureExt, TryFutureExt};
use windrose_core::adapter::Port;
use windrose_core::control::ControlError;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::ingest::{Inbound, Refusal, Verdict};
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::{Channel, Digest, Direction, Leg, Target};
use windrose_core::monitoring::LegHealth;

use self::feedback::Feedback;
use super::access::Record;
use super::bookmark::Bookmark;
use super::exchange::Incoming;
use super::remote::Remote;
use crate::conversations::WHY_NOT_ENCRYPTED;
use crate::peer::Peer;

const WHY_NOT_PRIVATE: &str = "I am a gateway, and relay no private messages from a room. Say it in the room, or write \
                               to my account and start with @NAME to reach one person.";
/// Beyond this, stanzas wait in the socket.
const MAX_STEPS: usize = 1024;
/// What is known of the access to each room or node, with the id of that place.
const ACCESS: Table<str, (String, Record)> = Table::new("place/", Format::V2, |id| {
    Digest::of(&[id.as_bytes()]).to_string()
});

enum Kind {
    Bookmarks,
    /// No message behind it is begun until its turn: a change, a reply, a failure, or a message
    /// behind one of those.
    Sequential,
    /// What a person has asked for in a chat.
    Chat,
    Other,
}

/// A step ends with the stanzas that may then be sent.
type Step = (Kind, BoxFuture<'static, Result<Vec<Vec<u8>>, StoreError>>);

/// The journal completes its steps in the order in which they were queued.
///
/// A failed step drops all behind it, so a saved bookmark never passes a message that was not
/// stored. `saves_queued` and `sequential` count the queued steps of their kinds.
pub(super) struct Journal {
    port: Port,
    feedback: Arc<Feedback>,
    steps: VecDeque<Step>,
    saves_queued: usize,
    sequential: usize,
    released: Vec<Vec<u8>>,
}

impl Journal {
    pub(super) fn new(port: Port) -> Self {
        Self {
            port,
            feedback: Arc::new(Feedback::new()),
            steps: VecDeque::new(),
            saves_queued: 0,
            sequential: 0,
            released: Vec::new(),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.steps.len() < MAX_STEPS
    }

    pub(super) fn has_chat(&self) -> bool {
        self.steps
            .iter()
            .any(|(kind, _)| matches!(kind, Kind::Chat))
    }

    pub(super) fn is_saving(&self) -> bool {
        self.saves_queued > 0
    }

    pub(super) async fn load_bookmark(
        port: &Port,
        remote: &Remote,
    ) -> Result<Option<Bookmark>, StoreError> {
        let mut saved = Vec::new();
        for leg in bookmark_legs(remote) {
            saved.extend(port.bookmark(leg).await?);
        }
        Ok(saved.into_iter().next())
    }

    /// Returns the records of `remotes`, by their ids. The others are removed, so a link that is
    /// put back starts afresh.
    pub(super) async fn load_records(
        port: &Port,
        remotes: &[Arc<Remote>],
    ) -> Result<HashMap<String, Record>, StoreError> {
        let linked: HashSet<String> = remotes
            .iter()
            .map(|remote| remote.kind.id().to_string())
            .collect();
        let mut records = HashMap::new();
        for (id, record) in port.records().list(&ACCESS.all()).await? {
            if linked.contains(&id) {
                records.insert(id, record);
            } else {
                port.records().delete(&ACCESS.key(&id)).await?;
            }
        }
        Ok(records)
    }

    pub(super) fn save_record(&mut self, remote: &Remote, record: Record) {
        let port = self.port.clone();
        let id = remote.kind.id().to_string();
        let save = async move {
            port.records()
                .put(&ACCESS.key(&id), &(id.clone(), record))
                .await
        };
        self.push(step(Kind::Other, save));
    }

    pub(super) fn take_in(&mut self, remote: &Remote, incoming: Incoming) {
        let port = self.port.clone();
        let legs: Vec<Arc<Leg>> = remote.listeners().cloned().collect();
        match incoming {
            Incoming::Message(inbound) => {
                for leg in legs {
                    self.take_in_message(leg, Inbound::clone(&inbound));
                }
            }
            Incoming::Correction { inbound, tell } => {
                self.push_explained(
                    tell,
                    async move { rooms::correct(&port, &legs, *inbound).await },
                );
            }
            Incoming::Change(change) => {
                let tell = change.tell.clone();
                self.push_explained(
                    tell,
                    async move { rooms::change(&port, &legs, &change).await },
                );
            }
            Incoming::Encrypted(_) if legs.is_empty() => {}
            Incoming::Encrypted(occupant) => {
                self.hold(self.feedback.to_occupant(&occupant, WHY_NOT_ENCRYPTED));
            }
            Incoming::Private(occupant) => {
                self.hold(self.feedback.to_occupant(&occupant, WHY_NOT_PRIVATE));
            }
            Incoming::OnlyFallback { tell } => {
                let explanation = rooms::refuse_fallback(&port, &legs);
                self.push_explained(tell, future::ok(explanation));
            }
            Incoming::Alias { event, alias } => {
                // An alias belongs to the room, so every link to it finds the one that is kept.
                let sends = |leg: &&Arc<Leg>| leg.direction() != Direction::In;
                if let Some(leg) = remote.legs.iter().find(sends) {
                    self.push(step(Kind::Other, port.note_alias(leg, event, alias)));
                }
            }
            Incoming::Retraction { path, item } => {
                for leg in legs {
                    let work = take_back(port.clone(), leg, path.clone(), item.clone());
                    self.push(step(Kind::Sequential, work));
                }
            }
            Incoming::Chat(message) => {
                let feedback = Arc::clone(&self.feedback);
                let answer = async move {
                    Ok(match chats::carry_out(&port, &message).await {
                        Ok(()) => Vec::from_iter(chats::receipt_for(&message)),
                        // Another gateway would take the error for a failed delivery.
                        Err(_) if message.trail.is_some() => Vec::new(),
                        Err(error) => {
                            feedback.to_person(&message.from, message.id.as_deref(), error)
                        }
                    })
                };
                self.push((Kind::Chat, answer.boxed()));
            }
            Incoming::LateBounce {
                person,
                event,
                reason,
            } => {
                let report = async move {
                    port.report_late_bounce(&Target::Endpoint(person), event, reason)
                        .await
                };
                self.push(step(Kind::Other, report));
            }
        }
    }

    /// A reply is looked up only once its parent, or that one's alias, is stored.
    fn take_in_message(&mut self, leg: Arc<Leg>, inbound: Inbound) {
        if self.sequential == 0 && inbound.reference.is_none() {
            return self.push(start_storing(self.port.take_in(&leg, inbound)));
        }
        let port = self.port.clone();
        let store = async move { stored(port.take_in(&leg, inbound)).await };
        self.push(step(Kind::Sequential, store));
    }

    fn push_explained(
        &mut self,
        tell: Option<Peer>,
        change: impl Future<Output = Result<rooms::Explanation, StoreError>> + Send + 'static,
    ) {
        let feedback = Arc::clone(&self.feedback);
        let explain = move |explanation: rooms::Explanation| match tell.zip(explanation) {
            Some((occupant, text)) => feedback.to_occupant(&occupant, &text),
            None => Vec::new(),
        };
        self.push((Kind::Sequential, change.map_ok(explain).boxed()));
    }

    pub(super) fn save(&mut self, bookmarks: Vec<(Arc<Remote>, Bookmark)>) {
        if bookmarks.is_empty() {
            return;
        }
        let port = self.port.clone();
        let save = async move {
            let mut saves = Vec::new();
            for (remote, bookmark) in &bookmarks {
                for leg in bookmark_legs(remote) {
                    saves.push(port.set_bookmark(leg, bookmark));
                }
            }
            try_join_all(saves).await?;
            Ok(())
        };
        self.push(step(Kind::Bookmarks, save));
    }

    pub(super) fn hold(&mut self, stanzas: Vec<Vec<u8>>) {
        if !stanzas.is_empty() {
            self.push((Kind::Other, future::ok(stanzas).boxed()));
        }
    }

    /// The core then finds each parcel's alias when it prepares the next.
    pub(super) fn report_done(&mut self, parcels: Vec<Parcel>) {
        if parcels.is_empty() {
            return;
        }
        let report = async move {
            for parcel in parcels {
                parcel.report(Outcome::Done);
            }
            Ok(())
        };
        self.push(step(Kind::Other, report));
    }

    fn push(&mut self, step: Step) {
        match step.0 {
            Kind::Bookmarks => self.saves_queued += 1,
            Kind::Sequential => self.sequential += 1,
            Kind::Chat | Kind::Other => {}
        }
        self.steps.push_back(step);
    }

    /// Returns the stanzas that were held and may now be sent.
    pub(super) fn take_released(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.released)
    }

    pub(super) fn report(&mut self, remote: Arc<Remote>, health: LegHealth) {
        let port = self.port.clone();
        let report = async move {
            for leg in &remote.legs {
                let is_unaffected = match health {
                    LegHealth::SendOnly(_) => leg.direction() == Direction::Out,
                    LegHealth::Held(_) => leg.direction() == Direction::In,
                    _ => false,
                };
                let leg_health = if is_unaffected {
                    &LegHealth::Up
                } else {
                    &health
                };
                port.set_health(leg, leg_health);
            }
            Ok(())
        };
        self.push(step(Kind::Other, report));
    }

    /// Completes the oldest step, if there is one. After a failure the others are dropped, so that
    /// no bookmark passes a message that was not stored. It may be cancelled and called again.
    pub(super) async fn advance(&mut self) -> Option<Result<(), StoreError>> {
        let (_, work) = self.steps.front_mut()?;
        let outcome = work.await;
        let (kind, _) = self.steps.pop_front()?;
        match kind {
            Kind::Bookmarks => self.saves_queued -= 1,
            Kind::Sequential => self.sequential -= 1,
            Kind::Chat | Kind::Other => {}
        }
        if outcome.is_err() {
            self.steps.clear();
            self.saves_queued = 0;
            self.sequential = 0;
        }
        Some(outcome.map(|stanzas| self.released.extend(stanzas)))
    }

    pub(super) async fn finish(&mut self) -> Result<(), StoreError> {
        while self.advance().await.transpose()?.is_some() {}
        Ok(())
    }
}

fn step(kind: Kind, work: impl Future<Output = Result<(), StoreError>> + Send + 'static) -> Step {
    (kind, work.map_ok(|()| Vec::new()).boxed())
}

/// A refusal may wait long behind a slow write. If the store recovers meanwhile, later messages
/// must not overtake it.
fn start_storing(verdict: Verdict) -> Step {
    let mut storing = stored(verdict).boxed();
    match storing.as_mut().now_or_never() {
        Some(Err(error)) => step(Kind::Sequential, future::err(error)),
        Some(Ok(())) => step(Kind::Other, future::ok(())),
        None => step(Kind::Other, storing),
    }
}

async fn stored(verdict: Verdict) -> Result<(), StoreError> {
    match verdict.await {
        Err(Refusal::Unavailable(error)) => Err(error),
        _ => Ok(()),
    }
}

async fn take_back(
    port: Port,
    leg: Arc<Leg>,
    path: Channel,
    item: Option<String>,
) -> Result<(), StoreError> {
    match port.take_back(&leg, &path, item.as_deref()).await {
        Err(ControlError::Unavailable(error)) => return Err(error),
        Err(error) => {
            tracing::warn!(link = %leg, %error, "a retraction was refused")
        }
        Ok(()) => {}
    }
    Ok(())
}

/// Returns the legs under which a remote's bookmark is stored. A leg that takes in must not inherit
/// the bookmark of one that only sends, or it would relay what was said before it existed.
fn bookmark_legs(remote: &Remote) -> impl Iterator<Item = &Arc<Leg>> {
    let has_listeners = remote.listeners().next().is_some();
    remote
        .legs
        .iter()
        .filter(move |leg| leg.direction().takes_in() == has_listeners)
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn only_a_message_that_must_come_again_holds_back_those_behind_it() {
        let (kind, outcome) =
            start_storing(future::err(Refusal::Unavailable(StoreError::Busy)).boxed());
        assert!(matches!(
            (kind, outcome.now_or_never()),
            (Kind::Sequential, Some(Err(StoreError::Busy)))
        ));
        for verdict in [
            future::err(Refusal::Loop).boxed(),
            future::pending().boxed(),
        ] {
            assert!(matches!(start_storing(verdict).0, Kind::Other));
        }
    }

    #[test]
    fn records_keep_their_stored_form() {
        assert_golden("access", &ACCESS);
    }
}
