//! The connection and the clock, joined to the service.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::adapter::PresenceChanges;
use windrose_core::delivery::{Outbox, Outcome, Window};
use windrose_core::model::{Address, Target};

use super::address::{Outlet, Peer};
use super::handshake::Handshake;
use super::job_queues::JobQueues;
use super::router::{self, refusal};
use super::service::Service;
use super::task::{Dispatch, Reply, Task};
use super::unconfirmed::Unconfirmed;
use super::wire::{SerializedStanza, stanza};
use super::{delivery, people, room};
use crate::connection::Connection;
use crate::disconnect::Disconnect;
use crate::error_reply::ErrorKind;
use crate::stanza::has_type;
use crate::stanza_error::StanzaError;
use crate::stream_failures::StreamFailures;
use crate::timing::{Attempts, CLOSE_TIMEOUT, DEAD_AFTER, PING_AFTER, TICK};
use crate::xml::{Build, Element, Frame, element};
use crate::{SCHEME, line};

/// A server is given this long more for each byte that it may not have read: 10 kB a second.
const GRACE_PER_BYTE: Duration = Duration::from_micros(100);
/// Above this we take no more windows.
const BUSY_BYTES: usize = 64 * 1024;
/// Above this we start no more requests. We never stop reading, or both sides could wait for ever.
const FULL_BYTES: usize = 16 << 20;
const MAX_UNWRITTEN_BYTES: usize = 256 << 20;

/// This state lasts as long as one connection.
struct ActiveConnection {
    connection: Connection,
    unconfirmed: Unconfirmed<Task>,
    /// These windows wait until we know more of their readers. Each endpoint has one at most.
    parked: HashMap<BareJid, Vec<(Outlet, Window)>>,
}

pub(super) struct Driver {
    handshake: Handshake,
    service: Arc<Service>,
    outbox: Outbox,
    queues: JobQueues<Reply>,
    stream_failures: StreamFailures,
}

impl Driver {
    pub(super) fn new(handshake: Handshake, service: Service, outbox: Outbox) -> Self {
        Self {
            handshake,
            service: Arc::new(service),
            outbox,
            queues: JobQueues::new(),
            stream_failures: StreamFailures::new(),
        }
    }

    pub(super) async fn run(mut self) {
        let mut attempts = Attempts::default();
        loop {
            let end = match self.connect(&mut attempts).await {
                Ok(connection) => self.serve(connection).await,
                Err(end) => end,
            };
            match end {
                Disconnect::Stopping => return,
                end => self.service.port.disconnected(end),
            }
        }
    }

    /// Meanwhile the requests that came are carried out, and windows are given back.
    async fn connect(&mut self, attempts: &mut Attempts) -> Result<Connection, Disconnect> {
        let mut attempt = std::pin::pin!(attempts.make(self.handshake.connect()));
        loop {
            self.queues.start();
            tokio::select! {
                connected = &mut attempt => return connected.map_err(Disconnect::Connect),
                () = self.service.port.stopping() => return Err(Disconnect::Stopping),
                Some(_) = self.outbox.recv() => {}
                Some(_) = self.queues.next() => {}
            }
        }
    }

    async fn serve(&mut self, connection: Connection) -> Disconnect {
        let mut active = ActiveConnection {
            connection,
            unconfirmed: Unconfirmed::new(),
            parked: HashMap::new(),
        };
        self.send(&mut active, &self.service.handle_attachment(Instant::now()));
        self.send(&mut active, &people::withdraw_all(&self.service));
        self.service.port.connected();
        let Err(end) = self.exchange(&mut active).await;
        self.service.reporter.lock().clear();
        if matches!(end, Disconnect::Stopping) {
            self.send(&mut active, &people::withdraw_shown(&self.service));
        }
        active
            .unconfirmed
            .abandon(end.evidence(), &mut self.stream_failures);
        if !matches!(end, Disconnect::Broken(_)) {
            let _ = timeout(CLOSE_TIMEOUT, active.connection.close()).await;
        }
        end
    }

    async fn exchange(&mut self, active: &mut ActiveConnection) -> Result<Infallible, Disconnect> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let port = self.service.port.clone();
        let mut last_heard = Instant::now();
        let mut stopping = std::pin::pin!(port.stopping());
        let mut rule_changes = port.readership_changes();
        // The rules may have changed while we were away.
        rule_changes.mark_changed();
        let mut presence_changes = PresenceChanges::new(&port);
        loop {
            self.flush(active)?;
            let is_idle = active.connection.backlog() < BUSY_BYTES;
            tokio::select! {
                () = &mut stopping => return Err(Disconnect::Stopping),
                frame = active.connection.next() => if let Some(frame) = frame? {
                    last_heard = Instant::now();
                    self.receive(frame, active)?;
                },
                Some(ended) = self.queues.next() => self.handle_finished(ended, active),
                Some(window) = self.outbox.recv(), if is_idle => self.take_windows(window, active),
                Ok(()) = rule_changes.changed() => self.send(active, &room::follow_rules(&self.service)),
                change = presence_changes.next() => self.send(active, &people::handle_change(&self.service, &change)),
                _ = ticks.tick() => {
                    let silence = last_heard.elapsed();
                    let unread = active.unconfirmed.unconfirmed_bytes() as u32;
                    if silence >= DEAD_AFTER + GRACE_PER_BYTE * unread {
                        return Err(Disconnect::Silent);
                    } else if silence >= PING_AFTER {
                        active.unconfirmed.probe();
                    }
                    let waiting: Vec<BareJid> = active.parked.keys().cloned().collect();
                    for person in &waiting {
                        self.unpark(person, active);
                    }
                }
            }
        }
    }

    fn flush(&mut self, active: &mut ActiveConnection) -> Result<(), Disconnect> {
        if let Some(id) = active.unconfirmed.poll_ping() {
            let ping = stanza("iq", &self.service.domain, &self.service.domain)
                .with("type", "get")
                .with("id", id);
            self.send(active, &[ping.with_child(element("ping", ns::PING))]);
        }
        match active.connection.backlog() {
            ..FULL_BYTES => self.queues.start(),
            FULL_BYTES..MAX_UNWRITTEN_BYTES => {}
            _ => return Err(Disconnect::NotReading),
        }
        Ok(())
    }

    fn receive(&mut self, frame: Frame, active: &mut ActiveConnection) -> Result<(), Disconnect> {
        if let Some(end) = Disconnect::in_frame(&frame) {
            return Err(end);
        }
        match frame {
            Frame::EndOfStream => {}
            Frame::Whole(stanza) => self.admit(stanza, active),
            Frame::Pruned(head) | Frame::Unreadable(Some(head)) => {
                self.service.port.count_invalid();
                let error = ErrorKind::TOO_LARGE
                    .because("this stanza is too large, nested too deep, or not XML; send less");
                self.send(active, refusal(&head, error).as_slice());
            }
            Frame::Unreadable(None) => self.service.port.count_invalid(),
        }
        Ok(())
    }

    fn admit(&mut self, stanza: Element, active: &mut ActiveConnection) {
        let id = stanza.attr("id").unwrap_or_default();
        let Some(from) = stanza.attr("from").and_then(Peer::parse) else {
            let error = ErrorKind::MALFORMED_JID.because("your address is not one that we can use");
            return self.send(active, refusal(&stanza, error).as_slice());
        };
        if from.bare.domain().as_str() == self.service.domain {
            // A ping that bounced has passed the server too. All else from ourselves would be a
            // loop.
            for follow_up in active.unconfirmed.handle_ping(id) {
                self.queues.push(follow_up);
            }
            return;
        }
        if has_type(&stanza, "error") {
            self.handle_bounce(&stanza, &from, active);
        }
        if self.queues.has_room_for(&from.bare) {
            self.queues
                .push(router::job(Arc::clone(&self.service), from, stanza));
        } else {
            let error = ErrorKind::BUSY
                .because("too many requests await their answers; try again when those have come");
            self.send(active, refusal(&stanza, error).as_slice());
        }
    }

    fn handle_bounce(&mut self, bounce: &Element, from: &Peer, active: &mut ActiveConnection) {
        let id = bounce.attr("id").unwrap_or_default();
        let failure = StanzaError::of(bounce);
        if let Some(parcel) = active.unconfirmed.take_bounced(from, id) {
            return parcel.report(delivery::outcome_of_bounce(bounce, &failure));
        }
        // An occupant who bounces is dealt with by the room.
        let is_late = bounce.name() == "message"
            && !room::is_addressee(bounce)
            && self.queues.has_room_for(&from.bare);
        if is_late && let Some(event) = line::event_in_id(id) {
            let person = Target::Endpoint(Address::new(SCHEME, from.bare.as_str()));
            let report = self.service.background_task(from, async move |service| {
                let reason = format!("it bounced: {failure}");
                service
                    .port
                    .report_late_bounce(&person, event, reason)
                    .await?;
                Ok(())
            });
            self.queues.push(report);
        }
    }

    /// Takes all results that are ready, so that they share a write.
    fn handle_finished(&mut self, first: (BareJid, Reply), active: &mut ActiveConnection) {
        let mut ended = Some(first);
        while let Some((person, reply)) = ended {
            self.send(active, &reply.stanzas);
            if let Some(follow_up) = reply.on_confirmed {
                active.unconfirmed.follow_with(follow_up());
            }
            self.unpark(&person, active);
            ended = self.queues.next().now_or_never().flatten();
        }
    }

    fn take_windows(&mut self, first: Window, active: &mut ActiveConnection) {
        let mut next = Some(first);
        while let Some(window) = next {
            if let Some(outlet) = outlet_of(&window) {
                self.deliver(outlet, window, active);
            }
            if active.connection.backlog() >= BUSY_BYTES {
                break;
            }
            next = self.outbox.try_recv().ok();
        }
    }

    fn unpark(&mut self, person: &BareJid, active: &mut ActiveConnection) {
        for (outlet, window) in active.parked.remove(person).unwrap_or_default() {
            self.deliver(outlet, window, active);
        }
    }

    fn deliver(&mut self, outlet: Outlet, window: Window, active: &mut ActiveConnection) {
        if self.queues.is_changing(&outlet.peer.bare)
            || self.service.awaits_presence_of(&outlet, Instant::now())
        {
            let parked = active.parked.entry(outlet.peer.bare.clone()).or_default();
            parked.push((outlet, window));
            return;
        }
        let most = self.service.max_stanza_bytes;
        for parcel in window.parcels {
            let Dispatch::Send { stanzas, task } =
                delivery::dispatch(&self.service, &outlet, &parcel)
            else {
                parcel.report(Outcome::Unread);
                continue;
            };
            if let Some(task) = task {
                self.queues.push(task);
            }
            if stanzas.iter().all(|stanza| stanza.bytes.len() <= most) {
                for stanza in &stanzas {
                    active.connection.queue_bytes(&stanza.bytes);
                }
                active
                    .unconfirmed
                    .enter(outlet.peer.clone(), &stanzas, parcel);
            } else {
                parcel.report(Outcome::Undeliverable(format!(
                    "a stanza may hold {most} bytes; see `max_stanza_bytes`"
                )));
            }
        }
    }

    /// Anybody can send an id so long that repeating it would end our stream.
    fn send(&self, active: &mut ActiveConnection, stanzas: &[Element]) {
        for stanza in stanzas {
            let written = SerializedStanza::of(stanza);
            if written.bytes.len() <= self.service.max_stanza_bytes {
                active.connection.queue_bytes(&written.bytes);
            }
        }
    }
}

fn outlet_of(window: &Window) -> Option<Outlet> {
    match &window.to {
        Target::Endpoint(address) => Outlet::of(address),
        Target::Leg(_) => None,
    }
}
