//! The datagrams that await a server's answer, and the parcels that wait behind them.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use windrose_core::delivery::{Outcome, Parcel};

use crate::wire::{Fragments, Notice};

/// What becomes of a notice that an ACL refuses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::client) enum OnRefusal {
    /// It waits for the operator, with all that are behind it.
    Hold,
    /// Those behind it may be for other classes, and must not wait.
    GiveUp,
}

/// A queue holds the rest of one window. It has one datagram in flight, which keeps its order.
pub(super) struct SendQueue {
    pub(super) parcels: VecDeque<(Parcel, Fragments)>,
    pub(super) on_refusal: OnRefusal,
}

impl SendQueue {
    /// Reports the first parcel, and gives the others back.
    pub(super) fn stop(mut self, outcome: Outcome) {
        self.report_first(outcome);
    }

    pub(super) fn report_first(&mut self, outcome: Outcome) {
        if let Some((parcel, _)) = self.parcels.pop_front() {
            parcel.report(outcome);
        }
    }

    /// Gives the first parcel, so that it can be written anew.
    pub(super) fn first_mut(&mut self) -> Option<&mut (Parcel, Fragments)> {
        self.parcels.front_mut()
    }

    /// Returns the next fragment, given that all before it are acknowledged.
    pub(super) fn next(&mut self) -> Option<Notice> {
        loop {
            let (_, fragments) = self.parcels.front_mut()?;
            if let Some(fragment) = fragments.next() {
                return Some(fragment);
            }
            let (parcel, _) = self.parcels.pop_front()?;
            parcel.report(Outcome::Done);
        }
    }
}

/// Whether a request is sent with our ticket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::client) enum Proof {
    Signed,
    Unsigned,
}

/// What a server has made of a request.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::client) enum Answer {
    /// It holds the listing, if one was asked for.
    Accepted(Vec<u8>),
    Refused,
}

pub(super) struct Request {
    pub(super) proof: Proof,
    pub(super) answer: oneshot::Sender<Answer>,
}

impl Request {
    pub(super) fn settle(self, answer: Answer) {
        // Nobody awaits the answer to a word of advice.
        let _ = self.answer.send(answer);
    }
}

pub(super) enum Purpose {
    Request(Request),
    Change(SocketAddr),
    Listing(SocketAddr),
    Deliver(SendQueue),
}

impl Purpose {
    /// Returns nothing for a datagram that goes to whichever server is in use.
    pub(super) fn server(&self) -> Option<SocketAddr> {
        match self {
            Self::Change(server) | Self::Listing(server) => Some(*server),
            Self::Deliver(_) | Self::Request(_) => None,
        }
    }
}

/// A datagram that is sent again at `deadline`, unless its answer comes first.
pub(super) struct Unanswered {
    pub(super) notice: Notice,
    pub(super) purpose: Purpose,
    pub(super) tries: u32,
    /// The last try was given this long.
    pub(super) timeout: Duration,
    pub(super) deadline: Instant,
}

impl Unanswered {
    pub(super) fn new(notice: Notice, purpose: Purpose, now: Instant) -> Self {
        Self {
            notice,
            purpose,
            tries: 0,
            timeout: Duration::ZERO,
            deadline: now,
        }
    }
}
