//! The connection and the clock, joined to the session that needs neither.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::OptionFuture;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_xmpp::parsers::ns;
use windrose_core::adapter::Port;
use windrose_core::delivery::Outbox;
use windrose_core::log::store::StoreError;
use windrose_core::runtime::SecretSource;

use super::Client;
use super::connect::{Connector, Start};
use super::exchange::Now;
use super::journal::Journal;
use super::pacing::Pacer;
use super::remote::Remote;
use super::session::{News, Profile, RemoteSetup, Session};
use crate::SCHEME;
use crate::blame::{Evidence, StreamFailures};
use crate::connection::Connection;
use crate::ending::End;
use crate::stanza::{SAFE_STANZA_BYTES, iq};
use crate::timing::{Attempts, CLOSE_WITHIN, DEAD_AFTER, PING_AFTER, TICK};
use crate::xml::{Build, Frame, element, serialize};

/// A server is given this long more for each byte that it may not have read: 1 kB a second.
const FOR_EACH_BYTE: Duration = Duration::from_millis(1);
/// Above this we take no more windows.
const BUSY_BYTES: usize = 32 * 1024;
/// Only a server that sends requests and reads no answers gets us above this.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;

/// A session, which can outlive its connection.
struct Live {
    session: Session,
    pacer: Pacer,
    /// When its deadlines were last looked at.
    last_tick: Instant,
}

pub(super) struct Driver {
    connector: Connector,
    profile: Profile,
    remotes: Vec<Arc<Remote>>,
    port: Port,
    outbox: Outbox,
    journal: Journal,
    blame: StreamFailures,
    readership_changes: watch::Receiver<()>,
}

impl Driver {
    pub(super) fn new(
        connector: Connector,
        profile: Profile,
        remotes: Vec<Remote>,
        port: Port,
        outbox: Outbox,
    ) -> Self {
        let remotes = remotes.into_iter().map(Arc::new).collect();
        let journal = Journal::new(port.clone());
        let readership_changes = port.readership_changes();
        Self { connector, profile, remotes, port, outbox, journal, blame: StreamFailures::new(), readership_changes }
    }

    pub(super) async fn run(mut self) {
        let (mut suspended, mut attempts) = (None, Attempts::default());
        loop {
            let end = match self.connect(&mut attempts, &mut suspended).await {
                Ok((connection, live)) => self.serve(connection, live, &mut suspended).await,
                Err(end) => end,
            };
            match end {
                End::Stopping => return,
                end => self.port.disconnected(end),
            }
        }
    }

    async fn connect(
        &mut self,
        attempts: &mut Attempts,
        suspended: &mut Option<Live>,
    ) -> Result<(Connection, Live), End> {
        let resumption = suspended.as_ref().and_then(|live| live.pacer.resumption());
        let attempt = attempts.make(self.connector.connect(resumption));
        // Windows that were on their way when the last connection ended are given back.
        let give_back = async { while self.outbox.recv().await.is_some() {} };
        let (connection, start) = tokio::select! {
            connected = attempt => connected.map_err(End::Connect)?,
            () = self.port.stopping() => return Err(End::Stopping),
            () = give_back => return Err(End::Stopping),
        };
        if let Some(successor) = self.port.relinked().now_or_never() {
            self.relink(successor, suspended.as_mut()).await?;
        }
        let mut live = match (start, suspended.take()) {
            (Start::Resumed(answer), Some(mut live)) => {
                tracing::info!(adapter = %self.port.adapter_name(), "stream resumed");
                live.pacer.handle_resumed(&answer);
                live.session.allow(std::mem::replace(&mut live.last_tick, Instant::now()).elapsed());
                live.session.handle_resumption();
                live
            }
            (Start::Fresh(pacer), _) => {
                let visits = self.visits().await?;
                Live { session: Session::new(now(), &self.profile, visits), pacer, last_tick: Instant::now() }
            }
            (Start::Resumed(_), _) => return Err(End::Dismissed("it resumed a session that we never had".into())),
        };
        live.tick();
        self.port.connected();
        Ok((connection, live))
    }

    async fn relink(&mut self, successor: Client, live: Option<&mut Live>) -> Result<(), StoreError> {
        self.remotes = successor.remotes.0.into_iter().map(Arc::new).collect();
        self.journal.finish().await?;
        if let Some(live) = live {
            let visits = self.visits().await?;
            live.session.handle_visits(now(), &self.profile, visits);
        }
        Ok(())
    }

    async fn visits(&mut self) -> Result<Vec<RemoteSetup>, StoreError> {
        let mut records = Journal::recall_records(&self.port, &self.remotes).await?;
        let mut visits = Vec::new();
        for remote in &self.remotes {
            let password = OptionFuture::from(remote.password.as_ref().map(SecretSource::read)).await.transpose();
            if let Err(error) = &password {
                remote.legs.iter().for_each(|leg| self.port.note_error(leg, &error.to_string()));
            }
            visits.push(RemoteSetup {
                password: password.unwrap_or_default(),
                remote: Arc::clone(remote),
                bookmark: Journal::recall(&self.port, remote).await?,
                record: records.remove(&remote.place.source().to_string()),
                readership: self.port.readership(&remote.legs, SCHEME, remote.place.discovery()),
            });
        }
        Ok(visits)
    }

    fn follow_readership(&mut self, session: &mut Session) {
        self.readership_changes.mark_unchanged();
        session.handle_readership(now(), |remote| self.port.readership(&remote.legs, SCHEME, remote.place.discovery()));
    }

    /// Leaves the session in `suspended` if it may be resumed.
    async fn serve(&mut self, mut connection: Connection, mut live: Live, suspended: &mut Option<Live>) -> End {
        let Err(mut end) = self.exchange(&mut connection, &mut live).await;
        if end.evidence().is_some_and(|evidence| live.set_aside_culprit(evidence, &mut self.blame)) {
            // Resuming would send it again.
            end = End::Dismissed("one stanza keeps ending it, and is set aside".into());
        }
        live.session.handle_suspension();
        if !matches!(end, End::Store(_)) {
            self.journal.save(live.session.take_bookmarks());
            if let (Err(error), End::Broken(_)) = (self.journal.finish().await, &end) {
                end = End::Store(error);
            }
        }
        live.pacer.queue(self.journal.take_released());
        if matches!(end, End::Broken(_)) {
            *suspended = Some(live);
        } else {
            drop(timeout(CLOSE_WITHIN, connection.close()).await);
        }
        end
    }

    async fn exchange(&mut self, connection: &mut Connection, live: &mut Live) -> Result<Infallible, End> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut last_heard, mut has_pinged) = (Instant::now(), false);
        loop {
            self.pass_on(connection, live)?;
            tokio::select! {
                () = self.port.stopping() => return Err(End::Stopping),
                frame = connection.next(), if self.journal.has_room() => if let Some(frame) = frame? {
                    (last_heard, has_pinged) = (Instant::now(), false);
                    self.receive(frame, connection, live)?;
                },
                successor = self.port.relinked() => self.relink(successor, Some(live)).await?,
                Some(step) = self.journal.advance() => step?,
                Some(window) = self.outbox.recv(), if connection.backlog() + live.pacer.waiting_bytes() < BUSY_BYTES => {
                    // The window may have been chosen under rules of which the session has not heard yet.
                    if self.readership_changes.has_changed().unwrap_or(false) {
                        self.follow_readership(&mut live.session);
                    }
                    live.session.handle_window(now(), window);
                }
                Ok(()) = self.readership_changes.changed() => self.follow_readership(&mut live.session),
                _ = ticks.tick() => {
                    live.tick();
                    let unread = live.pacer.unacknowledged().sum::<usize>() as u32;
                    if last_heard.elapsed() >= DEAD_AFTER + FOR_EACH_BYTE * unread {
                        return Err(io::Error::other("the server has gone silent").into());
                    } else if last_heard.elapsed() >= PING_AFTER && !std::mem::replace(&mut has_pinged, true) {
                        let ping = iq("get", self.profile.jid.domain(), "ping").holding(element("ping", ns::PING));
                        live.pacer.queue([serialize(&ping)]);
                    }
                }
            }
        }
    }

    fn receive(
        &self,
        frame: Frame,
        connection: &mut Connection,
        Live { session, pacer, .. }: &mut Live,
    ) -> Result<(), End> {
        End::told_by(&frame).map_or(Ok(()), Err)?;
        match frame {
            Frame::EndOfStream => {}
            Frame::Whole(request) if request.is("r", ns::SM) => {
                pacer.acknowledgement().iter().for_each(|ack| connection.queue(ack))
            }
            Frame::Whole(answer) if answer.is("a", ns::SM) => pacer.handle_acknowledgement(&answer),
            Frame::Whole(other) | Frame::Pruned(other) if !other.has_ns(ns::JABBER_CLIENT) => {}
            Frame::Whole(stanza) | Frame::Pruned(stanza) => {
                pacer.count_received();
                session.handle_stanza(now(), &stanza);
            }
            Frame::Unreadable(head) => {
                pacer.count_received();
                self.port.count_invalid();
                if let Some(head) = &head {
                    for leg in session.remote_of(head).into_iter().flat_map(|remote| remote.listeners()) {
                        self.port.note_link_refusal(leg, "a stanza is too large, or is not well-formed".into());
                    }
                    session.handle_unreadable(now(), head);
                }
            }
        }
        Ok(())
    }

    /// Does what the session wants done.
    fn pass_on(&mut self, connection: &mut Connection, Live { session, pacer, .. }: &mut Live) -> Result<(), End> {
        let (mut changes, mut held) = (Vec::new(), Vec::new());
        while let Some(News { remote, to_take_in, found_gap, health, warnings, record, to_send_later }) =
            session.poll_news()
        {
            to_take_in.iter().for_each(|arrival| self.journal.take_in(&remote, arrival));
            for leg in remote.listeners().filter(|_| found_gap) {
                self.port.report_gap(Some(leg), "more was said while we were away than is kept there");
            }
            if let Some(record) = record {
                self.journal.save_record(&remote, record);
            }
            for (leg, warnings) in remote.legs.iter().filter_map(|leg| Some((leg, warnings.clone()?))) {
                self.port.set_warnings(leg, warnings);
            }
            changes.extend(health.map(|health| (remote, health)));
            held.extend(to_send_later);
        }
        if !changes.is_empty() || !held.is_empty() || !self.journal.is_saving() {
            self.journal.save(session.take_bookmarks());
        }
        self.journal.hold(held);
        changes.into_iter().for_each(|(remote, health)| self.journal.report(remote, health));

        pacer.queue(self.journal.take_released().into_iter().chain(session.take_stanzas()));
        connection.queue_bytes(&pacer.poll_transmit(Instant::now()));
        if connection.backlog() + pacer.waiting_bytes() > MAX_UNWRITTEN_BYTES {
            return Err(End::NotReading);
        }
        Ok(())
    }
}

impl Live {
    /// Counts the evidence against the largest stanza that the server may not have taken. Tells
    /// whether that is now given up.
    fn set_aside_culprit(&mut self, evidence: Evidence, blame: &mut StreamFailures) -> bool {
        let largest_unread = self.pacer.unacknowledged().max();
        let is_suspect = |(size, _): &(usize, &str)| match evidence {
            Evidence::Complaint => largest_unread.is_none_or(|largest| *size == largest),
            Evidence::Break => Some(*size) == largest_unread && *size > SAFE_STANZA_BYTES,
        };
        let Some(id) = self.session.underway().filter(is_suspect).max().map(|(_, id)| id.to_owned()) else {
            return false;
        };
        blame.weigh(&id, evidence).inspect(|outcome| self.session.give_up(now(), &id, outcome)).is_some()
    }

    fn tick(&mut self) {
        let now = now();
        let elapsed = now.instant - std::mem::replace(&mut self.last_tick, now.instant);
        if self.pacer.is_behind(now.instant) {
            self.session.allow(elapsed);
        }
        self.session.handle_tick(now);
    }
}

fn now() -> Now {
    Now { instant: Instant::now(), time: Timestamp::now() }
}
