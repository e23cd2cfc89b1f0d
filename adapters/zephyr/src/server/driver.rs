//! The socket and the clock, joined to the service.

use std::collections::VecDeque;
use std::future::pending;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hashlink::LruCache;
use tokio::time::{MissedTickBehavior, interval};
use windrose_core::adapter::PresenceChanges;
use windrose_core::control::ControlError;
use windrose_core::delivery::{Outbox, Window};
use windrose_core::model::Digest;

use super::hosts::{self, HOST_MANAGER_PORT};
use super::request::{Authenticity, Reply, Request, Work};
use super::service::Service;
use super::socket::{Received, Socket};
use super::{delivery, presence, router};
use crate::naming::ServerClass;
use crate::wire::{
    AckKind, Fragments, Kind, MAX_DATAGRAM, Notice, PendingAck, Progress, Reassembly,
    ReceivedNotice, acked_by_client,
};

const TICK: Duration = Duration::from_millis(250);
/// At most this many jobs are pending of each kind of work. Further notices go unanswered, and so
/// come again.
const MAX_PENDING: usize = 4096;
const CACHE_SIZE: usize = 8192;

/// The requester awaits the end of a job.
#[derive(Default)]
struct Requester {
    key: Option<Digest>,
    acks: Vec<PendingAck>,
    /// A listing would go to this port, with the credit that the request earned.
    port: Option<(SocketAddr, usize)>,
}

type Job = BoxFuture<'static, (Requester, Result<Reply, ControlError>)>;

pub(super) struct Driver {
    socket: Socket,
    service: Service,
    reassembly: Reassembly,
    /// This caches what recent notices were told, once that is known. A repeat is told the same,
    /// and does nothing.
    answers: LruCache<Digest, Option<AckKind>>,
    /// These senders wait for each fragment's answer before the next, as no host manager does.
    stepwise: LruCache<SocketAddr, ()>,
    posts: FuturesUnordered<Job>,
    /// Only the first of these runs, because each may depend on those before it.
    sequential: VecDeque<Job>,
}

impl Driver {
    pub(super) fn new(socket: Socket, service: Service) -> Self {
        let reassembly = Reassembly::new();
        let answers = LruCache::new(CACHE_SIZE);
        let stepwise = LruCache::new(CACHE_SIZE);
        Self {
            socket,
            service,
            reassembly,
            answers,
            stepwise,
            posts: FuturesUnordered::new(),
            sequential: VecDeque::new(),
        }
    }

    pub(super) async fn run(mut self, mut outbox: Outbox) {
        let port = self.service.port.clone();
        let mut received = Received::new();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stopping = std::pin::pin!(port.stopping());
        let mut presence_changes = PresenceChanges::new(&port);
        port.connected();
        loop {
            self.socket
                .send_all(&self.service.poll_transmit(Instant::now()))
                .await;
            tokio::select! {
                () = &mut stopping => break,
                Ok(()) = self.socket.receive(&mut received) => {
                    for (datagram, from) in received.datagrams() {
                        self.receive(datagram, from).await;
                    }
                }
                Some(ended) = self.posts.next() => self.handle_finished(ended),
                ended = next_sequential(&mut self.sequential) => self.handle_finished(ended),
                Some(window) = outbox.recv() => self.take_windows(window, &mut outbox),
                change = presence_changes.next() => {
                    presence::handle_change(&mut self.service, Instant::now(), &change);
                }
                _ = ticks.tick() => self.tick(Instant::now()),
            }
            // All finished posts are taken now, so that their answers share a system call.
            while let Some(Some(ended)) = self.posts.next().now_or_never() {
                self.handle_finished(ended);
            }
        }
        self.finish().await;
    }

    /// Takes the windows that are already waiting too, so that their datagrams share a system call.
    fn take_windows(&mut self, first: Window, outbox: &mut Outbox) {
        let now = Instant::now();
        let waiting = (0..outbox.len()).filter_map(|_| outbox.try_recv().ok());
        for window in std::iter::once(first).chain(waiting) {
            if let Some(work) = delivery::handle_window(&mut self.service, now, window) {
                self.sequential.push_back(job(Requester::default(), work));
            }
        }
    }

    async fn finish(mut self) {
        while let Some(ended) = self.posts.next().await {
            self.handle_finished(ended);
        }
        while !self.sequential.is_empty() {
            let ended = next_sequential(&mut self.sequential).await;
            self.handle_finished(ended);
        }
        hosts::announce_shutdown(&mut self.service).await;
        self.socket
            .send_all(&self.service.poll_transmit(Instant::now()))
            .await;
    }

    async fn receive(&mut self, datagram: &[u8], from: SocketAddr) {
        self.service.datagrams_read += 1;
        if let Some(uid) = acked_by_client(datagram) {
            return self.service.retransmitter.handle_ack(
                Instant::now(),
                from,
                uid,
                datagram.len(),
            );
        }
        let Ok((notice, checksum)) = Notice::parse(datagram) else {
            return self.service.port.count_invalid();
        };
        // Answering an answer could go on for ever.
        if !matches!(
            notice.kind,
            Kind::Unsafe | Kind::Unacked | Kind::Acked | Kind::HostControl
        ) {
            return;
        }
        let mut acks = vec![PendingAck::for_datagram(&notice, from)];
        if datagram.len() > MAX_DATAGRAM {
            self.service.port.count_invalid();
            return self.answer(acks, AckKind::Refused);
        }
        let is_fragment = notice.is_fragment();
        let key = if is_fragment {
            Reassembly::key(&notice)
        } else {
            Digest::of(&[datagram, from.ip().to_string().as_bytes()])
        };
        match self.answers.get(&key).copied() {
            Some(Some(ack_kind)) => return self.answer(acks, ack_kind),
            Some(None) => return,
            None if self.posts.len().max(self.sequential.len()) >= MAX_PENDING => return,
            None => {}
        }
        // The answer to their last fragment still waits for the sync.
        if notice.has_more_fragments() && self.is_stepwise(from, key, &notice) {
            self.answer(std::mem::take(&mut acks), AckKind::Sent);
        }
        let authenticity = self
            .service
            .authenticity_of(&notice, checksum, from.ip())
            .await;
        let arrival = ReceivedNotice {
            notice,
            verified: !matches!(authenticity, Authenticity::Unauthentic),
            acks,
        };
        match self.reassembly.handle_fragment(Instant::now(), arrival) {
            Progress::Whole(ReceivedNotice {
                notice,
                verified,
                acks,
            }) => {
                let request = Request {
                    notice,
                    from,
                    authenticity: if verified {
                        authenticity
                    } else {
                        Authenticity::Unauthentic
                    },
                };
                let requester = Requester {
                    key: Some(key),
                    acks,
                    port: Some((request.client_port(), datagram.len())),
                };
                self.start(requester, request);
            }
            Progress::Waiting | Progress::Repeat(_) => {}
            Progress::Impossible(fragment) => {
                self.service.port.count_invalid();
                self.answer(fragment.acks, AckKind::Refused);
            }
        }
    }

    /// A sender shows that it is stepwise by repeating a fragment that we hold.
    fn is_stepwise(&mut self, sender: SocketAddr, key: Digest, fragment: &Notice) -> bool {
        if sender.port() != HOST_MANAGER_PORT && self.reassembly.holds(key, fragment.uid) {
            self.stepwise.insert(sender, ());
        }
        self.stepwise.contains_key(&sender)
    }

    fn start(&mut self, requester: Requester, request: Request) {
        if let Some(key) = requester.key {
            self.answers.insert(key, None);
        }
        let class = ServerClass::named(&request.notice.class);
        let work = router::handle(&mut self.service, Instant::now(), class, request);
        let job = job(requester, work);
        if class.is_some() {
            self.sequential.push_back(job)
        } else {
            self.posts.push(job)
        }
    }

    fn handle_finished(&mut self, (requester, reply): (Requester, Result<Reply, ControlError>)) {
        let Requester { key, acks, port } = requester;
        let Reply { ack_kind, listing } = match reply {
            Ok(reply) => reply,
            Err(ControlError::Unavailable(_)) => Reply::default(),
            Err(_) => AckKind::Refused.into(),
        };
        if let Some(key) = key {
            self.answers.remove(&key);
            // A request for a list changes nothing, and its repeat gets the list again.
            if ack_kind.is_some() && listing.is_none() {
                self.answers.insert(key, ack_kind);
            }
        }
        if let Some(Ok(fragments)) = listing.map(Fragments::of_delivery)
            && let Some((to, credit)) = port
        {
            let datagrams = fragments
                .unguessable()
                .map(|fragment| fragment.prepared())
                .collect();
            self.service
                .retransmitter
                .send_best_effort(Instant::now(), to, &datagrams, 2 * credit);
        }
        if let Some(ack_kind) = ack_kind {
            self.answer(acks, ack_kind);
        }
    }

    fn tick(&mut self, now: Instant) {
        while let Some(abandoned) = self.reassembly.poll_abandoned(now) {
            self.service.port.count_abandoned();
            self.answer(abandoned.acks, AckKind::Refused);
        }
        if let Some(work) = self.service.handle_tick(now) {
            self.sequential.push_back(job(Requester::default(), work));
        }
    }

    fn answer(&mut self, acks: impl IntoIterator<Item = PendingAck>, ack_kind: AckKind) {
        for ack in acks {
            self.service
                .outgoing
                .push((ack.to, ack.by_server(ack_kind)));
        }
    }
}

fn job(requester: Requester, work: Work) -> Job {
    work.map(|reply| (requester, reply)).boxed()
}

/// It may be cancelled and called again.
async fn next_sequential(jobs: &mut VecDeque<Job>) -> (Requester, Result<Reply, ControlError>) {
    let Some(first) = jobs.front_mut() else {
        return pending().await;
    };
    let ended = first.await;
    jobs.pop_front();
    ended
}
