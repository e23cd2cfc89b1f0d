//! The endpoints that we deliver to: `zephyr:NAME@REALM`, and each of that person's ports.

use std::net::SocketAddr;

use windrose_core::model::Address;

use crate::{SCHEME, translate};

const PORT_MARK: &str = "?port=";

/// `zephyr:NAME@REALM?port=ADDRESS:PORT`
pub(super) fn of(owner: &str, at: SocketAddr) -> Address {
    Address::new(SCHEME, &format!("{owner}{PORT_MARK}{at}"))
}

pub(super) fn split(name: &str) -> (&str, Option<SocketAddr>) {
    let outlet = name
        .split_once(PORT_MARK)
        .and_then(|(owner, at)| Some((owner, Some(at.parse().ok()?))));
    outlet.unwrap_or((name, None))
}

pub(super) fn person_in(name: &str) -> &str {
    // No name holds a `?`.
    name.split_once('?').map_or(name, |(owner, _)| owner)
}

pub(super) fn spell(written: &str) -> Result<String, String> {
    let (owner, at) = split(written);
    let owner = translate::spell_recipient(owner)?;
    Ok(at.map_or_else(|| owner.clone(), |at| of(&owner, at).name().into()))
}
