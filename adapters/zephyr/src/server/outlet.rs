//! The endpoints that we deliver to: `zephyr:NAME@REALM`, and each of that person's ports.

use std::net::SocketAddr;

use windrose_core::model::Address;
use windrose_core::policy::{EndpointError, ParsedEndpoint};

use crate::{SCHEME, translate};

const PORT_MARK: &str = "?port=";

/// `zephyr:NAME@REALM?port=ADDRESS:PORT`
pub(super) fn of(owner: &str, at: SocketAddr) -> Address {
    Address::new(SCHEME, &format!("{owner}{PORT_MARK}{at}"))
}

pub(super) fn split(name: &str) -> (&str, Option<SocketAddr>) {
    if let Some((owner, at)) = name.split_once(PORT_MARK)
        && let Ok(at) = at.parse()
    {
        return (owner, Some(at));
    }
    (name, None)
}

pub(super) fn parse(written: &str) -> Result<ParsedEndpoint, EndpointError> {
    let (owner, at) = split(written);
    let person = translate::parse_endpoint(owner)?;
    let Some(at) = at else {
        return Ok(person);
    };
    Ok(ParsedEndpoint {
        person: Some(person.name),
        ..ParsedEndpoint::plain(of(owner, at).name())
    })
}
