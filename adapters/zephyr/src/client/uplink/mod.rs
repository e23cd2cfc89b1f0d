//! All that we send to the realm's servers, and what to do when they stay silent.
//!
//! Notices go out through one server. We subscribe at each, and check each: a server passes a
//! subscription on to its peers with the address that we name, which behind a NAT is not one that
//! they can reach.
//!
//! This touches no socket and no clock. After any `handle_` call, drain `poll_action`.

mod in_flight;
mod peer;
mod personals;
mod requests;
mod sending;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use windrose_core::delivery::{Outcome, Parcel};

pub(super) use self::in_flight::{Answer, OnRefusal, Proof};
use self::in_flight::{Purpose, Request, SendQueue, Unanswered};
pub(super) use self::peer::StandbyServers;
use self::peer::{Peer, Reachability};
use super::classes::ClassKey;
use super::servers::{LookupError, Server};
use super::subscriptions::{ListingResult, Subscriptions};
use super::tickets::TicketError;
use crate::wire::{Fragments, Kind, Notice, SignError, Signer, Triple, Uid};

pub(super) const CONTROL_CLASS: &[u8] = b"ZEPHYR_CTL";
pub(super) const LOCATE_CLASS: &[u8] = b"USER_LOCATE";
pub(super) const ADMIN_CLASS: &[u8] = b"ZEPHYR_ADMIN";
/// This is the interval that zhm uses.
const RESEND_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(super) enum UplinkError {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Ticket(#[from] TicketError),
    #[error(transparent)]
    Sign(#[from] SignError),
    #[error("the server does not accept {principal}; check `keytab`, `realm` and the clocks")]
    Rejected { principal: String },
    #[error("no Zephyr server answers; check `servers`, and that UDP passes both ways")]
    NoAnswer,
    #[error("our ticket is too large for Zephyr; set +no_auth_data_required on zephyr/zephyr")]
    TicketTooLarge,
}

#[derive(Debug)]
pub(super) enum Action {
    Send(Vec<u8>, SocketAddr),
    Up {
        refused: BTreeSet<ClassKey>,
    },
    Down(UplinkError),
    /// What is known of the servers that are not in use has changed.
    Standby(StandbyServers),
    /// A server lost this many of our subscriptions.
    Forgotten(usize),
    /// The server does not accept our ticket.
    RenewTicket,
}

/// The realm knows us by our principal and our port.
pub(super) struct Identity {
    pub(super) principal: String,
    pub(super) port: u16,
}

/// The uplink sends through the first of `peers`, and keeps our subscriptions at all of them.
///
/// A `SendQueue` is either in `queues` or in the entry of `unanswered` for its one datagram in
/// flight. A parcel that is dropped unreported is offered again by the core.
pub(super) struct Uplink {
    identity: Identity,
    /// The one in use is first.
    peers: VecDeque<Peer>,
    signer: Option<Box<dyn Signer>>,
    /// Each server starts with a copy of these.
    subscriptions: Subscriptions,
    standby: StandbyServers,
    /// This triple goes with each of our subscriptions. It is empty if we take no personals.
    personals: Vec<u8>,
    requests: VecDeque<(Notice, Request)>,
    queues: VecDeque<SendQueue>,
    unanswered: HashMap<Uid, Unanswered>,
    /// This is what `Up` last said, unless `Down` came after it.
    refused: Option<BTreeSet<ClassKey>>,
    must_report_up: bool,
    actions: VecDeque<Action>,
    last_control: (Instant, Timestamp),
    fast_resend_until: Instant,
}

impl Uplink {
    /// `wall_clock` is the time of day at `now`.
    pub(super) fn new(
        identity: Identity,
        subscriptions: Subscriptions,
        now: Instant,
        wall_clock: Timestamp,
    ) -> Self {
        Self {
            identity,
            peers: VecDeque::new(),
            standby: StandbyServers::default(),
            signer: None,
            subscriptions,
            personals: Vec::new(),
            requests: VecDeque::new(),
            queues: VecDeque::new(),
            unanswered: HashMap::new(),
            refused: None,
            must_report_up: false,
            actions: VecDeque::new(),
            last_control: (now, wall_clock),
            fast_resend_until: now,
        }
    }

    /// One that is listed as `localhost` may deliver to our other addresses, and then sends from
    /// those.
    pub(super) fn is_server(&self, address: SocketAddr) -> bool {
        let servers = || self.peers.iter().map(|peer| peer.server);
        let is_on_this_host = |server: Server| {
            server.address.ip().is_loopback() && server.address.port() == address.port()
        };
        servers().any(|server| server.address == address)
            || (servers().any(is_on_this_host)
                && servers().any(|server| address.ip() == server.local))
    }

    /// Returns whether each server has answered, or has had its time.
    pub(super) fn has_tried_all(&self) -> bool {
        self.peers
            .iter()
            .all(|peer| peer.reachability != Reachability::Untried)
    }

    /// If names stop resolving, the addresses that they had stay in use.
    pub(super) fn handle_servers(&mut self, now: Instant, found: Result<Vec<Server>, LookupError>) {
        match found {
            Ok(servers) => {
                self.peers.retain(|peer| servers.contains(&peer.server));
                for server in servers {
                    if self.peer(server.address).is_none() {
                        self.peers
                            .push_back(Peer::new(server, self.subscriptions.clone(), now));
                    }
                }
                self.report_standby();
            }
            Err(reason) if self.peers.is_empty() => self.fail(now, reason.into()),
            Err(_) => {}
        }
    }

    /// The server in use says which of the realm's servers it hears from.
    pub(super) fn handle_status(&mut self, status: &Notice) {
        for peer in &mut self.peers {
            if !matches!(peer.reachability, Reachability::Silent { .. }) {
                continue;
            }
            let line = format!("{}/SERV_UP", peer.server.address.ip());
            let runs = status
                .body
                .split(|byte| *byte == 0)
                .any(|field| field.starts_with(line.as_bytes()));
            peer.reachability = Reachability::Silent { runs };
        }
        self.report_standby();
    }

    /// Takes a new ticket, or why there is none.
    pub(super) fn handle_signer(
        &mut self,
        now: Instant,
        signer: Result<Box<dyn Signer>, TicketError>,
    ) {
        match signer {
            Ok(signer) => {
                self.signer = Some(signer);
                self.start_over(now);
            }
            Err(reason) => {
                self.signer = None;
                self.fail(now, reason.into());
            }
        }
    }

    /// `Up` is said again once they are in place. Sending goes on meanwhile.
    pub(super) fn handle_classes<'a>(
        &mut self,
        now: Instant,
        classes: impl Iterator<Item = &'a str>,
    ) {
        self.subscriptions = Subscriptions::new(classes, now);
        for peer in &mut self.peers {
            peer.subscriptions.clone_from(&self.subscriptions);
        }
        self.must_report_up = true;
        self.start_over(now);
    }

    /// Does what [`Self::handle_classes`] does, but asks the servers only for the difference.
    pub(super) fn handle_demand<'a>(
        &mut self,
        now: Instant,
        classes: impl Iterator<Item = &'a str>,
    ) {
        self.subscriptions = Subscriptions::new(classes, now);
        for peer in &mut self.peers {
            peer.subscriptions.change_to(&self.subscriptions, now);
        }
        self.must_report_up = true;
    }

    /// Parcels that cannot go now are dropped, which asks for them again.
    pub(super) fn handle_window(
        &mut self,
        wall_clock: Timestamp,
        notices: Vec<(Parcel, Notice)>,
        on_refusal: OnRefusal,
    ) {
        let Some(signer) = &self.signer else { return };
        if self.refused.is_none() {
            return;
        }
        let mut queue = VecDeque::new();
        for (parcel, notice) in notices {
            let age = wall_clock.duration_since(parcel.event.time).unsigned_abs();
            match Fragments::new(self.as_ours(notice), signer.overhead()) {
                Ok(fragments) => queue.push_back((parcel, fragments.at_age(age))),
                Err(error) => parcel.report(Outcome::Undeliverable(error.to_string())),
            }
        }
        self.queues.push_back(SendQueue {
            parcels: queue,
            on_refusal,
        });
    }

    /// A broadcast that is `LOST` counts as sent, since a class may have no listeners. A personal
    /// waits.
    pub(super) fn handle_ack(&mut self, now: Instant, ack: &Notice) {
        let is_refusal = ack.kind == Kind::ServerNak;
        let awaits_listing = |sent: &Unanswered| {
            matches!(sent.purpose, Purpose::Listing(_)) || sent.notice.class == LOCATE_CLASS
        };
        let is_answered = |sent: &Unanswered| is_refusal || !awaits_listing(sent);
        if !self.unanswered.get(&ack.uid).is_some_and(is_answered) {
            return;
        }
        let principal = &self.identity.principal;
        let purpose = self.unanswered.remove(&ack.uid).map(|sent| sent.purpose);
        match (purpose, is_refusal) {
            (Some(Purpose::Request(request)), true) => request.settle(Answer::Refused),
            (Some(Purpose::Request(request)), false) => {
                request.settle(Answer::Accepted(Vec::new()))
            }
            (Some(Purpose::Deliver(queue)), false)
                if !ack.recipient.is_empty() && ack.body.starts_with(b"LOST") =>
            {
                self.handle_lost_personal(now, queue, ack);
            }
            (Some(Purpose::Deliver(queue)), false) => self.queues.push_back(queue),
            (Some(Purpose::Deliver(mut queue)), true) => {
                let why = format!(
                    "the realm does not let {principal} send there; see the class's xmt and iui ACLs"
                );
                match queue.on_refusal {
                    OnRefusal::Hold => queue.stop(Outcome::Broken(why)),
                    OnRefusal::GiveUp => {
                        queue.report_first(Outcome::Undeliverable(why));
                        self.queues.push_back(queue);
                    }
                }
            }
            (Some(Purpose::Change(server)), false) => {
                if let Some(peer) = self.peer(server) {
                    peer.subscriptions.handle_ack(now);
                }
            }
            (Some(Purpose::Change(server) | Purpose::Listing(server)), true)
                if !self.is_in_use(server) =>
            {
                self.give_up_on(now, server, Reachability::Refusing);
            }
            (_, false) => {}
            (_, true) => {
                let why = UplinkError::Rejected {
                    principal: principal.clone(),
                };
                self.fail(now + RESEND_AFTER, why);
                self.actions.push_back(Action::RenewTicket);
            }
        }
    }

    pub(super) fn handle_listing(&mut self, now: Instant, listing: &Notice) {
        if listing.class == LOCATE_CLASS {
            return self.handle_locations(listing);
        }
        let question = self.unanswered.get(&listing.multiuid);
        let Some(&Purpose::Listing(server)) = question.map(|sent| &sent.purpose) else {
            return;
        };
        self.unanswered.remove(&listing.multiuid);
        let is_in_use = self.is_in_use(server);
        let Some(peer) = self.peer(server) else {
            return;
        };
        peer.reachability = Reachability::Answering;
        let (personals, listed): (Vec<_>, Vec<_>) = Triple::parse_list(&listing.body)
            .into_iter()
            .partition(|triple| !triple.recipient.is_empty());
        match peer.subscriptions.handle_listing(now, listed) {
            ListingResult::Settled { refused }
                if is_in_use
                    && (self.must_report_up || self.refused.as_ref() != Some(&refused)) =>
            {
                self.refused = Some(refused.clone());
                self.must_report_up = false;
                self.actions.push_back(Action::Up { refused });
            }
            ListingResult::Forgotten(count) => self.actions.push_back(Action::Forgotten(count)),
            ListingResult::Settled { .. } | ListingResult::Repairing => {}
        }
        self.check_personals(now, server, !personals.is_empty());
        self.report_standby();
    }

    fn peer(&mut self, address: SocketAddr) -> Option<&mut Peer> {
        self.peers
            .iter_mut()
            .find(|peer| peer.server.address == address)
    }

    fn is_in_use(&self, address: SocketAddr) -> bool {
        self.peers
            .front()
            .is_some_and(|peer| peer.server.address == address)
    }

    /// Gives up on a server that is not in use. It is tried again in a moment.
    fn give_up_on(&mut self, now: Instant, address: SocketAddr, reachability: Reachability) {
        let Some(peer) = self.peer(address) else {
            return;
        };
        peer.give_up(reachability, now + RESEND_AFTER);
        let uid = self.next_uid(now);
        let question = Notice {
            kind: Kind::Unsafe,
            uid,
            multiuid: uid,
            class: ADMIN_CLASS.into(),
            opcode: b"STATUS".into(),
            ..Notice::default()
        };
        let question = self.as_ours(question).encode();
        if let Some(in_use) = self.peers.front() {
            self.actions
                .push_back(Action::Send(question, in_use.server.address));
        }
        self.report_standby();
    }

    fn report_standby(&mut self) {
        let with = |wanted: &[Reachability]| {
            let standby = self
                .peers
                .iter()
                .skip(1)
                .filter(|peer| wanted.contains(&peer.reachability));
            standby.map(|peer| peer.server.address).collect()
        };
        let standby = StandbyServers {
            silent: with(&[Reachability::Silent { runs: false }]),
            unreached: with(&[Reachability::Silent { runs: true }, Reachability::Refusing]),
        };
        if standby != self.standby {
            self.standby = standby.clone();
            self.actions.push_back(Action::Standby(standby));
        }
    }

    /// Gives every parcel back, and tries again at `when`.
    fn fail(&mut self, when: Instant, reason: UplinkError) {
        self.unanswered.clear();
        self.queues.clear();
        self.requests.clear();
        self.refused = None;
        self.start_over(when);
        self.actions.push_back(Action::Down(reason));
    }

    fn start_over(&mut self, now: Instant) {
        self.unanswered
            .retain(|_, sent| sent.purpose.server().is_none());
        for peer in &mut self.peers {
            peer.subscriptions.start_over(now);
        }
    }

    fn as_ours(&self, notice: Notice) -> Notice {
        let Identity { principal, port } = &self.identity;
        Notice {
            sender: principal.clone().into(),
            port: *port,
            address: Some(self.local_address().into()),
            ..notice
        }
    }

    /// A server's peers deliver to this address, so it is a loopback one only if there is no other.
    fn local_address(&self) -> Ipv4Addr {
        let addresses = self.peers.iter().map(|peer| peer.server.local);
        addresses
            .min_by_key(Ipv4Addr::is_loopback)
            .unwrap_or(Ipv4Addr::UNSPECIFIED)
    }

    fn next_uid(&mut self, now: Instant) -> Uid {
        let (then, time) = self.last_control;
        let time = time
            .checked_add(now.duration_since(then).max(Duration::from_micros(1)))
            .unwrap_or(time);
        self.last_control = (now, time);
        Uid::new(self.local_address(), time)
    }
}
