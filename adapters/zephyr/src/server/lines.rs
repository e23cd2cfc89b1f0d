//! Sending each datagram until it is acknowledged.
//!
//! Anybody can name another's address as their own. So an address is sent only as much as its credit
//! allows, which its requests and its acknowledgements earn.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use windrose_core::delivery::{Outcome, Parcel};

use crate::wire::{PreparedDatagram, Uid};

/// Seconds from one copy to the next, as zephyrd has them.
const WAITS: [u64; 10] = [2, 2, 4, 4, 8, 8, 16, 32, 64, 128];
/// zephyrd forgets a port that has been silent this long.
const DEAD_AFTER: Duration = Duration::from_secs(1036);
/// Then a parcel goes back to the core, which offers it again.
const HOLD_FOR: Duration = Duration::from_secs(1036 / 4);
/// libzephyr waits no longer for a listing.
const ANSWER_FOR: Duration = Duration::from_secs(30);
/// A client's socket holds about ninety full datagrams.
const IN_FLIGHT: usize = 32;
const MAX_CREDIT: usize = 64 * 1024;
/// Of what no parcel accounts for: listings, PINGs and login notices. Half is kept for subscribed ports.
const MAX_LOOSE_BYTES: usize = 32 << 20;
const MAX_LOOSE_ON_A_LINE: usize = 4096;
const FLIGHT_BYTES: usize = 512;

/// The datagrams of one notice.
pub(super) type Datagrams = Arc<[PreparedDatagram]>;

/// A parcel that is done when any one port has all of it.
#[derive(Clone)]
pub(super) struct Receipt(Arc<Mutex<Option<Parcel>>>);

impl Receipt {
    pub(super) fn new(parcel: Parcel) -> Self {
        Self(Arc::new(Mutex::new(Some(parcel))))
    }

    fn report(&self, outcome: Outcome) {
        self.0.lock().take().into_iter().for_each(|parcel| parcel.report(outcome.clone()));
    }
}

struct InFlight {
    letter: Datagrams,
    index: usize,
    /// Shared by the letter's flights on this line.
    receipt: Option<Arc<Receipt>>,
    copies: usize,
    due: Instant,
    expires: Instant,
}

impl InFlight {
    fn datagram(&self) -> &PreparedDatagram {
        &self.letter[self.index]
    }

    fn loose_bytes(&self) -> usize {
        if self.receipt.is_some() { 0 } else { FLIGHT_BYTES + self.datagram().covered.len() }
    }
}

#[derive(Default)]
struct PortQueue {
    is_subscribed: bool,
    /// It has signed its subscription or acknowledged something, so its oldest datagram needs no credit.
    is_proved: bool,
    flights: VecDeque<InFlight>,
    /// Bytes. Any at all pays for one more datagram.
    credit: usize,
    /// Since when it has owed an acknowledgement and given none.
    silent_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Retransmitter {
    lines: HashMap<SocketAddr, PortQueue>,
    /// Those that may have something to send.
    stirred: Vec<SocketAddr>,
    loose_bytes: usize,
}

impl Retransmitter {
    pub(super) fn open(&mut self, port: SocketAddr, credit: usize, is_signed: bool) {
        let line = self.lines.entry(port).or_default();
        line.is_subscribed = true;
        line.is_proved |= is_signed;
        line.earn(credit);
        self.stirred.push(port);
    }

    /// A personal that was on its way there has failed. Other parcels go back to the core.
    pub(super) fn close(&mut self, port: SocketAddr) {
        for flight in self.lines.remove(&port).into_iter().flat_map(|line| line.flights) {
            self.loose_bytes -= flight.loose_bytes();
            let last = flight.receipt.and_then(Arc::into_inner).and_then(|receipt| Arc::into_inner(receipt.0));
            if let Some(parcel) = last.and_then(Mutex::into_inner).filter(|parcel| !parcel.event.is_broadcast()) {
                parcel.report(Outcome::Undeliverable("their Zephyr client went away before it took this".into()));
            }
        }
    }

    pub(super) fn deliver(&mut self, now: Instant, port: SocketAddr, letter: &Datagrams, receipt: Receipt) {
        self.enqueue(now, port, letter, Some(Arc::new(receipt)));
    }

    /// For what is not in the log, and may be dropped. `credit` is what the request for it earned.
    pub(super) fn send_loose(&mut self, now: Instant, to: SocketAddr, letter: &Datagrams, credit: usize) {
        let line = self.lines.get(&to);
        let most = if line.is_some_and(|line| line.is_subscribed) { MAX_LOOSE_BYTES } else { MAX_LOOSE_BYTES / 2 };
        if self.loose_bytes < most && line.is_none_or(|line| line.flights.len() < MAX_LOOSE_ON_A_LINE) {
            self.enqueue(now, to, letter, None).earn(credit);
        }
    }

    pub(super) fn handle_ack(&mut self, now: Instant, from: SocketAddr, uid: Uid, length: usize) {
        let Some(line) = self.lines.get_mut(&from) else { return };
        let is_it = |flight: &InFlight| flight.copies > 0 && flight.datagram().uid == uid;
        let place = line.flights.iter().take(IN_FLIGHT).position(is_it);
        let Some(flight) = place.and_then(|place| line.flights.remove(place)) else { return };
        line.earn(flight.datagram().covered.len() + 2 * length);
        line.is_proved |= line.is_subscribed;
        line.silent_since = (!line.flights.is_empty()).then_some(now);
        self.stirred.extend(line.silent_since.map(|_| from));
        self.loose_bytes -= flight.loose_bytes();
        flight.receipt.and_then(Arc::into_inner).into_iter().for_each(|receipt| receipt.report(Outcome::Done));
    }

    /// Gives the subscribed ports that are dead.
    pub(super) fn handle_tick(&mut self, now: Instant) -> Vec<SocketAddr> {
        let mut dead = Vec::new();
        self.lines.retain(|port, line| {
            if line.flights.front().is_some_and(|flight| flight.expires <= now) {
                if line.is_subscribed && line.silent_since.is_some_and(|since| now >= since + DEAD_AFTER) {
                    dead.push(*port);
                    return true;
                }
                while let Some(flight) = line.flights.pop_front_if(|flight| flight.expires <= now) {
                    self.loose_bytes -= flight.loose_bytes();
                }
                // Or a port that has lost all copies so far would never get another.
                line.credit = line.credit.max(line.is_subscribed.into());
            }
            self.stirred.extend(line.flights.front().map(|_| *port));
            line.is_subscribed || !line.flights.is_empty()
        });
        dead
    }

    /// Gives each datagram that should be sent now.
    pub(super) fn poll_transmit(&mut self, now: Instant, mut send: impl FnMut(SocketAddr, &PreparedDatagram)) {
        self.stirred.dedup();
        for port in self.stirred.drain(..) {
            let Some(line) = self.lines.get_mut(&port) else { continue };
            // One is enough to find out whether a silent port is back, and makes its credit last.
            let is_silent = line.silent_since.is_some_and(|since| now >= since + Duration::from_secs(WAITS[0]));
            for (place, flight) in line.flights.iter_mut().take(IN_FLIGHT).enumerate() {
                let is_paid_for = line.credit > 0 || (place == 0 && line.is_proved);
                if is_paid_for && flight.due <= now && (place == 0 || flight.copies == 0 || !is_silent) {
                    send(port, flight.datagram());
                    line.credit = line.credit.saturating_sub(flight.datagram().covered.len());
                    flight.due = now + WAITS.get(flight.copies).copied().map_or(HOLD_FOR, Duration::from_secs);
                    flight.copies += 1;
                }
            }
        }
    }

    fn enqueue(
        &mut self,
        now: Instant,
        to: SocketAddr,
        letter: &Datagrams,
        receipt: Option<Arc<Receipt>>,
    ) -> &mut PortQueue {
        let line = self.lines.entry(to).or_default();
        let expires = now + if line.is_subscribed { HOLD_FOR } else { ANSWER_FOR };
        for index in 0..letter.len() {
            let flight =
                InFlight { letter: Arc::clone(letter), index, receipt: receipt.clone(), copies: 0, due: now, expires };
            self.loose_bytes += flight.loose_bytes();
            line.flights.push_back(flight);
        }
        line.silent_since.get_or_insert(now);
        self.stirred.push(to);
        line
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

    const PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

    fn letter(bytes: usize) -> Datagrams {
        let notice = Notice { body: vec![b'x'; bytes], ..Notice::default() };
        Fragments::of_delivery(notice).unwrap().map(|fragment| fragment.prepared()).collect()
    }

    fn deliver(lines: &mut Retransmitter, now: Instant, bytes: usize) -> Receiver<Outcome> {
        let (parcel, report) = Parcel::new(Arc::new(event("help", "hi")), Channel::root());
        lines.deliver(now, PORT, &letter(bytes), Receipt::new(parcel));
        report
    }

    fn sent(lines: &mut Retransmitter, now: Instant) -> Vec<Uid> {
        let mut sent = Vec::new();
        lines.poll_transmit(now, |_, datagram| sent.push(datagram.uid));
        sent
    }

    fn seconds(start: Instant) -> impl Iterator<Item = (u64, Instant)> {
        (0..).map(move |second| (second, start + Duration::from_secs(second)))
    }

    #[test]
    fn a_silent_port_gets_copies_as_from_zephyrd_and_is_then_dead() {
        let (mut lines, start, mut copies) = (Retransmitter::default(), Instant::now(), Vec::new());
        lines.open(PORT, 0, true);
        let mut report = deliver(&mut lines, start, 10);
        let death = seconds(start).find(|(second, now)| {
            let is_dead = lines.handle_tick(*now) == [PORT];
            if report.try_recv() == Err(TryRecvError::Closed) {
                report = deliver(&mut lines, *now, 10);
            }
            copies.extend(sent(&mut lines, *now).iter().map(|_| *second));
            is_dead
        });
        assert_eq!((&copies[..10], death.unwrap().0), (&[0, 2, 4, 8, 12, 20, 28, 44, 76, 140][..], 1036));
    }

    #[test]
    fn a_parcel_is_done_only_when_every_fragment_is_acknowledged() {
        let (mut lines, start) = (Retransmitter::default(), Instant::now());
        lines.open(PORT, 1, false);
        let mut report = deliver(&mut lines, start, 100_000);
        let mut lost = Vec::new();
        while let uids @ [_, ..] = &sent(&mut lines, start)[..] {
            assert!(uids.len() <= IN_FLIGHT);
            let skipped = usize::from(uids.len() > 4 && lost.is_empty());
            lost.extend(&uids[..skipped]);
            uids[skipped..].iter().for_each(|uid| lines.handle_ack(start, PORT, *uid, 170));
        }
        assert_eq!(report.try_recv(), Err(TryRecvError::Empty));
        let later = start + Duration::from_secs(2);
        lines.handle_tick(later);
        assert_eq!(sent(&mut lines, later), lost);
        lines.handle_ack(later, PORT, lost[0], 170);
        assert_eq!(report.try_recv(), Ok(Outcome::Done));
    }

    #[test]
    fn an_address_that_never_answers_is_sent_its_credit_and_is_forgotten() {
        let (mut lines, start) = (Retransmitter::default(), Instant::now());
        lines.send_loose(start, PORT, &letter(100_000), 400);
        let copies = seconds(start).take(60).flat_map(|(_, now)| {
            assert!(lines.handle_tick(now).is_empty());
            sent(&mut lines, now)
        });
        assert_eq!(copies.count(), 1);
        assert_eq!((lines.lines.len(), lines.loose_bytes), (0, 0));
    }

    #[test]
    fn strangers_cannot_take_the_room_of_subscribed_ports() {
        let (mut lines, now, long) = (Retransmitter::default(), Instant::now(), letter(400_000));
        (2..1000).for_each(|port| lines.send_loose(now, SocketAddr::new(PORT.ip(), port), &long, 0));
        assert!(lines.loose_bytes < MAX_LOOSE_BYTES);
        lines.open(PORT, 1, false);
        lines.send_loose(now, PORT, &letter(1), 0);
        assert_eq!(sent(&mut lines, now).len(), 1);
    }
}
