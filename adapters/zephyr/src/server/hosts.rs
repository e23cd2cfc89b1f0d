//! Host managers coming and going, and zstat.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use windrose_core::control::ControlError;
use windrose_core::log::stored::{Format, Table};

use super::request::{Reply, Request, Work, immediate};
use super::service::Service;
use crate::wire::{AckKind, Kind, Notice, Uid};

pub(super) const HOST_MANAGER_PORT: u16 = 2104;
/// The host managers that we served when we last stopped.
const HOSTS: Table<(), BTreeSet<IpAddr>> = Table::single("hosts", Format::V1);
/// Further ones are served, but are not told when we stop.
const MAX_HOSTS: usize = 20_000;

pub(super) fn handle_host(service: &mut Service, request: &Request) -> Work {
    let host = request.from.ip();
    let opcode = &*request.notice.opcode;
    if request.notice.kind != Kind::HostControl {
        return immediate(AckKind::Refused);
    }
    let is_coming = matches!(opcode, b"BOOT" | b"ATTACH");
    if !is_coming {
        service.hosts.remove(&host);
    } else if service.hosts.len() < MAX_HOSTS {
        service.hosts.insert(host);
    }
    let reply = Reply {
        ack_kind: is_coming.then_some(AckKind::Sent),
        listing: None,
    };
    if !matches!(opcode, b"BOOT" | b"FLUSH") {
        return immediate(reply);
    }
    let logins = service.locations.remove_ports(host, 0..=u16::MAX);
    service.forget(service.clients.on_host(host).collect(), logins, reply)
}

pub(super) fn handle_admin(service: &mut Service, request: &Request) -> Work {
    if request.notice.opcode == b"STATUS" {
        let version = env!("CARGO_PKG_VERSION");
        let seconds = service.started.elapsed().as_secs();
        let read = service.datagrams_read;
        let address = service.realm.address();
        let body = format!(
            "Windrose {version}\0{read} pkts\0{seconds} seconds operational\0{address}/SERV_UP\0"
        );
        let status = Notice {
            body: body.into(),
            ..own_notice(service, Kind::Unsafe, "ZEPHYR_ADMIN", "", "STATUS")
        };
        service.outgoing.push((request.from, status.encode()));
    }
    immediate(Reply::default())
}

/// A host manager that hears from us sends what it has held, where it might have waited 40 seconds
/// more.
pub(super) async fn recall_hosts(service: &mut Service) -> Result<(), ControlError> {
    let recalled = service.port.records().get(&HOSTS.only()).await?;
    service.hosts = service
        .clients
        .hosts()
        .chain(recalled.into_iter().flatten())
        .take(MAX_HOSTS)
        .collect();
    notify_hosts(service, "PING");
    Ok(())
}

pub(super) async fn announce_shutdown(service: &mut Service) {
    notify_hosts(service, "SHUTDOWN");
    // A failure is ignored: without the record, the hosts only take longer to find us again.
    let _ = service
        .port
        .records()
        .put(&HOSTS.only(), &service.hosts)
        .await;
}

fn notify_hosts(service: &mut Service, opcode: &str) {
    let recipient = format!("hm@{}", service.realm.name).into();
    let notice = Notice {
        recipient,
        port: HOST_MANAGER_PORT,
        ..own_notice(service, Kind::HostControl, "HM_CTL", "SERVER", opcode)
    };
    for host in &service.hosts {
        let to = SocketAddr::new(*host, HOST_MANAGER_PORT);
        service.outgoing.push((to, notice.encode()));
    }
}

fn own_notice(service: &Service, kind: Kind, class: &str, instance: &str, opcode: &str) -> Notice {
    let uid = Uid::new(service.realm.address(), Timestamp::now());
    let address = Some(service.realm.address().into());
    let [class, instance, opcode, sender] = [class, instance, opcode, "SERVER"].map(Vec::from);
    Notice {
        kind,
        uid,
        multiuid: uid,
        address,
        class,
        instance,
        opcode,
        sender,
        ..Notice::default()
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(HOSTS.only().as_str(), "hosts");
        assert_golden("hosts", &HOSTS);
    }
}
