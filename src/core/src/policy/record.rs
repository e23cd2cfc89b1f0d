//! What is decided at run time, one record each.

use std::sync::Arc;

use super::backlog_control::BacklogControl;
use super::directory::{Directory, Disabled, Issued};
use super::endpoint::Endpoint;
use super::erasure::Erasure;
use super::rules::{ChannelSettings, Deletion, Grant, Tombstone};
use super::subscription::Subscription;
use super::withdrawal::Withdrawal;
use crate::model::{Address, Channel, Cursor, Digest, PrincipalName};

#[derive(Debug, Clone)]
pub(crate) enum PolicyRecord {
    Channel(Channel, ChannelSettings),
    Deletion(Deletion),
    Disabled(Disabled),
    Endpoint(Endpoint),
    Erasure(Erasure),
    Grant(Grant),
    /// A principal has proved that it holds an address.
    Proof(Address, PrincipalName),
    BacklogControl(BacklogControl),
    Subscription(Arc<Subscription>),
    Token(Issued),
    Tombstone(Tombstone),
    /// The sweep of a subtree that sets `retain` has removed events up to here.
    Trimmed(Channel, Cursor),
    Withdrawal(Withdrawal),
}

impl PolicyRecord {
    /// A later record with the same name replaces this one. Records are loaded in the order of
    /// their names, so each kind may rely on the kinds that sort before it.
    pub(crate) fn name(&self) -> String {
        let (kind, name) = match self {
            Self::Channel(channel, _) => ("channel", channel.key().to_owned()),
            Self::Deletion(deletion) => ("deletion", deletion.channel.key().to_owned()),
            Self::Disabled(disabled) => ("disabled", disabled.principal.to_string()),
            Self::Endpoint(endpoint) => ("endpoint", endpoint.address.to_string()),
            Self::Erasure(erasure) => ("erasure", erasure.message.to_string()),
            Self::Grant(grant) => (
                "grant",
                format!("{}\0{}", grant.channel.key(), grant.principal),
            ),
            Self::Proof(address, _) => ("proof", address.to_string()),
            Self::BacklogControl(backlog_control) => ("steering", backlog_control.target.key()),
            Self::Subscription(subscription) => ("subscription", subscription.id.to_string()),
            Self::Token(issued) => ("token", issued.digest.to_string()),
            Self::Tombstone(tombstone) => ("tombstone", tombstone.channel.key().to_owned()),
            Self::Trimmed(top, _) => ("trimmed", top.key().to_owned()),
            Self::Withdrawal(Withdrawal { channel, of, .. }) => (
                "withdrawal",
                serde_json::json!([channel.key(), of]).to_string(),
            ),
        };
        format!("{kind}/{}", Digest::of(&[name.as_bytes()]))
    }

    /// A rule list holds text, so decoding alone does not show that its entries are understood.
    pub(crate) fn is_understood(&self, directory: &Directory) -> bool {
        match self {
            Self::Channel(_, settings) => settings.is_understood(directory),
            _ => true,
        }
    }
}
