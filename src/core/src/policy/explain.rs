//! Asking the rules what they would say, and why.

use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::directory::{Caller, Claim, Directory, Proof};
use super::error::PolicyError;
use super::on_demand::OnDemandLink;
use super::rules::{Action, Decision, Rules, Ruling};
use crate::model::{Channel, Filter, Leg, Name, PrincipalName, is_in_chat_channel};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// `anyone`, a principal, an address, or `link:NAME`.
    #[serde(rename = "as")]
    pub who: String,
    pub action: Action,
    pub channel: Channel,
    /// The name is only claimed.
    #[serde(default)]
    pub unverified: bool,
    /// The link that the message comes in by.
    pub via: Option<Name>,
    /// The caller's network address, for `net:` rules.
    pub from: Option<IpAddr>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Explanation {
    pub ruling: Ruling,
    pub reason: String,
    /// The links above the channel, if the action is a publish that is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub links: Option<Vec<LinkAnswer>>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct LinkAnswer {
    pub link: Name,
    pub remote: String,
    /// Its filter must pass the event too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<Filter>,
}

impl Question {
    pub(crate) fn answer(
        &self,
        directory: &Directory,
        rules: &Rules,
        legs: &[Arc<Leg>],
        on_demand: &[OnDemandLink],
    ) -> Result<Explanation, PolicyError> {
        let caller = self.caller(directory)?;
        if let Some(link) = &caller.link
            && !legs.iter().any(|leg| leg.link == *link)
        {
            return Err(PolicyError::UnknownLink(link.clone()));
        }
        let decision = if self.action == Action::Create && is_in_chat_channel(&self.channel) {
            Decision::reserved()
        } else {
            rules.decide(&caller, self.action, &self.channel)
        };
        let carries = |leg: &&Arc<Leg>| {
            let rises = |linked: &Channel| rules.rises_to_link(&self.channel, linked).is_ok();
            let is_covered = match on_demand.iter().find(|link| link.leg.id == leg.id) {
                Some(link) => link.covers(rules, &self.channel),
                None => leg.nearest_above(&self.channel).is_some_and(rises),
            };
            leg.direction.sends_out() && caller.link.as_ref() != Some(&leg.link) && is_covered
        };
        let answer = |leg: &Arc<Leg>| LinkAnswer {
            link: leg.link.clone(),
            remote: leg.shown_remote(),
            filter: Some(leg.filter.clone()).filter(|filter| *filter != Filter::default()),
        };
        let is_published = self.action == Action::Publish && decision.allows();
        let links = is_published.then(|| legs.iter().filter(carries).map(answer).collect());
        Ok(Explanation {
            ruling: decision.ruling,
            reason: decision.in_full(&caller).to_string(),
            links,
        })
    }

    fn caller(&self, directory: &Directory) -> Result<Caller, PolicyError> {
        let proof = if self.unverified {
            Proof::None
        } else {
            Proof::Checked
        };
        let mut caller = match self.who.split_once(':') {
            None if self.unverified || self.who.eq_ignore_ascii_case("anyone") => {
                Caller::anonymous()
            }
            None if directory.source().is_some() => {
                directory.member(&PrincipalName::in_any_case(&self.who)?)
            }
            None => directory.member(&self.who.parse()?),
            Some((kind, link)) if kind.eq_ignore_ascii_case("link") => Caller::link(&link.parse()?),
            Some(_) => {
                let address = directory.spell_address(&self.who.parse()?)?;
                directory.identify(Claim {
                    address,
                    proof,
                    name: None,
                    handle: None,
                })
            }
        };
        caller.link = caller.link.or(self.via.clone());
        caller.network_address = self.from;
        Ok(caller)
    }
}
