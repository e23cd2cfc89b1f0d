//! Routes each whole notice to the handler of its class.

use std::time::Instant;

use super::request::{Request, Work, immediate};
use super::service::Service;
use super::{control, hosts, logins, posting};
use crate::naming::ServerClass;
use crate::wire::{AckKind, Kind};

/// The work for one of the server's own classes must start only after all such work before it has
/// ended.
pub(super) fn handle(
    service: &mut Service,
    now: Instant,
    class: Option<ServerClass>,
    request: Request,
) -> Work {
    let is_for_hosts = request.notice.instance.eq_ignore_ascii_case(b"HM");
    match class {
        Some(ServerClass::HostControl) => hosts::handle_host(service, &request),
        Some(ServerClass::Control) if is_for_hosts => hosts::handle_host(service, &request),
        _ if request.notice.kind == Kind::HostControl => immediate(AckKind::Refused),
        Some(ServerClass::Control) => control::handle_control(service, request),
        Some(ServerClass::Admin) => hosts::handle_admin(service, &request),
        Some(ServerClass::Login) => logins::handle_login(service, now, request),
        Some(ServerClass::Locate) => logins::handle_locate(service, request),
        Some(ServerClass::HostStatistics) => immediate(AckKind::Lost),
        None => posting::handle_post(service, now, request),
    }
}
