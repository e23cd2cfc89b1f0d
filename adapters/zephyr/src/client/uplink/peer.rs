//! What we know of one of the realm's servers.

use std::net::SocketAddr;
use std::time::Instant;

use crate::client::servers::Server;
use crate::client::subscriptions::Subscriptions;

pub(super) struct Peer {
    pub(super) server: Server,
    pub(super) subscriptions: Subscriptions,
    pub(super) reachability: Reachability,
    /// When we last asked again for the personals that its listing lacks.
    pub(super) personals_asked: Option<Instant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reachability {
    Untried,
    Answering,
    /// `runs` is what another server says of it.
    Silent {
        runs: bool,
    },
    /// It does not accept our ticket.
    Refusing,
}

impl Peer {
    pub(super) fn new(server: Server, mut subscriptions: Subscriptions, now: Instant) -> Self {
        subscriptions.start_over(now);
        Self {
            server,
            subscriptions,
            reachability: Reachability::Untried,
            personals_asked: None,
        }
    }

    pub(super) fn give_up(&mut self, reachability: Reachability, until: Instant) {
        // What was said of it stands until it is said anew.
        let is_silent = |state| matches!(state, Reachability::Silent { .. });
        if !(is_silent(self.reachability) && is_silent(reachability)) {
            self.reachability = reachability;
        }
        self.subscriptions.start_over(until);
    }
}

/// These servers are not in use, and do not take our subscriptions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::client) struct StandbyServers {
    /// They may be down.
    pub(super) silent: Vec<SocketAddr>,
    /// They run, so people's notices may pass through them.
    pub(super) unreached: Vec<SocketAddr>,
}

impl StandbyServers {
    pub(in crate::client) fn problem(&self) -> Option<String> {
        let advice = "check that UDP passes both ways, and its keytab and clock";
        let server = self.unreached.first()?;
        Some(format!(
            "the server {server} runs but does not take our subscriptions, so notices may be missed; {advice}"
        ))
    }

    pub(in crate::client) fn warnings(&self) -> Vec<String> {
        self.silent
            .iter()
            .map(|server| format!("the server {server} does not answer"))
            .collect()
    }
}
