//! The connection and the clock, joined to the session that needs neither.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use jiff::Timestamp;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_xmpp::parsers::ns;
use windrose_core::store::StoreError;
use windrose_core::{Backoff, Outbox, Port};

use super::connect::{Connector, Start};
use super::connection::Connection;
use super::exchange::Now;
use super::journal::Journal;
use super::managed::Managed;
use super::remote::Remote;
use super::session::{News, Session};
use crate::stanza::iq;
use crate::xml::{Build, Element, Frame, element, serialize};

const TICK: Duration = Duration::from_millis(250);
const CONNECT_WITHIN: Duration = Duration::from_secs(20);
const CLOSE_WITHIN: Duration = Duration::from_secs(1);
/// A connection that fails sooner does not make the next attempt come any faster.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const PING_AFTER: Duration = Duration::from_secs(20);
const DEAD_AFTER: Duration = Duration::from_secs(45);
/// Above this we take no more windows.
const BUSY_BYTES: usize = 256 * 1024;
/// Only a server that sends requests and reads no answers gets us above these.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;
const MAX_UNACKNOWLEDGED: usize = 100_000;

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
enum End {
    #[error("the gateway is stopping")]
    Stopping,
    #[error("{0}")]
    Unreachable(String),
    /// The session may be resumed.
    #[error("the connection broke: {0}")]
    Broken(#[from] io::Error),
    #[error("the server ended the stream: {0}")]
    Dismissed(String),
    /// A new session reads again from the bookmarks.
    #[error("{0}")]
    Store(#[from] StoreError),
}

/// A session, which can outlive its connection.
struct Live {
    session: Session,
    managed: Option<Managed>,
}

pub(super) struct Driver {
    connector: Connector,
    remotes: Vec<Arc<Remote>>,
    port: Port,
    outbox: Outbox,
    journal: Journal,
    /// The stanzas that we think have ended a stream.
    blamed: LruCache<String, ()>,
}

impl Driver {
    pub(super) fn new(connector: Connector, remotes: Vec<Remote>, port: Port, outbox: Outbox) -> Self {
        let remotes = remotes.into_iter().map(Arc::new).collect();
        Self { connector, remotes, journal: Journal::new(port.clone()), port, outbox, blamed: LruCache::new(1024) }
    }

    pub(super) async fn run(mut self) {
        let (mut suspended, mut backoff, mut wait) = (None, Backoff::reconnecting(), Duration::ZERO);
        loop {
            let end = match self.connect(wait, &mut suspended).await {
                Ok((connection, live)) => {
                    let began = Instant::now();
                    let end = self.serve(connection, live, &mut suspended).await;
                    if began.elapsed() >= STABLE_AFTER {
                        backoff.reset();
                    }
                    end
                }
                Err(end) => end,
            };
            if matches!(end, End::Stopping) {
                return;
            }
            self.port.disconnected(end);
            wait = backoff.next_wait();
        }
    }

    async fn connect(&mut self, wait: Duration, suspended: &mut Option<Live>) -> Result<(Connection, Live), End> {
        let resumption = suspended.as_ref().and_then(|live| live.managed.as_ref()?.resumption());
        let attempt = async {
            sleep(wait).await;
            let silent = |_| "the server does not answer; check `server`".to_owned();
            timeout(CONNECT_WITHIN, self.connector.connect(resumption)).await.map_err(silent)?
        };
        // Windows that were on their way when the last connection ended are given back.
        let give_back = async { while self.outbox.recv().await.is_some() {} };
        let (mut connection, start) = tokio::select! {
            connected = attempt => connected.map_err(End::Unreachable)?,
            () = self.port.stopping() => return Err(End::Stopping),
            () = give_back => return Err(End::Stopping),
        };
        let live = match (start, suspended.take()) {
            (Start::Resumed(answer), Some(Live { mut session, managed: Some(mut managed) })) => {
                tracing::info!(adapter = %self.port.adapter_name(), "stream resumed");
                managed.handle_acknowledgement(&answer);
                managed.unacknowledged().for_each(|stanza| connection.queue_bytes(stanza));
                session.handle_resumption(now());
                Live { session, managed: Some(managed) }
            }
            (Start::Fresh(managed), _) => Live { session: self.new_session().await?, managed },
            (Start::Resumed(_), _) => return Err(End::Dismissed("it resumed a session that we never had".into())),
        };
        self.port.connected();
        Ok((connection, live))
    }

    async fn new_session(&mut self) -> Result<Session, StoreError> {
        let mut remotes = Vec::new();
        for remote in &self.remotes {
            remotes.push((Arc::clone(remote), Journal::recall(&self.port, remote).await?));
        }
        Ok(Session::new(now(), &self.connector.jid, self.port.gateway_id(), remotes))
    }

    /// Leaves the session in `suspended` if it may be resumed.
    async fn serve(&mut self, mut connection: Connection, mut live: Live, suspended: &mut Option<Live>) -> End {
        let Err(mut end) = self.exchange(&mut connection, &mut live).await;
        if let End::Dismissed(condition) = &end
            && is_our_fault(condition)
        {
            live.session.blame(now(), condition, &mut self.blamed);
        }
        live.session.handle_suspension();
        if !matches!(end, End::Store(_)) {
            self.journal.save(live.session.take_bookmarks());
            if let (Err(error), End::Broken(_)) = (self.journal.finish().await, &end) {
                end = End::Store(error);
            }
        }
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
                Some(step) = self.journal.advance() => step?,
                Some(window) = self.outbox.recv(), if connection.backlog() < BUSY_BYTES => {
                    live.session.handle_window(now(), window);
                }
                _ = ticks.tick() => {
                    live.session.handle_tick(now());
                    if last_heard.elapsed() >= DEAD_AFTER {
                        return Err(io::Error::other("the server has gone silent").into());
                    } else if last_heard.elapsed() >= PING_AFTER && !std::mem::replace(&mut has_pinged, true) {
                        let ping = iq("get", self.connector.jid.domain(), "ping").holding(element("ping", ns::PING));
                        live.send(serialize(&ping), connection);
                    }
                }
            }
        }
    }

    fn receive(&self, frame: Frame, connection: &mut Connection, live: &mut Live) -> Result<(), End> {
        match (frame, &mut live.managed) {
            (Frame::EndOfStream, _) => return Err(io::Error::other("the server closed it").into()),
            (Frame::Whole(error), _) if error.is("error", ns::STREAM) => {
                let condition = error.children().map(Element::name).find(|name| *name != "text");
                return Err(End::Dismissed(format!("{:.40}", condition.unwrap_or_default())));
            }
            (Frame::Whole(request), Some(managed)) if request.is("r", ns::SM) => {
                connection.queue(&managed.acknowledgement())
            }
            (Frame::Whole(answer), Some(managed)) if answer.is("a", ns::SM) => managed.handle_acknowledgement(&answer),
            (Frame::Whole(other), _) if !other.has_ns(ns::JABBER_CLIENT) => {}
            (Frame::Whole(stanza), managed) => {
                managed.iter_mut().for_each(Managed::count_received);
                live.session.handle_stanza(now(), &stanza);
            }
            (Frame::Unreadable(head), managed) => {
                managed.iter_mut().for_each(Managed::count_received);
                self.port.count_invalid();
                head.iter().for_each(|head| live.session.handle_unreadable(now(), head));
            }
        }
        Ok(())
    }

    /// Does what the session wants done.
    fn pass_on(&mut self, connection: &mut Connection, live: &mut Live) -> Result<(), End> {
        let mut changes = Vec::new();
        while let Some(News { remote, to_take_in, health }) = live.session.poll_news() {
            to_take_in.iter().for_each(|inbound| self.journal.take_in(&remote, inbound));
            changes.extend(health.map(|health| (remote, health)));
        }
        if !changes.is_empty() || !self.journal.is_saving() {
            self.journal.save(live.session.take_bookmarks());
        }
        changes.into_iter().for_each(|(remote, health)| self.journal.report(remote, health));

        live.session.take_stanzas().into_iter().for_each(|stanza| live.send(stanza, connection));
        if let Some(request) = live.managed.as_mut().and_then(Managed::poll_request) {
            connection.queue(&request);
        }
        let unacknowledged = live.managed.as_ref().map_or(0, |managed| managed.unacknowledged().len());
        if connection.backlog() > MAX_UNWRITTEN_BYTES || unacknowledged > MAX_UNACKNOWLEDGED {
            return Err(End::Unreachable("the server has stopped reading".into()));
        }
        Ok(())
    }
}

impl Live {
    fn send(&mut self, stanza: Vec<u8>, connection: &mut Connection) {
        connection.queue_bytes(&stanza);
        if let Some(managed) = &mut self.managed {
            managed.keep_sent(stanza);
        }
    }
}

fn is_our_fault(condition: &str) -> bool {
    matches!(condition, "policy-violation" | "not-well-formed" | "bad-format" | "invalid-xml" | "restricted-xml")
}

fn now() -> Now {
    Now { instant: Instant::now(), time: Timestamp::now() }
}
