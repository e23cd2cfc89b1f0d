//! Who is there, as far as a caller may know.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Port;
use crate::ingest::Submission;
use crate::log::store::StoreError;
use crate::model::{
    Address, Channel, Content, Cursor, Entry, Event, EventKind, Party, PrincipalName, Sender,
};
use crate::policy::{Caller, Exposure, PresenceReport};

impl Port {
    /// The most private exposure that a caller may see, if they may see any.
    pub fn exposure_seen_by(&self, viewer: &Caller) -> Option<Exposure> {
        self.control.services.policy.read().exposure_seen_by(viewer)
    }

    /// Where somebody is, as it is shown to those who may see `exposure`. The most available comes first.
    pub fn presence_of(&self, name: &PrincipalName, exposure: Exposure) -> Vec<PresenceReport> {
        let services = &self.control.services;
        if !services.policy.read().is_active(name) {
            return Vec::new();
        }
        let mut reports = services.presences.reports_on(name);
        reports.retain(|report| report.presence.exposure >= exposure);
        reports.sort_by_key(|report| (report.presence.availability, report.since));
        reports
    }

    /// Where else than in this adapter's protocol somebody is, as the site's own people may know.
    pub fn presence_elsewhere(&self, name: &PrincipalName) -> Option<PresenceReport> {
        let mut reports = self.presence_of(name, Exposure::Site).into_iter();
        reports.find(|report| report.protocol != self.adapter.info.protocol)
    }

    /// Gives the protocols in which each recipient is present.
    pub(super) fn whereabouts_of_recipients(
        &self,
        submission: &Submission,
    ) -> BTreeMap<Party, Vec<String>> {
        let recipients = submission.drafts.iter().flat_map(|draft| &draft.recipient);
        let whereabouts = |recipient: &Party| {
            let Party::Member(name) = recipient else {
                return None;
            };
            let reports = self.presence_of(name, Exposure::Site).into_iter();
            Some((
                recipient.clone(),
                reports.map(|report| report.protocol).collect(),
            ))
        };
        recipients.filter_map(whereabouts).collect()
    }

    /// The people for whom [`Self::presence_elsewhere`] may give something.
    pub fn people_elsewhere(&self) -> BTreeSet<PrincipalName> {
        let own = self.adapter.info.protocol;
        let presences = &self.control.services.presences;
        presences.names_where(|entry| entry.reports.values().any(|it| it.protocol != own))
    }

    /// The people whose presence somebody follows, in any protocol and on any gateway.
    pub fn watched_people(&self) -> BTreeSet<PrincipalName> {
        let services = &self.control.services;
        let mut names = services.presences.names_where(|entry| entry.watchers > 0);
        let state = services.policy.read();
        names.retain(|name| state.is_active(name));
        names
    }

    /// Whether this is the adapter that delivers to a scheme, of those that could.
    pub fn is_carrier_of(&self, scheme: &str) -> bool {
        let state = self.control.services.policy.read();
        let carrier = state.carriers.get(scheme);
        carrier.is_some_and(|carrier| carrier.name == self.adapter.info.name)
    }

    /// The endpoints that would get a broadcast of the gateway's own on a channel.
    pub fn endpoints_listening_to(&self, channel: Channel) -> BTreeSet<Address> {
        let services = &self.control.services;
        let state = services.policy.read();
        let metadata = state.rules.metadata_on(&channel);
        let sender = Sender::gateway();
        let event =
            services
                .log
                .own_event(EventKind::Message, &sender, channel, Content::default());
        let entry = Entry {
            cursor: Cursor::END,
            event: Arc::new(Event { metadata, ..event }),
        };
        let consumers = state.consumers_of(&entry);
        consumers
            .filter_map(|held| held.terms.endpoint.clone())
            .collect()
    }

    /// Tells the sender of a personal event that it waits for its recipient to come online. Call it only for a recipient
    /// who shows their presence to the site. A sender who may not see that is told nothing.
    pub async fn report_offline_recipient(&self, event: &Event) -> Result<(), StoreError> {
        let services = &self.control.services;
        let Some(sender @ Party::Member(_)) = event.sender.party() else {
            return Ok(());
        };
        let sender = services.policy.read().directory.caller_for(&sender);
        if self.exposure_seen_by(&sender) != Some(Exposure::Site)
            || !services.notifier.has_one_way(event)
        {
            return Ok(());
        }
        let protocol = self.adapter.info.protocol;
        let notifier = &services.notifier;
        notifier
            .notify_of_wait(event, protocol, "they are offline")
            .await
    }
}
