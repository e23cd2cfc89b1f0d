//! Sending each datagram until it is acknowledged.
//!
//! Anybody can name another's address as their own. So an address is sent only as much as its
//! credit allows, which its requests and its acknowledgements earn.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use windrose_core::delivery::{Outcome, Parcel};

use crate::wire::{PreparedDatagram, Uid};

/// These are the seconds from one copy to the next, as zephyrd has them.
const WAITS: [u64; 10] = [2, 2, 4, 4, 8, 8, 16, 32, 64, 128];
/// zephyrd forgets a port that has been silent this long.
const DEAD_AFTER: Duration = Duration::from_secs(1036);
/// After this long a parcel goes back to the core, which offers it again.
const HOLD_FOR: Duration = Duration::from_secs(1036 / 4);
/// libzephyr waits no longer for a listing.
const ANSWER_FOR: Duration = Duration::from_secs(30);
/// A client's socket holds about ninety full datagrams.
const IN_FLIGHT: usize = 32;
const MAX_CREDIT: usize = 64 * 1024;
/// This bounds what no parcel accounts for: listings, PINGs and login notices. Half is kept for
/// subscribed ports.
const MAX_BEST_EFFORT_BYTES: usize = 32 << 20;
const MAX_BEST_EFFORT_PER_PORT: usize = 4096;
const ENTRY_BYTES: usize = 512;

/// The datagrams of one notice are shared by all ports that it goes to.
pub(super) type Datagrams = Arc<[PreparedDatagram]>;

/// A receipt holds a parcel that is done when any one port has all of it.
#[derive(Clone)]
pub(super) struct Receipt(Arc<Mutex<Option<Parcel>>>);

impl Receipt {
    pub(super) fn new(parcel: Parcel) -> Self {
        Self(Arc::new(Mutex::new(Some(parcel))))
    }

    fn report(&self, outcome: Outcome) {
        if let Some(parcel) = self.0.lock().take() {
            parcel.report(outcome);
        }
    }
    /// Returns the parcel, unless it has been reported or another port may still take it.
    fn into_parcel(self) -> Option<Parcel> {
        Arc::into_inner(self.0)?.into_inner()
    }
}

struct InFlight {
    datagrams: Datagrams,
    index: usize,
    /// All entries of one notice in this queue share the receipt, so the last acknowledgement
    /// reports it.
    receipt: Option<Arc<Receipt>>,
    copies: usize,
    due: Instant,
    expires: Instant,
}

impl InFlight {
    fn datagram(&self) -> &PreparedDatagram {
        &self.datagrams[self.index]
    }

    fn best_effort_bytes(&self) -> usize {
        if self.receipt.is_some() {
            0
        } else {
            ENTRY_BYTES + self.datagram().covered.len()
        }
    }
}

#[derive(Default)]
struct PortQueue {
    is_subscribed: bool,
    /// It has signed its subscription or acknowledged something, so its oldest datagram needs no
    /// credit.
    is_proved: bool,
    entries: VecDeque<InFlight>,
    /// The credit is in bytes. Any at all pays for one more datagram.
    credit: usize,
    /// The port has owed an acknowledgement, and given none, since this time.
    silent_since: Option<Instant>,
}

/// The retransmitter has a queue for each port, and sends from the first `IN_FLIGHT` entries of
/// each.
///
/// `best_effort_bytes` is the sum over all entries that have no receipt. Nothing is sent but by
/// [`Self::poll_transmit`], so call that after every other method.
#[derive(Default)]
pub(super) struct Retransmitter {
    queues: HashMap<SocketAddr, PortQueue>,
    /// These ports may have something to send.
    ready_ports: Vec<SocketAddr>,
    best_effort_bytes: usize,
}

impl Retransmitter {
    pub(super) fn open(&mut self, port: SocketAddr, credit: usize, is_signed: bool) {
        let queue = self.queues.entry(port).or_default();
        queue.is_subscribed = true;
        queue.is_proved |= is_signed;
        queue.earn(credit);
        self.ready_ports.push(port);
    }

    /// A personal that was on its way there has failed. Other parcels go back to the core.
    pub(super) fn close(&mut self, port: SocketAddr) {
        let Some(queue) = self.queues.remove(&port) else {
            return;
        };
        for entry in queue.entries {
            self.best_effort_bytes -= entry.best_effort_bytes();
            let receipt = entry.receipt.and_then(Arc::into_inner);
            if let Some(parcel) = receipt.and_then(Receipt::into_parcel)
                && !parcel.event.is_broadcast()
            {
                parcel.report(Outcome::Undeliverable(
                    "their Zephyr client went away before it took this".into(),
                ));
            }
        }
    }

    pub(super) fn deliver(
        &mut self,
        now: Instant,
        port: SocketAddr,
        datagrams: &Datagrams,
        receipt: Receipt,
    ) {
        self.enqueue(now, port, datagrams, Some(Arc::new(receipt)));
    }

    /// Queues a notice that is not in the log, and may be dropped. `credit` is what the request for
    /// it earned.
    pub(super) fn send_best_effort(
        &mut self,
        now: Instant,
        to: SocketAddr,
        datagrams: &Datagrams,
        credit: usize,
    ) {
        let queue = self.queues.get(&to);
        let most = if queue.is_some_and(|queue| queue.is_subscribed) {
            MAX_BEST_EFFORT_BYTES
        } else {
            MAX_BEST_EFFORT_BYTES / 2
        };
        if self.best_effort_bytes < most
            && queue.is_none_or(|queue| queue.entries.len() < MAX_BEST_EFFORT_PER_PORT)
        {
            self.enqueue(now, to, datagrams, None).earn(credit);
        }
    }

    pub(super) fn handle_ack(&mut self, now: Instant, from: SocketAddr, uid: Uid, length: usize) {
        let Some(queue) = self.queues.get_mut(&from) else {
            return;
        };
        let is_it = |entry: &InFlight| entry.copies > 0 && entry.datagram().uid == uid;
        let position = queue.entries.iter().take(IN_FLIGHT).position(is_it);
        let Some(entry) = position.and_then(|position| queue.entries.remove(position)) else {
            return;
        };
        queue.earn(entry.datagram().covered.len() + 2 * length);
        queue.is_proved |= queue.is_subscribed;
        queue.silent_since = (!queue.entries.is_empty()).then_some(now);
        if queue.silent_since.is_some() {
            self.ready_ports.push(from);
        }
        self.best_effort_bytes -= entry.best_effort_bytes();
        if let Some(receipt) = entry.receipt.and_then(Arc::into_inner) {
            receipt.report(Outcome::Done);
        }
    }

    /// Gives the subscribed ports that are dead.
    pub(super) fn handle_tick(&mut self, now: Instant) -> Vec<SocketAddr> {
        let mut dead = Vec::new();
        self.queues.retain(|port, queue| {
            let oldest = queue.entries.front();
            if oldest.is_some_and(|entry| entry.expires <= now) {
                let is_dead = queue
                    .silent_since
                    .is_some_and(|since| now >= since + DEAD_AFTER);
                if queue.is_subscribed && is_dead {
                    dead.push(*port);
                    return true;
                }
                while let Some(entry) = queue.entries.pop_front_if(|entry| entry.expires <= now) {
                    self.best_effort_bytes -= entry.best_effort_bytes();
                }
                // Without this, a port that has lost all copies so far would never get another.
                if queue.is_subscribed {
                    queue.credit = queue.credit.max(1);
                }
            }
            if !queue.entries.is_empty() {
                self.ready_ports.push(*port);
            }
            queue.is_subscribed || !queue.entries.is_empty()
        });
        dead
    }

    /// Gives each datagram that should be sent now.
    pub(super) fn poll_transmit(
        &mut self,
        now: Instant,
        mut send: impl FnMut(SocketAddr, &PreparedDatagram),
    ) {
        self.ready_ports.dedup();
        for port in self.ready_ports.drain(..) {
            let Some(queue) = self.queues.get_mut(&port) else {
                continue;
            };
            // One is enough to find out whether a silent port is back, and makes its credit last.
            let is_silent = queue
                .silent_since
                .is_some_and(|since| now >= since + Duration::from_secs(WAITS[0]));
            for (position, entry) in queue.entries.iter_mut().take(IN_FLIGHT).enumerate() {
                let is_paid_for = queue.credit > 0 || (position == 0 && queue.is_proved);
                if is_paid_for
                    && entry.due <= now
                    && (position == 0 || entry.copies == 0 || !is_silent)
                {
                    send(port, entry.datagram());
                    queue.credit = queue.credit.saturating_sub(entry.datagram().covered.len());
                    let wait = match WAITS.get(entry.copies) {
                        Some(&seconds) => Duration::from_secs(seconds),
                        None => HOLD_FOR,
                    };
                    entry.due = now + wait;
                    entry.copies += 1;
                }
            }
        }
    }

    fn enqueue(
        &mut self,
        now: Instant,
        to: SocketAddr,
        datagrams: &Datagrams,
        receipt: Option<Arc<Receipt>>,
    ) -> &mut PortQueue {
        let queue = self.queues.entry(to).or_default();
        let lifetime = if queue.is_subscribed {
            HOLD_FOR
        } else {
            ANSWER_FOR
        };
        let expires = now + lifetime;
        for index in 0..datagrams.len() {
            let entry = InFlight {
                datagrams: Arc::clone(datagrams),
                index,
                receipt: receipt.clone(),
                copies: 0,
                due: now,
                expires,
            };
            self.best_effort_bytes += entry.best_effort_bytes();
            queue.entries.push_back(entry);
        }
        queue.silent_since.get_or_insert(now);
        self.ready_ports.push(to);
        queue
    }
}

impl PortQueue {
    fn earn(&mut self, bytes: usize) {
        self.credit = self.credit.saturating_add(bytes).min(MAX_CREDIT);
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::Receiver;
    use tokio::sync::oneshot::error::TryRecvError;
    use windrose_core::model::Channel;
    use windrose_core::testing::event;

    use super::*;
    use crate::wire::{Fragments, Notice};

    const PORT: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

    fn datagrams(bytes: usize) -> Datagrams {
        let notice = Notice {
            body: vec![b'x'; bytes],
            ..Notice::default()
        };
        Fragments::of_delivery(notice)
            .unwrap()
            .map(|fragment| fragment.prepared())
            .collect()
    }

    fn deliver(retransmitter: &mut Retransmitter, now: Instant, bytes: usize) -> Receiver<Outcome> {
        let (parcel, report) = Parcel::new(Arc::new(event("help", "hi")), Channel::root());
        retransmitter.deliver(now, PORT, &datagrams(bytes), Receipt::new(parcel));
        report
    }

    fn sent(retransmitter: &mut Retransmitter, now: Instant) -> Vec<Uid> {
        let mut sent = Vec::new();
        retransmitter.poll_transmit(now, |_, datagram| sent.push(datagram.uid));
        sent
    }

    fn seconds(start: Instant) -> impl Iterator<Item = (u64, Instant)> {
        (0..).map(move |second| (second, start + Duration::from_secs(second)))
    }

    #[test]
    fn a_silent_port_gets_copies_as_from_zephyrd_and_is_then_dead() {
        let mut retransmitter = Retransmitter::default();
        let start = Instant::now();
        let mut copies = Vec::new();
        retransmitter.open(PORT, 0, true);
        let mut report = deliver(&mut retransmitter, start, 10);
        let death = seconds(start).find(|(second, now)| {
            let is_dead = retransmitter.handle_tick(*now) == [PORT];
            if report.try_recv() == Err(TryRecvError::Closed) {
                report = deliver(&mut retransmitter, *now, 10);
            }
            copies.extend(sent(&mut retransmitter, *now).iter().map(|_| *second));
            is_dead
        });
        assert_eq!(
            (&copies[..10], death.unwrap().0),
            (&[0, 2, 4, 8, 12, 20, 28, 44, 76, 140][..], 1036)
        );
    }

    #[test]
    fn a_parcel_is_done_only_when_every_fragment_is_acknowledged() {
        let mut retransmitter = Retransmitter::default();
        let start = Instant::now();
        retransmitter.open(PORT, 1, false);
        let mut report = deliver(&mut retransmitter, start, 100_000);
        let mut lost = Vec::new();
        while let uids @ [_, ..] = &sent(&mut retransmitter, start)[..] {
            assert!(uids.len() <= IN_FLIGHT);
            let skipped = usize::from(uids.len() > 4 && lost.is_empty());
            lost.extend(&uids[..skipped]);
            for uid in uids[skipped..].iter() {
                retransmitter.handle_ack(start, PORT, *uid, 170);
            }
        }
        assert_eq!(report.try_recv(), Err(TryRecvError::Empty));
        let later = start + Duration::from_secs(2);
        retransmitter.handle_tick(later);
        assert_eq!(sent(&mut retransmitter, later), lost);
        retransmitter.handle_ack(later, PORT, lost[0], 170);
        assert_eq!(report.try_recv(), Ok(Outcome::Done));
    }

    #[test]
    fn an_address_that_never_answers_is_sent_its_credit_and_is_forgotten() {
        let mut retransmitter = Retransmitter::default();
        let start = Instant::now();
        retransmitter.send_best_effort(start, PORT, &datagrams(100_000), 400);
        let copies = seconds(start).take(60).flat_map(|(_, now)| {
            assert!(retransmitter.handle_tick(now).is_empty());
            sent(&mut retransmitter, now)
        });
        assert_eq!(copies.count(), 1);
        assert_eq!(
            (retransmitter.queues.len(), retransmitter.best_effort_bytes),
            (0, 0)
        );
    }

    #[test]
    fn strangers_cannot_take_the_room_of_subscribed_ports() {
        let mut retransmitter = Retransmitter::default();
        let now = Instant::now();
        let long = datagrams(400_000);
        for port in 2..1000 {
            retransmitter.send_best_effort(now, SocketAddr::new(PORT.ip(), port), &long, 0);
        }
        assert!(retransmitter.best_effort_bytes < MAX_BEST_EFFORT_BYTES);
        retransmitter.open(PORT, 1, false);
        retransmitter.send_best_effort(now, PORT, &datagrams(1), 0);
        assert_eq!(sent(&mut retransmitter, now).len(), 1);
    }
}
