//! Trying the KDC, the servers and each linked class from a port of its own.

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::net::UdpSocket;
use tokio::time::timeout;
use windrose_core::model::Finding;
use windrose_core::runtime::sleep_until;

use super::classes::{ClassKey, Classes};
use super::servers::LookupError;
use super::settings::Realm;
use super::subscriptions::Subscriptions;
use super::uplink::{
    ADMIN_CLASS, Action, CONTROL_CLASS, Identity, StandbyServers, Uplink, UplinkError,
};
use super::{servers, tickets};
use crate::wire::{
    Kind, MAX_DATAGRAM, Notice, PendingAck, Progress, Reassembly, ReceivedNotice, Signer, Unsigned,
};

/// zephyrd takes a notice for forged beyond five minutes.
const MAX_SKEW_SECONDS: i64 = 60;
/// The removal of a subscription follows the next listing, two seconds later.
const UNSUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(8);

/// One server is given this long to say whether a silent one runs.
const STATUS_TIMEOUT: Duration = Duration::from_millis(300);

pub(super) async fn examine(realm: &Realm, classes: &Classes) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Err(failure) = try_all(realm, classes, &mut findings).await {
        findings.push(failure);
    }
    findings
}

async fn try_all(
    realm: &Realm,
    classes: &Classes,
    findings: &mut Vec<Finding>,
) -> Result<(), Finding> {
    let mut signer: Box<dyn Signer> = Box::new(Unsigned);
    if let Some(login) = &realm.login {
        let ticket = tickets::fetch(login)
            .await
            .map_err(|why| Finding::failure("Kerberos", why))?;
        findings.push(Finding::ok(
            "Kerberos",
            format!(
                "{} has a ticket until {}",
                login.principal,
                ticket.expires()
            ),
        ));
        let skew = Timestamp::now().duration_since(ticket.issued());
        findings.push(check_skew(skew.as_secs()));
        signer = Box::new(ticket);
    }
    let failure = |why: ProbeError| Finding::failure("servers", why);
    let mut probe = Probe::begin(realm, classes, signer)
        .await
        .map_err(failure)?;
    let refused = probe.settle().await.map_err(failure)?;
    findings.push(Finding::ok(
        "servers",
        format!("one answers, and accepts {}", realm.principal),
    ));
    findings.extend(probe.try_standby().await);
    for linked in classes.all() {
        if !linked.leg.direction().takes_in() {
            continue;
        }
        let outcome = match linked.refusal(&refused, &realm.principal) {
            Some(why) => Err(why),
            None => Ok("it can be subscribed to"),
        };
        findings.push(Finding::of(format_args!("link {}", linked.leg), outcome));
    }
    probe.uplink.handle_classes(Instant::now(), [].into_iter());
    let unsubscribe = async { while probe.listed != Some(0) && probe.step().await.is_ok() {} };
    let _ = timeout(UNSUBSCRIBE_TIMEOUT, unsubscribe).await;
    Ok(())
}

fn check_skew(seconds: i64) -> Finding {
    let found = format!("it differs from the KDC's by {} s", seconds.abs());
    let outcome = if seconds.abs() <= MAX_SKEW_SECONDS {
        Ok(found)
    } else {
        Err(found + "; run NTP on both machines")
    };
    Finding::of("clock", outcome)
}

#[derive(Debug, thiserror::Error)]
enum ProbeError {
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Uplink(#[from] UplinkError),
}

struct Probe {
    socket: UdpSocket,
    uplink: Uplink,
    reassembly: Reassembly,
    /// This is the length of the last listing, which is zero once our subscriptions are gone.
    listed: Option<usize>,
    standby: StandbyServers,
}

impl Probe {
    async fn begin(
        realm: &Realm,
        classes: &Classes,
        signer: Box<dyn Signer>,
    ) -> Result<Self, ProbeError> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
        let port = socket.local_addr()?.port();
        let now = Instant::now();
        let identity = Identity {
            principal: realm.principal.clone(),
            port,
        };
        let mut uplink = Uplink::new(
            identity,
            Subscriptions::new(classes.wanted(), now),
            now,
            Timestamp::now(),
        );
        uplink.handle_servers(now, Ok(servers::find_any(&realm.servers).await?));
        uplink.handle_signer(now, Ok(signer));
        Ok(Self {
            socket,
            uplink,
            reassembly: Reassembly::new(),
            listed: None,
            standby: StandbyServers::default(),
        })
    }

    /// Gives the classes that the server refuses.
    async fn settle(&mut self) -> Result<BTreeSet<ClassKey>, ProbeError> {
        loop {
            if let Some(refused) = self.step().await? {
                return Ok(refused);
            }
        }
    }

    async fn try_standby(&mut self) -> Vec<Finding> {
        while !self.uplink.has_tried_all() && self.step().await.is_ok() {}
        let _ = timeout(STATUS_TIMEOUT, async { while self.step().await.is_ok() {} }).await;
        let mut findings = Vec::new();
        for warning in self.standby.warnings() {
            findings.push(Finding::warning("servers", warning));
        }
        if let Some(problem) = self.standby.problem() {
            findings.push(Finding::failure("servers", problem));
        }
        findings
    }

    async fn step(&mut self) -> Result<Option<BTreeSet<ClassKey>>, ProbeError> {
        match self.uplink.poll_action(Instant::now()) {
            Some(Action::Send(datagram, to)) => {
                let _ = self.socket.send_to(&datagram, to).await;
            }
            Some(Action::Up { refused }) => return Ok(Some(refused)),
            Some(Action::Down(why)) => return Err(why.into()),
            Some(Action::Standby(standby)) => self.standby = standby,
            Some(Action::Forgotten(_) | Action::RenewTicket) => {}
            None => self.listen().await,
        }
        Ok(None)
    }

    async fn listen(&mut self) {
        let mut buffer = [0; MAX_DATAGRAM];
        let (length, from) = tokio::select! {
            Ok(received) = self.socket.recv_from(&mut buffer) => received,
            () = sleep_until(self.uplink.deadline()) => return,
        };
        if !self.uplink.is_server(from) {
            return;
        }
        let Ok((notice, _)) = Notice::parse(&buffer[..length]) else {
            return;
        };
        if matches!(notice.kind, Kind::ServerAck | Kind::ServerNak) {
            return self.uplink.handle_ack(Instant::now(), &notice);
        }
        let ack = PendingAck::for_datagram(&notice, from).by_client();
        let _ = self.socket.send_to(&ack, from).await;
        if notice.class == ADMIN_CLASS {
            return self.uplink.handle_status(&notice);
        }
        let fragment = ReceivedNotice {
            notice,
            verified: false,
            acks: Vec::new(),
        };
        if fragment.notice.class == CONTROL_CLASS
            && let Progress::Whole(ReceivedNotice { notice, .. }) =
                self.reassembly.handle_fragment(Instant::now(), fragment)
        {
            self.listed = Some(notice.body.len());
            self.uplink.handle_listing(Instant::now(), &notice);
        }
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::model::Severity;

    use super::*;

    #[test]
    fn a_clock_may_be_a_minute_off_either_way() {
        let grades = [-61, -60, 0, 60, 61].map(|seconds| check_skew(seconds).grade);
        assert_eq!(
            grades,
            [
                Severity::Failure,
                Severity::Ok,
                Severity::Ok,
                Severity::Ok,
                Severity::Failure
            ]
        );
    }
}
