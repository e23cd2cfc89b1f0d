//! Telling a private channel's members and applicants that it is private no longer.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde_json::json;

use super::PAGE;
use super::notices::Notice;
use crate::gateway::Core;
use crate::state::State;
use crate::store::{Expect, StoreError};
use crate::{Action, Audience, Channel, Depth, Party, Ruling};

/// The record that lists the channels which the settings made secure when they were last read.
const SECURE_IN_FILE: &str = "secure-channels";

/// The people who count on one channel's being private.
pub(super) struct Members {
    channel: Channel,
    parties: BTreeSet<Party>,
}

impl State {
    /// Call it before the channel's rules change. `actor` makes the change, and needs no telling.
    pub(super) fn members_of(&self, channel: &Channel, actor: Option<&Party>) -> Members {
        let subscriptions = self.subscriptions.under(channel);
        let live = subscriptions.filter(|held| held.terms.audience == Audience::Broadcast && !self.is_shut_out(held));
        let mut parties: BTreeSet<Party> = live.filter_map(|held| held.terms.holder.clone()).collect();
        let may_know = |party: &Party| {
            let caller = self.directory.caller_for(party);
            self.rules.decide(&caller, Action::Subscribe(Depth::Exact), channel).ruling != Ruling::Deny
        };
        parties.extend(self.rules.named_on(channel, &self.directory).into_iter().filter(may_know));
        parties.retain(|party| Some(party) != actor);
        Members { channel: channel.clone(), parties }
    }
}

impl Core {
    pub(super) async fn tell_of_deletion(&self, members: Members, actor: &Party) -> Result<(), StoreError> {
        let notice = Notice {
            tag: "channel-deleted",
            subject: format!("{actor} deleted {}", members.channel),
            advice: "Its name takes no posts until an owner creates it again.".into(),
            ..Notice::default()
        };
        self.tell_members(members, notice).await
    }

    pub(super) async fn tell_of_opening(&self, members: Members, actor: &str) -> Result<(), StoreError> {
        let notice = Notice {
            tag: "channel-opened",
            subject: format!("{actor} opened {}", members.channel),
            advice: "It is no longer private: others can read what is posted there from now on.".into(),
            ..Notice::default()
        };
        self.tell_members(members, notice).await
    }

    /// For the channels that were secure in the earlier settings, also across a restart.
    pub(super) async fn tell_of_openings_in_file(&self) -> Result<(), StoreError> {
        let earlier: BTreeSet<Channel> = self.records.get(SECURE_IN_FILE).await?.unwrap_or_default();
        let secure: BTreeSet<Channel> = self.state.read().rules.secure_in_file().cloned().collect();
        if secure == earlier {
            return Ok(());
        }
        for channel in earlier.difference(&secure) {
            if self.state.read().rules.is_secure(channel) {
                continue;
            }
            let members = self.state.read().members_of(channel, None);
            match self.tell_of_opening(members, "The operator").await {
                // A full disk must not stop a start. They are told with the next reload.
                Err(StoreError::Full) => return Ok(()),
                told => told?,
            }
        }
        self.records.put(SECURE_IN_FILE, Expect::Anything, &secure).await.map(drop)
    }

    async fn tell_members(&self, Members { channel, parties }: Members, notice: Notice) -> Result<(), StoreError> {
        let notice = Notice { details: json!({"channel": channel}), ..notice };
        let tell = async |party: &Party| {
            self.open_hosted(party).await?;
            self.tell(party.clone(), &notice).await
        };
        for group in Vec::from_iter(parties).chunks(PAGE) {
            try_join_all(Vec::from_iter(group.iter().map(&tell))).await?;
        }
        Ok(())
    }
}
