//! The connection and the clock, joined to the service.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::delivery::{Outbox, Outcome, Window};
use windrose_core::model::{Address, Target};

use super::address::{Outlet, Peer};
use super::fault::Kind;
use super::handshake::Handshake;
use super::lanes::Lanes;
use super::router::{self, refusal};
use super::service::Service;
use super::task::{Dispatch, Reply, Task};
use super::unconfirmed::Unconfirmed;
use super::wire::{Written, stanza};
use super::{delivery, room};
use crate::blame::StreamFailures;
use crate::connection::Connection;
use crate::ending::End;
use crate::failure::Failure;
use crate::stanza::has_type;
use crate::timing::{Attempts, CLOSE_WITHIN, DEAD_AFTER, PING_AFTER, TICK};
use crate::xml::{Build, Element, Frame, element};
use crate::{SCHEME, line};

/// A server is given this long more for each byte that it may not have read: 10 kB a second.
const FOR_EACH_BYTE: Duration = Duration::from_micros(100);
/// Above this we take no more windows.
const BUSY_BYTES: usize = 64 * 1024;
/// Above this we start no more requests. We never stop reading, or both sides could wait for ever.
const FULL_BYTES: usize = 16 << 20;
const MAX_UNWRITTEN_BYTES: usize = 256 << 20;

/// What lasts as long as one connection.
struct Live {
    connection: Connection,
    post: Unconfirmed<Task>,
    /// Windows that wait until we know more of their readers. Each endpoint has one at most.
    parked: HashMap<BareJid, Vec<(Outlet, Window)>>,
}

pub(super) struct Driver {
    handshake: Handshake,
    service: Arc<Service>,
    outbox: Outbox,
    lanes: Lanes<Reply>,
    blame: StreamFailures,
}

impl Driver {
    pub(super) fn new(handshake: Handshake, service: Service, outbox: Outbox) -> Self {
        Self { handshake, service: Arc::new(service), outbox, lanes: Lanes::new(), blame: StreamFailures::new() }
    }

    pub(super) async fn run(mut self) {
        let mut attempts = Attempts::default();
        loop {
            let end = match self.connect(&mut attempts).await {
                Ok(connection) => self.serve(connection).await,
                Err(end) => end,
            };
            match end {
                End::Stopping => return,
                end => self.service.port.disconnected(end),
            }
        }
    }

    /// Meanwhile the requests that came are carried out, and windows are given back.
    async fn connect(&mut self, attempts: &mut Attempts) -> Result<Connection, End> {
        let mut attempt = std::pin::pin!(attempts.make(self.handshake.connect()));
        loop {
            self.lanes.start();
            tokio::select! {
                connected = &mut attempt => return connected.map_err(End::Connect),
                () = self.service.port.stopping() => return Err(End::Stopping),
                Some(_) = self.outbox.recv() => {}
                Some(_) = self.lanes.next() => {}
            }
        }
    }

    async fn serve(&mut self, connection: Connection) -> End {
        let mut live = Live { connection, post: Unconfirmed::new(), parked: HashMap::new() };
        self.send(&mut live, &self.service.handle_attachment(Instant::now()));
        self.service.port.connected();
        let Err(end) = self.exchange(&mut live).await;
        live.post.abandon(end.evidence(), &mut self.blame);
        if !matches!(end, End::Broken(_)) {
            drop(timeout(CLOSE_WITHIN, live.connection.close()).await);
        }
        end
    }

    async fn exchange(&mut self, live: &mut Live) -> Result<Infallible, End> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (port, mut last_heard) = (self.service.port.clone(), Instant::now());
        let mut stopping = std::pin::pin!(port.stopping());
        loop {
            self.pass_on(live)?;
            let is_idle = live.connection.backlog() < BUSY_BYTES;
            tokio::select! {
                () = &mut stopping => return Err(End::Stopping),
                frame = live.connection.next() => if let Some(frame) = frame? {
                    last_heard = Instant::now();
                    self.receive(frame, live)?;
                },
                Some(ended) = self.lanes.next() => self.conclude(ended, live),
                Some(window) = self.outbox.recv(), if is_idle => self.take_windows(window, live),
                _ = ticks.tick() => {
                    let silence = last_heard.elapsed();
                    if silence >= DEAD_AFTER + FOR_EACH_BYTE * live.post.unconfirmed_bytes() as u32 {
                        return Err(End::Silent);
                    } else if silence >= PING_AFTER {
                        live.post.probe();
                    }
                    Vec::from_iter(live.parked.keys().cloned()).iter().for_each(|person| self.unpark(person, live));
                }
            }
        }
    }

    fn pass_on(&mut self, live: &mut Live) -> Result<(), End> {
        if let Some(id) = live.post.poll_fence() {
            let ping = stanza("iq", &self.service.domain, &self.service.domain).with("type", "get").with("id", id);
            self.send(live, &[ping.holding(element("ping", ns::PING))]);
        }
        match live.connection.backlog() {
            ..FULL_BYTES => self.lanes.start(),
            FULL_BYTES..MAX_UNWRITTEN_BYTES => {}
            _ => return Err(End::NotReading),
        }
        Ok(())
    }

    fn receive(&mut self, frame: Frame, live: &mut Live) -> Result<(), End> {
        End::told_by(&frame).map_or(Ok(()), Err)?;
        match frame {
            Frame::EndOfStream => {}
            Frame::Whole(stanza) => self.admit(stanza, live),
            Frame::Pruned(head) | Frame::Unreadable(Some(head)) => {
                self.service.port.count_invalid();
                let fault = Kind::TOO_LARGE.because("this stanza is too large, nested too deep, or not XML; send less");
                self.send(live, refusal(&head, fault).as_slice());
            }
            Frame::Unreadable(None) => self.service.port.count_invalid(),
        }
        Ok(())
    }

    fn admit(&mut self, stanza: Element, live: &mut Live) {
        let id = stanza.attr("id").unwrap_or_default();
        let Some(from) = stanza.attr("from").and_then(Peer::parse) else {
            let fault = Kind::MALFORMED_JID.because("your address is not one that we can use");
            return self.send(live, refusal(&stanza, fault).as_slice());
        };
        if from.bare.domain().as_str() == self.service.domain {
            // A fence that bounced has passed the server too. All else from ourselves would be a loop.
            return live.post.handle_fence(id).into_iter().for_each(|sequel| self.lanes.push(sequel));
        }
        if has_type(&stanza, "error") {
            self.handle_bounce(&stanza, &from, live);
        }
        if self.lanes.has_room_for(&from.bare) {
            self.lanes.push(router::job(Arc::clone(&self.service), from, stanza));
        } else {
            let fault = Kind::BUSY.because("too many requests await their answers; try again when those have come");
            self.send(live, refusal(&stanza, fault).as_slice());
        }
    }

    fn handle_bounce(&mut self, bounce: &Element, from: &Peer, live: &mut Live) {
        let (id, failure) = (bounce.attr("id").unwrap_or_default(), Failure::of(bounce));
        if let Some(parcel) = live.post.take_bounced(from, id) {
            return parcel.report(delivery::outcome_of_bounce(bounce, &failure));
        }
        // An occupant who bounces is dealt with by the room.
        let is_late = bounce.name() == "message" && !room::is_addressee(bounce) && self.lanes.has_room_for(&from.bare);
        if let Some(event) = line::event_in_id(id).filter(|_| is_late) {
            let person = Address::new(SCHEME, from.bare.as_str());
            self.lanes.push(self.service.chore(from, async move |service| {
                Ok(service
                    .port
                    .report_late_bounce(&Target::Endpoint(person), event, format!("it bounced: {failure}"))
                    .await?)
            }));
        }
    }

    /// Takes all results that are ready, so that they share a write.
    fn conclude(&mut self, first: (BareJid, Reply), live: &mut Live) {
        let mut ended = Some(first);
        while let Some((person, Reply { stanzas, once_taken })) = ended {
            self.send(live, &stanzas);
            once_taken.into_iter().for_each(|sequel| live.post.follow_with(sequel()));
            self.unpark(&person, live);
            ended = self.lanes.next().now_or_never().flatten();
        }
    }

    fn take_windows(&mut self, first: Window, live: &mut Live) {
        let mut next = Some(first);
        while let Some(window) = next {
            if let Some(outlet) = outlet_of(&window) {
                self.deliver(outlet, window, live);
            }
            next = (live.connection.backlog() < BUSY_BYTES).then(|| self.outbox.try_recv().ok()).flatten();
        }
    }

    fn unpark(&mut self, person: &BareJid, live: &mut Live) {
        for (outlet, window) in live.parked.remove(person).unwrap_or_default() {
            self.deliver(outlet, window, live);
        }
    }

    fn deliver(&mut self, outlet: Outlet, window: Window, live: &mut Live) {
        if self.lanes.is_changing(&outlet.peer.bare) || self.service.awaits_presence_of(&outlet, Instant::now()) {
            return live.parked.entry(outlet.peer.bare.clone()).or_default().push((outlet, window));
        }
        let most = self.service.max_stanza_bytes;
        for parcel in window.parcels {
            let Dispatch::Send { stanzas, chore } = delivery::dispatch(&self.service, &outlet, &parcel) else {
                parcel.report(Outcome::Unread);
                continue;
            };
            chore.into_iter().for_each(|chore| self.lanes.push(chore));
            if stanzas.iter().all(|stanza| stanza.bytes.len() <= most) {
                stanzas.iter().for_each(|stanza| live.connection.queue_bytes(&stanza.bytes));
                live.post.enter(outlet.peer.clone(), &stanzas, parcel);
            } else {
                parcel
                    .report(Outcome::Undeliverable(format!("a stanza may hold {most} bytes; see `max_stanza_bytes`")));
            }
        }
    }

    /// Anybody can send an id so long that repeating it would end our stream.
    fn send(&self, live: &mut Live, stanzas: &[Element]) {
        let fitting = stanzas.iter().map(Written::of).filter(|it| it.bytes.len() <= self.service.max_stanza_bytes);
        fitting.for_each(|written| live.connection.queue_bytes(&written.bytes));
    }
}

fn outlet_of(window: &Window) -> Option<Outlet> {
    match &window.to {
        Target::Endpoint(address) => Outlet::of(address),
        Target::Leg(_) => None,
    }
}
