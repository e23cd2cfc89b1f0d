//! The socket and the clock, joined to the parts that need neither.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use metrics::{Gauge, describe_gauge, gauge};
use socket2::SockRef;
use tokio::net::UdpSocket;
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_blocking;
use windrose_core::adapter::{ClassNames, Demand, Port, Successors};
use windrose_core::delivery::{Outbox, Parcel, Window};
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::{Leg, Target};
use windrose_core::monitoring::LegHealth;
use windrose_core::runtime::{StartError, sleep_until};

use super::asker::{Asker, Question};
use super::classes::{ClassKey, Classes};
use super::inbox::{Inbox, Settled};
use super::personals::Personals;
use super::presence::Locator;
use super::settings::Realm;
use super::spool::Spool;
use super::subscriptions::Subscriptions;
use super::tickets::{self, Renewal, TicketError};
use super::uplink::{
    ADMIN_CLASS, Action, CONTROL_CLASS, Identity, LOCATE_CLASS, OnRefusal, StandbyServers, Uplink,
};
use super::{Client, servers};
use crate::kerberos::{Context, Key, Login, Usage, require_readable};
use crate::translate;
use crate::wire::{
    Checksum, Kind, MAX_DATAGRAM, Notice, PendingAck, Progress, Reassembly, ReceivedNotice,
    Unsigned,
};

const MISSING: &str = "windrose_zephyr_missing_subscriptions";
const TICKET_EXPIRY: &str = "windrose_zephyr_ticket_expiry_timestamp_seconds";
/// The record under this key names the gateway that last subscribed, so that a takeover is noticed.
const HOLDER: Table<(), String> = Table::single("holder", Format::V1);
/// The UDP port of each principal. A port belongs to the principal that first subscribed it.
const PORTS: Table<str, u16> = Table::new("port/", Format::V1, str::to_owned);
/// zephyrd sends as fast as it is sent to. The kernel caps this at `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 8 << 20;

/// The keyring checks what the server signed.
struct Keyring {
    context: Context,
    keys: Vec<Key>,
    expiry: Gauge,
}

pub(super) struct Driver {
    realm: Realm,
    classes: Classes,
    demand: Demand,
    /// The classes that `demand` last asked for.
    demanded: ClassNames,
    port: Port,
    socket: UdpSocket,
    keyring: Option<Keyring>,
    ticket_refused: Arc<Notify>,
    uplink: Uplink,
    reassembly: Reassembly,
    spool: Spool,
    inbox: Inbox,
    missing: Gauge,
    /// The server refuses these classes. The set is absent while we are not connected.
    refused: Option<BTreeSet<ClassKey>>,
    standby: StandbyServers,
}

impl Driver {
    pub(super) async fn open(
        realm: Realm,
        classes: Classes,
        port: Port,
        asker: Asker,
    ) -> Result<Self, StartError> {
        let personals = Personals::new(port.clone(), realm.principal.clone(), realm.charset, asker);
        let keyring = match &realm.login {
            Some(login) => Some(Keyring::open(login, &port).await?),
            None => None,
        };
        let (socket, identity) = bind(&port, &realm.principal).await?;
        let spool = Spool::recall(port.clone()).await?;
        let mut reassembly = Reassembly::of_deliveries();
        let now = Instant::now();
        for key in spool.keys() {
            reassembly.resume(now, key, spool.fragments_of(key));
        }
        describe_gauge!(
            MISSING,
            "Linked classes to which the server is not known to hold our subscription."
        );
        let missing = gauge!(MISSING, "adapter" => port.adapter_name().to_string());
        missing.set(classes.wanted().count() as f64);
        let mut demand = port.demand();
        let demanded = demand.wanted();
        Ok(Self {
            uplink: Uplink::new(
                identity,
                Subscriptions::new(classes.wanted_with(&demanded), now),
                now,
                Timestamp::now(),
            )
            .taking_personals(),
            reassembly,
            spool,
            inbox: Inbox::new(port.clone(), realm.charset, personals),
            ticket_refused: Arc::default(),
            realm,
            classes,
            demand,
            demanded,
            port,
            socket,
            keyring,
            missing,
            refused: None,
            standby: StandbyServers::default(),
        })
    }

    /// Cancels nothing when it stops: zephyrd's resends then fill the gap of a restart.
    pub(super) async fn run(
        mut self,
        mut outbox: Outbox,
        successors: Successors<Client>,
        locator: Locator,
        mut questions: mpsc::Receiver<Question>,
    ) {
        let mut locating = pin!(locator.run());
        let mut servers = pin!(servers::watch(self.realm.servers.clone()));
        let mut tickets = match self.realm.login.clone() {
            Some(login) => {
                tickets::watch(login, self.port.clone(), Arc::clone(&self.ticket_refused)).boxed()
            }
            None => {
                self.uplink
                    .handle_signer(Instant::now(), Ok(Box::new(Unsigned)));
                stream::pending().boxed()
            }
        };
        let mut buffer = [0; MAX_DATAGRAM];
        loop {
            let deadlines = [self.uplink.deadline(), self.reassembly.deadline()];
            let deadline = deadlines.into_iter().flatten().min();
            let has_room = self.inbox.has_room() && self.spool.has_room();
            tokio::select! {
                // It ends once the adapter is to stop, and needs the socket until then.
                () = &mut locating => break,
                Some((notice, proof, answer)) = questions.recv() => {
                    self.uplink.handle_request(notice, proof, answer);
                }
                Ok((length, from)) = self.socket.recv_from(&mut buffer), if has_room => {
                    self.receive(&buffer[..length], from);
                }
                Some(settled) = self.inbox.next_settled() => self.settle(settled),
                Some(written) = self.spool.next_written() => {
                    self.acknowledge(written.unwrap_or_default());
                }
                Some(window) = outbox.recv() => self.send_window(window),
                Some(found) = servers.next() => self.uplink.handle_servers(Instant::now(), found),
                Some(renewal) = tickets.next() => self.use_ticket(renewal),
                successor = successors.next() => self.relink(successor.classes),
                () = self.demand.changed() => self.follow_demand(),
                () = sleep_until(deadline) => {}
            }
            self.act(Instant::now());
        }
        while let Some(settled) = self.inbox.next_settled().await {
            self.settle(settled);
        }
        while let Some(Ok(acks)) = self.spool.next_written().await {
            self.acknowledge(acks);
        }
    }

    fn receive(&mut self, datagram: &[u8], from: SocketAddr) {
        let is_from_server = self.uplink.is_server(from);
        let (notice, checksum) = match Notice::parse(datagram) {
            Ok(parsed) => parsed,
            Err(error) => {
                tracing::debug!(%from, %error, "datagram dropped");
                return self.port.count_invalid();
            }
        };
        match notice.kind {
            Kind::ServerAck | Kind::ServerNak if is_from_server => {
                self.uplink.handle_ack(Instant::now(), &notice)
            }
            Kind::Unsafe if is_from_server && notice.class == ADMIN_CLASS => {
                self.uplink.handle_status(&notice);
                self.acknowledge(vec![PendingAck::for_datagram(&notice, from)]);
            }
            Kind::Unsafe | Kind::Unacked | Kind::Acked => {
                let checked = match (&self.keyring, &checksum) {
                    (Some(keyring), Some(checksum)) => keyring.signed(checksum),
                    _ => false,
                };
                let verified = notice.claims_authentic && checked;
                // Anybody else who can reach our port would get round the realm's ACLs.
                if is_from_server || verified {
                    self.assemble(ReceivedNotice {
                        acks: vec![PendingAck::for_datagram(&notice, from)],
                        notice,
                        verified,
                    });
                } else {
                    tracing::debug!(%from, "notice dropped, since no listed server sent it");
                    self.port.count_invalid();
                }
            }
            _ => {}
        }
    }

    fn assemble(&mut self, fragment: ReceivedNotice) {
        let now = Instant::now();
        let key = Reassembly::key(&fragment.notice);
        if self.spool.holds(key, fragment.notice.uid) {
            return self.spool.store(now, key, fragment);
        }
        self.reassembly
            .resume(now, key, self.spool.fragments_of(key));
        let is_repeat = self.reassembly.holds(key, fragment.notice.uid);
        let is_listing = [CONTROL_CLASS, LOCATE_CLASS].contains(&&*fragment.notice.class);
        match self.reassembly.handle_fragment(now, fragment) {
            Progress::Whole(listing) if is_listing => {
                self.uplink.handle_listing(now, &listing.notice);
                self.settle(Settled {
                    key,
                    acks: listing.acks,
                });
            }
            Progress::Whole(arrival) => self.inbox.take(arrival, &self.classes),
            Progress::Waiting => {
                for fragment in self.reassembly.release(now, key, is_repeat) {
                    if is_listing {
                        // A listing need not be stored, since another can be asked for.
                        self.acknowledge(fragment.acks);
                    } else {
                        self.spool.store(now, key, fragment);
                    }
                }
            }
            Progress::Repeat(fragment) => self.acknowledge(fragment.acks),
            Progress::Impossible(fragment) => {
                self.port.count_invalid();
                self.acknowledge(fragment.acks);
            }
        }
    }

    fn settle(&mut self, settled: Settled) {
        self.reassembly.settle(settled.key);
        let acks = self.spool.settle(settled.key, settled.acks);
        self.acknowledge(acks);
    }

    fn send_window(&mut self, Window { to, parcels }: Window) {
        let with_notice = |mut parcel: Parcel| {
            let notice = match &to {
                Target::Leg(leg) => {
                    let (mapping, path) = self.classes.place_of(leg, &parcel.path)?;
                    parcel.path = path;
                    translate::outbound(&parcel, &mapping)
                }
                Target::Endpoint(address) => translate::answerable(&parcel, address.name()),
            };
            Some((parcel, notice))
        };
        let now = Timestamp::now();
        let notices = parcels.into_iter().filter_map(with_notice).collect();
        let on_refusal = match &to {
            Target::Leg(leg) if self.classes.is_on_demand(leg) => OnRefusal::GiveUp,
            _ => OnRefusal::Hold,
        };
        self.uplink.handle_window(now, notices, on_refusal);
    }

    fn relink(&mut self, classes: Classes) {
        self.uplink
            .handle_classes(Instant::now(), classes.wanted_with(&self.demanded));
        self.classes = classes;
    }

    fn follow_demand(&mut self) {
        self.demanded = self.demand.wanted();
        let wanted = self.classes.wanted_with(&self.demanded);
        self.uplink.handle_demand(Instant::now(), wanted);
    }

    fn use_ticket(&mut self, renewal: Result<Renewal, TicketError>) {
        let signer = renewal.map(|Renewal { ticket, keys }| {
            if let Some(keyring) = &mut self.keyring {
                keyring.keys = keyring.context.prepare_all(&keys);
                keyring.expiry.set(ticket.expires().as_second() as f64);
            }
            Box::new(ticket) as _
        });
        self.uplink.handle_signer(Instant::now(), signer);
    }

    fn act(&mut self, now: Instant) {
        let adapter = self.port.adapter_name();
        while let Some(abandoned) = self.reassembly.poll_abandoned(now) {
            tracing::warn!(%adapter, "a notice never arrived whole, and is abandoned");
            self.port.count_abandoned();
            self.acknowledge(abandoned.acks);
        }
        self.spool.expire(now);
        while let Some(action) = self.uplink.poll_action(now) {
            match action {
                Action::Send(datagram, to) => self.send(to, &datagram),
                Action::Up { refused } => {
                    self.refused = Some(refused);
                    self.report_health();
                }
                Action::Standby(standby) => {
                    self.standby = standby;
                    self.report_health();
                }
                Action::Down(reason) => {
                    self.refused = None;
                    self.missing.set(self.classes.wanted().count() as f64);
                    self.port.disconnected(reason);
                }
                Action::Forgotten(count) => {
                    let why = format!(
                        "a server forgot {count} of our subscriptions, which are being repaired"
                    );
                    self.port.report_gap(None, &why);
                }
                Action::RenewTicket => self.ticket_refused.notify_one(),
            }
        }
    }

    fn report_health(&self) {
        let Some(refused) = &self.refused else { return };
        let is_refused = |class: &str| refused.contains(&ClassKey::of(class.as_bytes()));
        // Anybody can ask for a restricted class, which must not raise an alert.
        let missing = self.classes.wanted().filter(|class| is_refused(class));
        self.missing.set(missing.count() as f64);
        let mut kept_from_us = self.demanded.clone();
        kept_from_us.retain(|class| is_refused(class));
        if let Some(leg) = self.classes.on_demand() {
            self.report_on_demand(leg, kept_from_us.len());
        }
        self.demand.set_refused(kept_from_us);
        for linked in self.classes.all() {
            let mut problem = linked.refusal(refused, &self.realm.principal);
            if problem.is_none() && linked.leg.direction().takes_in() {
                problem = self.standby.problem();
            }
            let health = problem.map_or(LegHealth::Up, LegHealth::SendOnly);
            self.port.set_health(&linked.leg, &health);
            self.port.set_warnings(&linked.leg, self.standby.warnings());
        }
        self.port.connected();
    }

    /// The refused classes are only counted, since their names may be secrets and warnings are logged.
    fn report_on_demand(&self, leg: &Leg, refused: usize) {
        let problem = self
            .standby
            .problem()
            .filter(|_| leg.direction().takes_in());
        self.port
            .set_health(leg, &problem.map_or(LegHealth::Up, LegHealth::SendOnly));
        let mut warnings = self.standby.warnings();
        if refused > 0 {
            warnings.push(format!(
                "the realm keeps {refused} of the wanted classes from {}, and their subscribers are told",
                self.realm.principal
            ));
        }
        self.port.set_warnings(leg, warnings);
    }

    fn acknowledge(&self, acks: Vec<PendingAck>) {
        for ack in acks {
            self.send(ack.to, &ack.by_client());
        }
    }

    /// A datagram that cannot be sent is as one lost on the way, which both sides make up for.
    fn send(&self, to: SocketAddr, datagram: &[u8]) {
        if let Err(error) = SockRef::from(&self.socket).send_to(datagram, &to.into()) {
            tracing::debug!(%to, %error, "datagram not sent");
        }
    }
}

impl Keyring {
    async fn open(login: &Login, port: &Port) -> Result<Self, StartError> {
        require_readable(&login.keytab).await?;
        let context = spawn_blocking(Context::new)
            .await
            .map_err(StartError::new)?
            .map_err(StartError::new)?;
        describe_gauge!(
            TICKET_EXPIRY,
            "When the Kerberos ticket ends, or 0 before the first."
        );
        let expiry = gauge!(TICKET_EXPIRY, "adapter" => port.adapter_name().to_string());
        let keys = tickets::recall_keys(port).await?;
        let keys = context.prepare_all(&keys);
        Ok(Self {
            context,
            keys,
            expiry,
        })
    }

    fn signed(&self, checksum: &Checksum) -> bool {
        self.keys
            .iter()
            .any(|key| self.context.verifies(key, Usage::ToClient, checksum))
    }
}

/// Takes the port that we had before, to which zephyrd still sends.
async fn bind(port: &Port, principal: &str) -> Result<(UdpSocket, Identity), StartError> {
    let open = async |number: u16| -> io::Result<(UdpSocket, u16)> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, number)).await?;
        SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER)?;
        let number = socket.local_addr()?.port();
        Ok((socket, number))
    };
    let key = PORTS.key(principal);
    let earlier_number = port.records().get(&key).await?;
    let opened = match open(earlier_number.unwrap_or(0)).await {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            port.report_gap(
                None,
                "another program has the port to which zephyrd sent while we were stopped",
            );
            open(0).await
        }
        opened => opened,
    };
    let (socket, number) =
        opened.map_err(|error| StartError::new(format!("cannot open a UDP port: {error}")))?;
    port.records().put(&key, &number).await?;
    let member = port.member_name().to_owned();
    let holder = port.records().get(&HOLDER.only()).await?;
    if holder.is_some_and(|holder| holder != member) {
        port.report_gap(
            None,
            "zephyrd sent to another gateway until this one took over",
        );
    }
    port.records().put(&HOLDER.only(), &member).await?;
    Ok((
        socket,
        Identity {
            principal: principal.into(),
            port: number,
        },
    ))
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(PORTS.key("gateway@R").as_str(), "port/gateway@R");
        assert_eq!(HOLDER.only().as_str(), "holder");
        assert_golden("client-holder", &HOLDER);
        assert_golden("client-ports", &PORTS);
    }
}
