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
use windrose_core::control::ControlError;
use windrose_core::delivery::Outbox;
use windrose_core::model::Digest;

use super::hosts::{self, HOST_MANAGER_PORT};
use super::request::{Authenticity, Call, Reply, Work};
use super::service::Service;
use super::socket::{Received, Socket};
use super::{delivery, router};
use crate::naming::ServerClass;
use crate::wire::{
    AckKind, Arrival, Fragments, Kind, MAX_DATAGRAM, Notice, PendingAck, Progress, Reassembly, acked_by_client,
};

const TICK: Duration = Duration::from_millis(250);
/// Of each kind of work. Further notices go unanswered, and so come again.
const MAX_UNDERWAY: usize = 4096;
const REMEMBERED: usize = 8192;

/// Who awaits the end of some work.
#[derive(Default)]
struct Asker {
    key: Option<Digest>,
    acks: Vec<PendingAck>,
    /// Where a listing would go, and what the request earned.
    port: Option<(SocketAddr, usize)>,
}

type Job = BoxFuture<'static, (Asker, Result<Reply, ControlError>)>;

pub(super) struct Driver {
    socket: Socket,
    service: Service,
    reassembly: Reassembly,
    /// What recent notices were told, once that is known. A repeat is told the same, and does nothing.
    answers: LruCache<Digest, Option<AckKind>>,
    /// Senders that wait for each fragment's answer before the next, as no host manager does.
    stepwise: LruCache<SocketAddr, ()>,
    posts: FuturesUnordered<Job>,
    /// Only the first runs.
    in_turn: VecDeque<Job>,
}

impl Driver {
    pub(super) fn new(socket: Socket, service: Service) -> Self {
        let (reassembly, answers, stepwise) = (Reassembly::new(), LruCache::new(REMEMBERED), LruCache::new(REMEMBERED));
        Self {
            socket,
            service,
            reassembly,
            answers,
            stepwise,
            posts: FuturesUnordered::new(),
            in_turn: VecDeque::new(),
        }
    }

    pub(super) async fn run(mut self, mut outbox: Outbox) {
        let (port, mut received, mut ticks) = (self.service.port.clone(), Received::new(), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stopping = std::pin::pin!(port.stopping());
        port.connected();
        loop {
            self.socket.send_all(&self.service.poll_transmit(Instant::now())).await;
            tokio::select! {
                () = &mut stopping => break,
                Ok(()) = self.socket.receive(&mut received) => for (datagram, from) in received.datagrams() {
                    self.receive(datagram, from).await;
                },
                Some(ended) = self.posts.next() => self.conclude(ended),
                ended = next_in_turn(&mut self.in_turn) => self.conclude(ended),
                Some(window) = outbox.recv() => {
                    let (now, waiting) = (Instant::now(), outbox.len());
                    for window in [window].into_iter().chain((0..waiting).filter_map(|_| outbox.try_recv().ok())) {
                        let work = delivery::handle_window(&mut self.service, now, window);
                        self.in_turn.extend(work.map(|work| job(Asker::default(), work)));
                    }
                }
                _ = ticks.tick() => self.tick(Instant::now()),
            }
            // So that their answers share a system call.
            while let Some(Some(ended)) = self.posts.next().now_or_never() {
                self.conclude(ended);
            }
        }
        self.finish().await;
    }

    async fn finish(mut self) {
        while let Some(ended) = self.posts.next().await {
            self.conclude(ended);
        }
        while !self.in_turn.is_empty() {
            let ended = next_in_turn(&mut self.in_turn).await;
            self.conclude(ended);
        }
        hosts::take_leave_of_hosts(&mut self.service).await;
        self.socket.send_all(&self.service.poll_transmit(Instant::now())).await;
    }

    async fn receive(&mut self, datagram: &[u8], from: SocketAddr) {
        self.service.datagrams_read += 1;
        if let Some(uid) = acked_by_client(datagram) {
            return self.service.lines.handle_ack(Instant::now(), from, uid, datagram.len());
        }
        let Ok((notice, checksum)) = Notice::parse(datagram) else { return self.service.port.count_invalid() };
        // Answering an answer could go on for ever.
        if !matches!(notice.kind, Kind::Unsafe | Kind::Unacked | Kind::Acked | Kind::HostControl) {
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
            Some(Some(word)) => return self.answer(acks, word),
            Some(None) => return,
            None if self.posts.len().max(self.in_turn.len()) >= MAX_UNDERWAY => return,
            None => {}
        }
        // The answer to their last fragment still waits for the sync.
        if notice.has_sequel() && self.is_stepwise(from, key, &notice) {
            self.answer(std::mem::take(&mut acks), AckKind::Sent);
        }
        let authenticity = self.service.standing_of(&notice, checksum, from.ip()).await;
        let arrival = Arrival { notice, verified: !matches!(authenticity, Authenticity::Unauthentic), acks };
        match self.reassembly.handle_fragment(Instant::now(), arrival) {
            Progress::Whole(Arrival { notice, verified, acks }) => {
                let call = Call {
                    notice,
                    from,
                    authenticity: if verified { authenticity } else { Authenticity::Unauthentic },
                };
                self.start(Asker { key: Some(key), acks, port: Some((call.client_port(), datagram.len())) }, call);
            }
            Progress::Waiting | Progress::Repeat(_) => {}
            Progress::Impossible(fragment) => {
                self.service.port.count_invalid();
                self.answer(fragment.acks, AckKind::Refused);
            }
        }
    }

    /// One shows it by repeating a fragment that we hold.
    fn is_stepwise(&mut self, sender: SocketAddr, key: Digest, fragment: &Notice) -> bool {
        if sender.port() != HOST_MANAGER_PORT && self.reassembly.holds(key, fragment.uid) {
            self.stepwise.insert(sender, ());
        }
        self.stepwise.contains_key(&sender)
    }

    fn start(&mut self, asker: Asker, call: Call) {
        self.answers.extend(asker.key.map(|key| (key, None)));
        let class = ServerClass::named(&call.notice.class);
        let job = job(asker, router::handle(&mut self.service, Instant::now(), class, call));
        if class.is_some() { self.in_turn.push_back(job) } else { self.posts.push(job) }
    }

    fn conclude(&mut self, (Asker { key, acks, port }, reply): (Asker, Result<Reply, ControlError>)) {
        let Reply { word, listing } = reply.unwrap_or_else(|control_error| match control_error {
            ControlError::Unavailable(_) => Reply::default(),
            _ => AckKind::Refused.into(),
        });
        if let Some(key) = key {
            self.answers.remove(&key);
            // A request for a list changes nothing, and its repeat gets the list again.
            self.answers.extend(word.filter(|_| listing.is_none()).map(|word| (key, Some(word))));
        }
        if let (Some(Ok(fragments)), Some((to, credit))) = (listing.map(Fragments::of_delivery), port) {
            let letter = fragments.unguessable().map(|fragment| fragment.prepared()).collect();
            self.service.lines.send_loose(Instant::now(), to, &letter, 2 * credit);
        }
        word.into_iter().zip([acks]).for_each(|(word, acks)| self.answer(acks, word));
    }

    fn tick(&mut self, now: Instant) {
        while let Some(abandoned) = self.reassembly.poll_abandoned(now) {
            self.service.port.count_abandoned();
            self.answer(abandoned.acks, AckKind::Refused);
        }
        self.in_turn.extend(self.service.handle_tick(now).map(|work| job(Asker::default(), work)));
    }

    fn answer(&mut self, acks: impl IntoIterator<Item = PendingAck>, word: AckKind) {
        self.service.outgoing.extend(acks.into_iter().map(|ack| (ack.to, ack.by_server(word))));
    }
}

fn job(asker: Asker, work: Work) -> Job {
    work.map(|reply| (asker, reply)).boxed()
}

/// It may be cancelled and called again.
async fn next_in_turn(jobs: &mut VecDeque<Job>) -> (Asker, Result<Reply, ControlError>) {
    let Some(first) = jobs.front_mut() else { return pending().await };
    let ended = first.await;
    jobs.pop_front();
    ended
}
