//! Notices to events, and events to notices.

mod incoming;
mod outgoing;
mod personals;
#[cfg(test)]
mod tests;

use windrose_core::policy::{EndpointError, ParsedEndpoint};

pub(crate) use self::incoming::{ORIGINAL, inbound, is_ping};
pub(crate) use self::outgoing::{AUTOMATIC, compose, original_notice, outbound, personal, uid_of};
pub(crate) use self::personals::{
    PERSONAL_CLASS, answerable, command_for, name_in_instance, refusal, with_way_to_answer,
    without_realm,
};
use crate::settings::is_plain;

/// An empty name would mean everyone in the realm.
pub(crate) fn is_recipient(written: &str) -> bool {
    written
        .split_once('@')
        .is_some_and(|(name, realm)| is_plain(name) && is_plain(realm))
}

pub(crate) fn parse_endpoint(written: &str) -> Result<ParsedEndpoint, EndpointError> {
    if !is_recipient(written) {
        return Err(EndpointError::malformed(
            "write a Zephyr address as zephyr:NAME@REALM",
        ));
    }
    Ok(ParsedEndpoint::plain(written))
}
