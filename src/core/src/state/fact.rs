//! What is decided at run time, one record each. The serde form is the stored format.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::delivery::Steering;
use crate::identity::Issued;
use crate::items::Withdrawal;
use crate::rules::{Deletion, Grant, Tombstone};
use crate::store::{Cursor, DecodeError, Record, StoreError, decode};
use crate::subscription::Subscription;
use crate::{Address, Availability, Channel, ChannelSettings, Digest, Directory, Name, PrincipalName};

pub(crate) const FACTS: &str = "state/";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Fact {
    Channel(Channel, ChannelSettings),
    Deletion(Deletion),
    Endpoint(Endpoint),
    Grant(Grant),
    /// A principal has proved that it holds an address.
    Proof(Address, PrincipalName),
    Steering(Steering),
    Subscription(Arc<Subscription>),
    Token(Issued),
    Tombstone(Tombstone),
    /// The sweep of a subtree that sets `retain` has removed events up to here.
    Trimmed(Channel, Cursor),
    Withdrawal(Withdrawal),
}

/// An address that we deliver to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    pub(crate) address: Address,
    pub(crate) start: Cursor,
    /// When it was last sent a code.
    pub(crate) asked: Timestamp,
    /// The default subscriptions that it has been given. Absent until its own principal has used it.
    pub(crate) defaults: Option<Vec<Name>>,
    /// It has been given a subscription to its principal's personal events, once.
    #[serde(default)]
    pub(crate) greeted: bool,
    /// When it takes news, if its holder has chosen.
    #[serde(default)]
    pub(crate) news_while: Option<BTreeSet<Availability>>,
}

impl Fact {
    pub(crate) fn of_record(record: &Record, directory: &Directory) -> Result<Self, StoreError> {
        let undecodable = |cause| StoreError::undecodable_record(&record.key, cause);
        let fact: Self = decode(&record.value).map_err(undecodable)?;
        fact.check_understood(directory).map_err(undecodable)?;
        Ok(fact)
    }

    /// A rule list holds text, so decoding alone does not show that its entries are understood.
    pub(crate) fn check_understood(&self, directory: &Directory) -> Result<(), DecodeError> {
        match self {
            Self::Channel(_, settings) if !settings.is_understood(directory) => Err(DecodeError::Newer),
            _ => Ok(()),
        }
    }

    /// A later fact with the same key replaces this one. Facts are loaded in the order of their keys, so each kind
    /// may rely on the kinds that sort before it.
    pub(crate) fn key(&self) -> String {
        let (kind, name) = match self {
            Self::Channel(channel, _) => ("channel", channel.key().to_owned()),
            Self::Deletion(deletion) => ("deletion", deletion.channel.key().to_owned()),
            Self::Endpoint(endpoint) => ("endpoint", endpoint.address.to_string()),
            Self::Grant(grant) => ("grant", format!("{}\0{}", grant.channel.key(), grant.principal)),
            Self::Proof(address, _) => ("proof", address.to_string()),
            Self::Steering(steering) => ("steering", steering.target.key()),
            Self::Subscription(subscription) => ("subscription", subscription.id.to_string()),
            Self::Token(issued) => ("token", issued.digest.to_string()),
            Self::Tombstone(tombstone) => ("tombstone", tombstone.channel.key().to_owned()),
            Self::Trimmed(top, _) => ("trimmed", top.key().to_owned()),
            Self::Withdrawal(Withdrawal { channel, of, .. }) => {
                ("withdrawal", serde_json::json!([channel.key(), of]).to_string())
            }
        };
        format!("{FACTS}{kind}/{}", Digest::of(&[name.as_bytes()]))
    }
}
