//! Datagrams captured from zephyrd, zhm and zwrite.

use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Capture {
    pub(crate) name: String,
    #[serde(rename = "hex", with = "hex")]
    pub(crate) datagram: Vec<u8>,
    pub(crate) fields: serde_json::Value,
    pub(crate) kerberos: Option<Kerberos>,
}

#[derive(Deserialize)]
pub(crate) struct Kerberos {
    pub(crate) enctype: i32,
    #[serde(rename = "session_key_hex", with = "hex")]
    pub(crate) session_key: Vec<u8>,
    pub(crate) key_usage: i32,
    pub(crate) checksum_valid: bool,
}

pub(crate) fn all() -> impl Iterator<Item = Capture> {
    let lines = include_str!("../../../../tests/data/zephyr/packets.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap())
}
