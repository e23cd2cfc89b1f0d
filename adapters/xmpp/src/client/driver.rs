//! The connection and the clock, joined to the session that needs neither.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_xmpp::parsers::ns;
use windrose_core::adapter::{Port, Successors};
use windrose_core::delivery::Outbox;
use windrose_core::log::store::StoreError;

use super::Client;
use super::connect::{Connector, Start};
use super::exchange::CurrentTime;
use super::journal::Journal;
use super::pacing::Pacer;
use super::remote::Remote;
use super::session::{Profile, RemoteSetup, RemoteUpdate, Session};
use crate::SCHEME;
use crate::connection::Connection;
use crate::disconnect::Disconnect;
use crate::stanza::{SAFE_STANZA_BYTES, iq};
use crate::stream_failures::{Evidence, StreamFailures};
use crate::timing::{Attempts, CLOSE_TIMEOUT, DEAD_AFTER, PING_AFTER, TICK};
use crate::xml::{Build, Frame, element, serialize};

/// A server is given this long more for each byte that it may not have read: 1 kB a second.
const GRACE_PER_BYTE: Duration = Duration::from_millis(1);
/// Above this we take no more windows.
const BUSY_BYTES: usize = 32 * 1024;
/// Only a server that sends requests and reads no answers gets us above this.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;

/// A session can outlive its connection, since the stream may be resumed.
struct ActiveSession {
    session: Session,
    pacer: Pacer,
    /// The session's deadlines were last checked at this time.
    last_tick: Instant,
}

pub(super) struct Driver {
    connector: Connector,
    profile: Profile,
    remotes: Vec<Arc<Remote>>,
    successors: Successors<Client>,
    port: Port,
    outbox: Outbox,
    journal: Journal,
    stream_failures: StreamFailures,
    readership_changes: watch::Receiver<()>,
}

impl Driver {
    pub(super) fn new(
        connector: Connector,
        profile: Profile,
        remotes: Vec<Remote>,
        successors: Successors<Client>,
        port: Port,
        outbox: Outbox,
    ) -> Self {
        let remotes = remotes.into_iter().map(Arc::new).collect();
        let journal = Journal::new(port.clone());
        let readership_changes = port.readership_changes();
        Self {
            connector,
            profile,
            remotes,
            successors,
            port,
            outbox,
            journal,
            stream_failures: StreamFailures::new(),
            readership_changes,
        }
    }

    pub(super) async fn run(mut self) {
        let mut suspended = None;
        let mut attempts = Attempts::default();
        loop {
            let end = match self.connect(&mut attempts, &mut suspended).await {
                Ok((connection, active)) => self.serve(connection, active, &mut suspended).await,
                Err(end) => end,
            };
            match end {
                Disconnect::Stopping => return,
                end => self.port.disconnected(end),
            }
        }
    }

    async fn connect(
        &mut self,
        attempts: &mut Attempts,
        suspended: &mut Option<ActiveSession>,
    ) -> Result<(Connection, ActiveSession), Disconnect> {
        let resumption = suspended
            .as_ref()
            .and_then(|active| active.pacer.resumption());
        let attempt = attempts.make(self.connector.connect(resumption));
        // Windows that were on their way when the last connection ended are given back.
        let give_back = async { while self.outbox.recv().await.is_some() {} };
        let (connection, start) = tokio::select! {
            connected = attempt => connected.map_err(Disconnect::Connect)?,
            () = self.port.stopping() => return Err(Disconnect::Stopping),
            () = give_back => return Err(Disconnect::Stopping),
        };
        if let Some(successor) = self.successors.next().now_or_never() {
            self.relink(successor, suspended.as_mut()).await?;
        }
        let mut active = match (start, suspended.take()) {
            (Start::Resumed(answer), Some(mut active)) => {
                tracing::info!(adapter = %self.port.adapter_name(), "stream resumed");
                active.pacer.handle_resumed(&answer);
                active.session.extend_deadlines(active.last_tick.elapsed());
                active.last_tick = Instant::now();
                active.session.handle_resumption();
                active
            }
            (Start::Fresh(pacer), _) => {
                let setups = self.setups().await?;
                ActiveSession {
                    session: Session::new(now(), &self.profile, setups),
                    pacer,
                    last_tick: Instant::now(),
                }
            }
            (Start::Resumed(_), _) => {
                return Err(Disconnect::StreamError(
                    "it resumed a session that we never had".into(),
                ));
            }
        };
        active.tick();
        self.port.connected();
        Ok((connection, active))
    }

    async fn relink(
        &mut self,
        successor: Client,
        active: Option<&mut ActiveSession>,
    ) -> Result<(), StoreError> {
        self.remotes = successor.remotes.0.into_iter().map(Arc::new).collect();
        self.journal.finish().await?;
        if let Some(active) = active {
            let setups = self.setups().await?;
            active.session.handle_setups(now(), &self.profile, setups);
        }
        Ok(())
    }

    async fn setups(&mut self) -> Result<Vec<RemoteSetup>, StoreError> {
        if self.port.awaits_directory() {
            return Err(StoreError::AwaitsDirectory);
        }
        let mut records = Journal::load_records(&self.port, &self.remotes).await?;
        let mut setups = Vec::new();
        for remote in &self.remotes {
            let password = match &remote.password {
                Some(source) => source.read().await.map(Some),
                None => Ok(None),
            };
            if let Err(error) = &password {
                for leg in &remote.legs {
                    self.port.note_error(leg, &error.to_string());
                }
            }
            setups.push(RemoteSetup {
                password: password.unwrap_or_default(),
                remote: Arc::clone(remote),
                bookmark: Journal::load_bookmark(&self.port, remote).await?,
                record: records.remove(&remote.kind.id().to_string()),
                readership: self
                    .port
                    .readership(&remote.legs, SCHEME, remote.kind.discovery()),
            });
        }
        Ok(setups)
    }

    fn follow_readership(&mut self, session: &mut Session) {
        self.readership_changes.mark_unchanged();
        if self.port.awaits_directory() {
            return;
        }
        session.handle_readership(now(), |remote| {
            self.port
                .readership(&remote.legs, SCHEME, remote.kind.discovery())
        });
    }

    /// Leaves the session in `suspended` if it may be resumed.
    async fn serve(
        &mut self,
        mut connection: Connection,
        mut active: ActiveSession,
        suspended: &mut Option<ActiveSession>,
    ) -> Disconnect {
        let Err(mut end) = self.exchange(&mut connection, &mut active).await;
        if let Some(evidence) = end.evidence()
            && active.give_up_on_suspect(evidence, &mut self.stream_failures)
        {
            // Resuming would send it again.
            end = Disconnect::StreamError("one stanza keeps ending it, and is set aside".into());
        }
        active.session.handle_suspension();
        if !matches!(end, Disconnect::Store(_)) {
            self.journal.save(active.session.take_bookmarks());
            let finished = self.journal.finish().await;
            if let Err(error) = finished
                && matches!(end, Disconnect::Broken(_))
            {
                end = Disconnect::Store(error);
            }
        }
        active.pacer.queue(self.journal.take_released());
        if matches!(end, Disconnect::Broken(_)) {
            *suspended = Some(active);
        } else {
            let _ = timeout(CLOSE_TIMEOUT, connection.close()).await;
        }
        end
    }

    async fn exchange(
        &mut self,
        connection: &mut Connection,
        active: &mut ActiveSession,
    ) -> Result<Infallible, Disconnect> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_heard = Instant::now();
        let mut has_pinged = false;
        loop {
            self.flush(connection, active)?;
            let is_busy = connection.backlog() + active.pacer.waiting_bytes() >= BUSY_BYTES;
            // More chat would put off the acknowledgement further.
            let may_read = self.journal.has_room() && !active.pacer.owes_acknowledgement();
            tokio::select! {
                () = self.port.stopping() => return Err(Disconnect::Stopping),
                frame = connection.next(), if may_read => {
                    if let Some(frame) = frame? {
                        last_heard = Instant::now();
                        has_pinged = false;
                        self.receive(frame, active)?;
                    }
                }
                successor = self.successors.next() => self.relink(successor, Some(active)).await?,
                Some(step) = self.journal.advance() => step?,
                Some(window) = self.outbox.recv(), if !is_busy => {
                    // The window may have been chosen under rules of which the session has not
                    // heard yet.
                    if self.readership_changes.has_changed().unwrap_or(false) {
                        self.follow_readership(&mut active.session);
                    }
                    active.session.handle_window(now(), window);
                }
                Ok(()) = self.readership_changes.changed() => {
                    self.follow_readership(&mut active.session);
                }
                _ = ticks.tick() => {
                    active.tick();
                    let unread = active.pacer.unacknowledged().sum::<usize>() as u32;
                    if last_heard.elapsed() >= DEAD_AFTER + GRACE_PER_BYTE * unread {
                        return Err(io::Error::other("the server has gone silent").into());
                    } else if last_heard.elapsed() >= PING_AFTER && !has_pinged {
                        has_pinged = true;
                        let ping = iq("get", self.profile.jid.domain(), "ping")
                            .with_child(element("ping", ns::PING));
                        active.pacer.queue([serialize(&ping)]);
                    }
                }
            }
        }
    }

    fn receive(
        &self,
        frame: Frame,
        ActiveSession { session, pacer, .. }: &mut ActiveSession,
    ) -> Result<(), Disconnect> {
        if let Some(end) = Disconnect::in_frame(&frame) {
            return Err(end);
        }
        match frame {
            Frame::EndOfStream => {}
            Frame::Whole(request) if request.is("r", ns::SM) => pacer.handle_request(),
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
                    if let Some(remote) = session.remote_of(head) {
                        for leg in remote.listeners() {
                            let why = "a stanza is too large, or is not well-formed";
                            self.port.note_link_refusal(leg, why.into());
                        }
                    }
                    session.handle_unreadable(now(), head);
                }
            }
        }
        Ok(())
    }

    /// Carries out the session's updates, in an order that lets no bookmark or stanza overtake an
    /// unstored message.
    fn flush(
        &mut self,
        connection: &mut Connection,
        ActiveSession { session, pacer, .. }: &mut ActiveSession,
    ) -> Result<(), Disconnect> {
        let mut changes = Vec::new();
        let mut deferred = Vec::new();
        while let Some(RemoteUpdate {
            remote,
            to_take_in,
            delivered,
            found_gap,
            health,
            warnings,
            record,
            to_send_later,
        }) = session.poll_update()
        {
            for incoming in to_take_in {
                self.journal.take_in(&remote, incoming);
            }
            self.journal.report_done(delivered);
            if found_gap {
                for leg in remote.listeners() {
                    self.port.report_gap(
                        Some(leg),
                        "more was said while we were away than is kept there",
                    );
                }
            }
            if let Some(record) = record {
                self.journal.save_record(&remote, record);
            }
            if let Some(warnings) = warnings {
                for leg in &remote.legs {
                    self.port.set_warnings(leg, warnings.clone());
                }
            }
            if let Some(health) = health {
                changes.push((remote, health));
            }
            deferred.extend(to_send_later);
        }
        if !changes.is_empty() || !deferred.is_empty() || !self.journal.is_saving() {
            self.journal.save(session.take_bookmarks());
        }
        self.journal.hold(deferred);
        for (remote, health) in changes {
            self.journal.report(remote, health);
        }

        // The server forgets what is acknowledged, and a chat has no archive to catch up from.
        if !self.journal.has_chat()
            && let Some(acknowledgement) = pacer.take_acknowledgement()
        {
            connection.queue(&acknowledgement);
        }
        pacer.queue(self.journal.take_released());
        pacer.queue(session.take_stanzas());
        connection.queue_bytes(&pacer.poll_transmit(Instant::now()));
        if connection.backlog() + pacer.waiting_bytes() > MAX_UNWRITTEN_BYTES {
            return Err(Disconnect::NotReading);
        }
        Ok(())
    }
}

impl ActiveSession {
    /// Counts the evidence against the largest stanza that the server may not have taken. Returns
    /// whether that stanza is now given up.
    fn give_up_on_suspect(
        &mut self,
        evidence: Evidence,
        stream_failures: &mut StreamFailures,
    ) -> bool {
        let largest_unread = self.pacer.unacknowledged().max();
        let is_suspect = |(size, _): &(usize, &str)| match evidence {
            Evidence::Complaint => largest_unread.is_none_or(|largest| *size == largest),
            Evidence::Break => Some(*size) == largest_unread && *size > SAFE_STANZA_BYTES,
        };
        let suspects = self.session.pending().filter(is_suspect);
        let Some(id) = suspects.max().map(|(_, id)| id.to_owned()) else {
            return false;
        };
        let Some(outcome) = stream_failures.record(&id, evidence) else {
            return false;
        };
        self.session.give_up(now(), &id, &outcome);
        true
    }

    fn tick(&mut self) {
        let now = now();
        let elapsed = now.instant - self.last_tick;
        self.last_tick = now.instant;
        if self.pacer.is_behind(now.instant) {
            self.session.extend_deadlines(elapsed);
        }
        self.session.handle_tick(now);
    }
}

fn now() -> CurrentTime {
    CurrentTime {
        instant: Instant::now(),
        time: Timestamp::now(),
    }
}
