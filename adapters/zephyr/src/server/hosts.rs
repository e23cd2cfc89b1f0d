//! Host managers coming and going, and zstat.

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use windrose_core::control::ControlError;

use super::service::{Call, Reply, Service, Work, at_once};
use crate::wire::{AckKind, Kind, Notice, Uid};

pub(super) const HOST_MANAGER_PORT: u16 = 2104;
const RECORD: &str = "hosts";
/// Further ones are served, but are not told when we stop.
const MAX_HOSTS: usize = 20_000;

impl Service {
    pub(super) fn handle_host(&mut self, call: &Call) -> Work {
        let (host, opcode) = (call.from.ip(), &*call.notice.opcode);
        if call.notice.kind != Kind::HostControl {
            return at_once(AckKind::Refused);
        }
        let is_coming = matches!(opcode, b"BOOT" | b"ATTACH");
        if !is_coming {
            self.hosts.remove(&host);
        } else if self.hosts.len() < MAX_HOSTS {
            self.hosts.insert(host);
        }
        let reply = Reply { word: is_coming.then_some(AckKind::Sent), listing: None };
        if !matches!(opcode, b"BOOT" | b"FLUSH") {
            return at_once(reply);
        }
        let logins = self.locations.remove_ports(host, 0..=u16::MAX);
        self.forget(self.clients.on_host(host).collect(), logins, reply)
    }

    pub(super) fn handle_admin(&mut self, call: &Call) -> Work {
        if call.notice.opcode == b"STATUS" {
            let (version, seconds) = (env!("CARGO_PKG_VERSION"), self.started.elapsed().as_secs());
            let (read, address) = (self.datagrams_read, self.realm.address());
            let body = format!("Windrose {version}\0{read} pkts\0{seconds} seconds operational\0{address}/SERV_UP\0");
            let status = Notice { body: body.into(), ..self.own_notice(Kind::Unsafe, "ZEPHYR_ADMIN", "", "STATUS") };
            self.outgoing.push((call.from, status.encode()));
        }
        at_once(Reply::default())
    }

    /// A host manager that hears from us sends what it has held, where it might have waited 40 seconds more.
    pub(super) async fn recall_hosts(&mut self) -> Result<(), ControlError> {
        let recalled: Option<Vec<IpAddr>> = self.port.recall(RECORD).await?;
        self.hosts = self.clients.hosts().chain(recalled.into_iter().flatten()).take(MAX_HOSTS).collect();
        self.tell_hosts("PING");
        Ok(())
    }

    pub(super) async fn take_leave_of_hosts(&mut self) {
        self.tell_hosts("SHUTDOWN");
        // Without it they only take longer to find us again.
        drop(self.port.remember(RECORD, &self.hosts).await);
    }

    fn tell_hosts(&mut self, opcode: &str) {
        let recipient = format!("hm@{}", self.realm.name).into();
        let notice = Notice {
            recipient,
            port: HOST_MANAGER_PORT,
            ..self.own_notice(Kind::HostControl, "HM_CTL", "SERVER", opcode)
        };
        self.outgoing
            .extend(self.hosts.iter().map(|host| (SocketAddr::new(*host, HOST_MANAGER_PORT), notice.encode())));
    }

    fn own_notice(&self, kind: Kind, class: &str, instance: &str, opcode: &str) -> Notice {
        let (uid, address) = (Uid::new(self.realm.address(), Timestamp::now()), Some(self.realm.address().into()));
        let [class, instance, opcode, sender] = [class, instance, opcode, "SERVER"].map(Vec::from);
        Notice { kind, uid, multiuid: uid, address, class, instance, opcode, sender, ..Notice::default() }
    }
}
