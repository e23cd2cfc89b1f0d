//! Routes each whole notice to the handler of its class.

use std::time::Instant;

use super::request::{Call, Work, at_once};
use super::service::Service;
use super::{control, hosts, logins, posting};
use crate::naming::ServerClass;
use crate::wire::{AckKind, Kind};

/// The work for one of the server's own classes must start only after all such work before it has ended.
pub(super) fn handle(service: &mut Service, now: Instant, class: Option<ServerClass>, call: Call) -> Work {
    let is_for_hosts = call.notice.instance.eq_ignore_ascii_case(b"HM");
    match class {
        Some(ServerClass::HostControl) => hosts::handle_host(service, &call),
        Some(ServerClass::Control) if is_for_hosts => hosts::handle_host(service, &call),
        _ if call.notice.kind == Kind::HostControl => at_once(AckKind::Refused),
        Some(ServerClass::Control) => control::handle_control(service, call),
        Some(ServerClass::Admin) => hosts::handle_admin(service, &call),
        Some(ServerClass::Login) => logins::handle_login(service, now, call),
        Some(ServerClass::Locate) => logins::handle_locate(service, call),
        Some(ServerClass::HostStatistics) => at_once(AckKind::Lost),
        None => posting::handle_post(service, now, call),
    }
}
