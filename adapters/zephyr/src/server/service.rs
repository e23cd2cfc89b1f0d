//! The state that the server's handlers share.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Weak;
use std::time::Instant;

use futures::future::try_join_all;
use hashlink::LruCache;
use metrics::{Gauge, describe_gauge, gauge};
use windrose_core::adapter::Port;
use windrose_core::control::{ControlError, Session};
use windrose_core::model::{Audience, EventId};
use windrose_core::policy::{Action, Caller, Claim, Proof};
use windrose_core::runtime::StartError;

use super::authenticator::Authenticator;
use super::clients::{CLIENTS, Client, Clients};
use super::locations::{LOCATIONS, Location, Locations};
use super::outlet;
use super::request::{Authenticity, Reply, Request, Work, claim};
use super::retransmitter::Retransmitter;
use super::settings::Realm;
use super::shown::Shown;
use crate::kerberos::Usage;
use crate::naming::staff_channel;
use crate::translate;
use crate::wire::{Checksum, MAX_DATAGRAM, Notice, PreparedDatagram};

const MAX_CACHED_NOTICES: usize = 256;
const PORTS_GAUGE: &str = "windrose_zephyr_ports";
const LOCATIONS_GAUGE: &str = "windrose_zephyr_locations";

pub(super) struct Service {
    pub(super) port: Port,
    pub(super) realm: Realm,
    /// There is no authenticator where claims are trusted.
    pub(super) authenticator: Option<Authenticator>,
    pub(super) clients: Clients,
    pub(super) locations: Locations,
    pub(super) shown: Shown,
    /// The host managers of these hosts have attached.
    pub(super) hosts: BTreeSet<IpAddr>,
    pub(super) retransmitter: Retransmitter,
    /// Broadcasts that are in flight are cached, so that each is encoded once for all of its ports.
    pub(super) notice_cache: LruCache<(EventId, EventId), Weak<[PreparedDatagram]>>,
    /// These datagrams are sent once, and never again.
    pub(super) outgoing: Vec<(SocketAddr, Vec<u8>)>,
    pub(super) started: Instant,
    pub(super) datagrams_read: u64,
    ports_gauge: Gauge,
    locations_gauge: Gauge,
}

impl Service {
    pub(super) async fn open(realm: Realm, port: Port) -> Result<Self, StartError> {
        let authenticator = match realm.keytab.clone() {
            Some(keytab) => Some(Authenticator::open(keytab, realm.name.clone()).await?),
            None => None,
        };
        describe_gauge!(
            PORTS_GAUGE,
            "Ports that are subscribed at our Zephyr server."
        );
        describe_gauge!(LOCATIONS_GAUGE, "Logins that our Zephyr server knows of.");
        let ports_gauge = gauge!(PORTS_GAUGE, "adapter" => port.adapter_name().to_string());
        let locations_gauge = gauge!(LOCATIONS_GAUGE, "adapter" => port.adapter_name().to_string());
        let mut service = Self {
            shown: Shown::new(&port),
            port,
            realm,
            authenticator,
            clients: Clients::default(),
            locations: Locations::default(),
            hosts: BTreeSet::new(),
            retransmitter: Retransmitter::default(),
            notice_cache: LruCache::new(MAX_CACHED_NOTICES),
            outgoing: Vec::new(),
            started: Instant::now(),
            datagrams_read: 0,
            ports_gauge,
            locations_gauge,
        };
        service.restore().await.map_err(StartError::new)?;
        service.warn_of_omissions();
        Ok(service)
    }

    async fn restore(&mut self) -> Result<(), ControlError> {
        for client in self.port.records().list(&CLIENTS.all()).await? {
            let at = client.at;
            // A stale port was subscribed before the realm took up Kerberos, or gave it up.
            let is_stale = client.key.is_some() != self.authenticator.is_some();
            self.add_client(client, 4 * MAX_DATAGRAM);
            if is_stale {
                self.forget(vec![at], Vec::new(), Reply::default()).await?;
            }
        }
        for location in self.port.records().list(&LOCATIONS.all()).await? {
            self.locations.set(location);
        }
        Ok(())
    }

    fn warn_of_omissions(&self) {
        let control = self.port.control();
        let adapter = self.port.adapter_name();
        let anybody = claim(&format!("-@{}", self.realm.name), Proof::Checked);
        if control.identify(anybody).principal().is_none() {
            tracing::warn!(
                %adapter,
                "nobody in the realm is `authenticated`; set `identity.realm` to the same name"
            );
        }
        let defaults = control.default_requests();
        let has_personal = defaults
            .iter()
            .any(|request| request.audience == Audience::Personal);
        if !has_personal {
            tracing::warn!(
                %adapter,
                "no default subscription is personal, so zwgc gets no personals; add one to `message`"
            );
        }
    }

    pub(super) fn add_client(&mut self, client: Client, credit: usize) {
        let key = match (&client.key, &self.authenticator) {
            (Some(key), Some(authenticator)) => authenticator.context.prepare(key).ok(),
            _ => None,
        };
        self.retransmitter.open(client.at, credit, key.is_some());
        self.clients.add(client, key);
    }

    /// A check that fails is no error: the notice goes on as unauthentic.
    pub(super) async fn authenticity_of(
        &mut self,
        notice: &Notice,
        checksum: Option<Checksum>,
        from: IpAddr,
    ) -> Authenticity {
        let is_name = str::from_utf8(&notice.sender).is_ok_and(translate::is_recipient);
        match (&mut self.authenticator, checksum) {
            _ if !notice.claims_authentic || !is_name => Authenticity::Unauthentic,
            (None, _) => Authenticity::Trusted,
            (Some(authenticator), Some(checksum)) => authenticator
                .check(notice, &checksum, from)
                .await
                .map_or(Authenticity::Unauthentic, Authenticity::Signed),
            (Some(_), None) => Authenticity::Unauthentic,
        }
    }

    /// Drops ports with their subscriptions, and the records of locations that were removed.
    pub(super) fn forget(
        &mut self,
        ports: Vec<SocketAddr>,
        locations: Vec<Location>,
        reply: Reply,
    ) -> Work {
        for at in &ports {
            self.retransmitter.close(*at);
        }
        for location in &locations {
            self.shown.report(&self.locations, &location.user);
        }
        let gone: Vec<Client> = ports
            .into_iter()
            .filter_map(|at| self.clients.remove(at))
            .collect();
        let port = self.port.clone();
        Box::pin(async move {
            for client in &gone {
                port.close_outlet(&outlet::of(&client.owner, client.at))
                    .await?;
            }
            let records = port.records();
            let mut deletions = Vec::new();
            for client in &gone {
                deletions.push(records.delete(&CLIENTS.key(&client.at)));
            }
            for location in &locations {
                deletions.push(records.delete(&LOCATIONS.key(location)));
            }
            try_join_all(deletions).await?;
            Ok(reply)
        })
    }

    pub(super) fn caller(&self, claim: Claim, from: SocketAddr) -> Caller {
        self.port.control().identify(claim).calling_from(from.ip())
    }

    /// Finds out whom a name in the realm stands for.
    pub(super) fn identify(&self, user: &str) -> Caller {
        self.port.control().identify(claim(user, Proof::Trusted))
    }

    pub(super) fn session(&self, request: &Request) -> Session {
        self.port
            .control()
            .session(self.caller(request.claim(), request.from))
    }

    pub(super) fn is_from_staff(&self, request: &Request) -> bool {
        self.session(request).may(Action::Own, &staff_channel())
    }

    /// Gives the work of forgetting any ports that have turned out dead.
    pub(super) fn handle_tick(&mut self, now: Instant) -> Option<Work> {
        self.ports_gauge.set(self.clients.count() as f64);
        self.locations_gauge.set(self.locations.count() as f64);
        let dead = self.retransmitter.handle_tick(now);
        if dead.is_empty() {
            return None;
        }
        let logins = dead
            .iter()
            .flat_map(|at| self.locations.remove_ports(at.ip(), at.port()..=at.port()))
            .collect();
        Some(self.forget(dead, logins, Reply::default()))
    }

    pub(super) fn poll_transmit(&mut self, now: Instant) -> Vec<(SocketAddr, Vec<u8>)> {
        self.retransmitter.poll_transmit(now, |to, datagram| {
            let mut checksum = None;
            if datagram.is_authentic
                && let Some(Authenticator { context, .. }) = &self.authenticator
                && let Some(key) = self.clients.key_of(to)
            {
                checksum = context
                    .checksum(key, Usage::ToClient, &datagram.covered)
                    .ok();
            }
            self.outgoing
                .push((to, datagram.with_checksum(checksum.as_deref())));
        });
        std::mem::take(&mut self.outgoing)
    }
}
