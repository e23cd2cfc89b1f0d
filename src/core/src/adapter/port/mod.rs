//! What an adapter can ask of the gateway.

mod conversations;
mod files;
mod hooks;
mod presence;
mod records;
mod subscribers;
mod threads;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;

pub use self::threads::{CitedMessage, Versions};
use crate::control::{Control, ControlError, items};
use crate::delivery::AdapterState;
use crate::format::pages::Pages;
use crate::ingest::{
    Accepted, Draft, Inbound, Intake, Listeners, PossibleAutoReply, Refusal, Submission, Verdict,
};
use crate::log::store::StoreError;
use crate::log::{Follower, Query, ReadError, Reading};
use crate::model::{
    AdapterId, Address, Channel, Digest, EventId, GatewayId, Leg, Name, Payload, Target,
};
use crate::monitoring::{LegHealth, TemplateKind};
use crate::policy::{Caller, Claim, Discovery, EndpointError, Readership};

/// Messages are taken in groups that are smaller than the store's queue.
const TAKEN_AT_ONCE: usize = 100;

/// One adapter's handle on the gateway.
#[derive(Clone)]
pub struct Port {
    pub(crate) control: Control,
    pub(crate) adapter: Arc<AdapterState>,
    pub(crate) intake: Arc<Intake>,
}

impl AsRef<Control> for Port {
    fn as_ref(&self) -> &Control {
        &self.control
    }
}

impl Port {
    pub fn adapter_name(&self) -> &Name {
        &self.adapter.info.name
    }

    /// It stays the same when the adapter is renamed.
    pub fn adapter_id(&self) -> &AdapterId {
        &self.adapter.id
    }

    pub fn gateway_id(&self) -> GatewayId {
        self.control.services.log.gateway
    }

    /// Whether this gateway polls and delivers for the adapter. One with routes runs on all that
    /// share the store, and others only where this is so. It does not change while the adapter
    /// runs.
    pub fn is_holder(&self) -> bool {
        self.adapter.ownership.is_ours()
    }

    /// Completes when the adapter's task should end.
    pub async fn stopping(&self) {
        self.adapter.own_tasks.stop.cancelled().await;
    }

    /// Does `work` until it ends or the adapter is to stop. Work with anything to tidy up awaits
    /// [`Self::stopping`] itself.
    pub async fn until_stopped(&self, work: impl Future) {
        tokio::select! {
            biased;
            () = self.stopping() => {}
            _ = work => {}
        }
    }

    /// Publishes what a person or a program gives. Answer them only after the verdict.
    pub fn publish(&self, caller: &Caller, channel: &Channel, submission: Submission) -> Verdict {
        let whereabouts = self.whereabouts_of_recipients(&submission);
        self.intake
            .publish(caller, channel, submission, whereabouts)
    }

    /// The `retain` that holds on a channel, if somebody has set one.
    pub fn chosen_retain(&self, channel: &Channel) -> Option<Duration> {
        let state = self.control.services.policy.read();
        state.rules.chosen_retain(channel)
    }

    /// Asks all that publishing would, and stores nothing.
    pub fn listeners(
        &self,
        caller: &Caller,
        channel: &Channel,
        draft: Draft,
    ) -> Result<Listeners, Refusal> {
        self.intake.listeners(caller, channel, draft)
    }

    /// Stores somebody else's document for the subscriptions whose
    /// [`crate::policy::DeliveryOptions`] takes such. Nobody else sees it. A repeated `native_id`
    /// is stored once.
    pub fn relay(&self, channel: &Channel, document: Payload, native_id: Digest) -> Verdict {
        self.intake.relay(channel, document, native_id)
    }

    /// Publishes what came in by a link. Acknowledge it to the peer only after the verdict, and
    /// not if that is retryable.
    pub fn take_in(&self, leg: &Leg, inbound: Inbound) -> Verdict {
        self.intake.take_in(leg, inbound)
    }

    /// Whether the rules let the link itself publish at a path below its channel.
    pub fn may_take_in(&self, leg: &Leg, path: &Channel) -> Result<(), Refusal> {
        self.intake.may_take_in(leg, path)
    }

    /// Gives each one's verdict, or fails if all must be offered again.
    pub async fn take_in_all(
        &self,
        leg: &Leg,
        all: Vec<Inbound>,
    ) -> Result<Vec<Result<Accepted, Refusal>>, StoreError> {
        let mut all = all.into_iter();
        let mut verdicts = Vec::new();
        while all.len() > 0 {
            let next = all.by_ref().take(TAKEN_AT_ONCE);
            let group: Vec<Verdict> = next.map(|inbound| self.take_in(leg, inbound)).collect();
            for verdict in join_all(group).await {
                match verdict {
                    Err(Refusal::Unavailable(error)) => return Err(error),
                    verdict => verdicts.push(verdict),
                }
            }
        }
        Ok(verdicts)
    }

    /// Retracts one item that came in by a link, or all that did. Await the verdicts on earlier
    /// messages first, and take nothing more in until it ends.
    pub async fn take_back(
        &self,
        leg: &Leg,
        path: &Channel,
        item: Option<&str>,
    ) -> Result<(), ControlError> {
        items::take_back(&self.control.services, leg, path, item).await
    }

    /// Whether the gateway has yet to get its first copy of the directory.
    pub fn awaits_directory(&self) -> bool {
        self.control.services.policy.read().directory.awaits_copy()
    }

    /// Whom the one place that `legs` go to must admit, by today's rules, groups and grants. It lacks people while
    /// [`Self::awaits_directory`], and must not be acted on then.
    pub fn readership(&self, legs: &[Arc<Leg>], scheme: &str, discovery: Discovery) -> Readership {
        let state = self.control.services.policy.read();
        state
            .rules
            .readership(legs, scheme, discovery, &state.directory)
    }

    /// Marks each change that may alter [`Self::readership`], before any event is handed over under
    /// the new rules.
    pub fn readership_changes(&self) -> watch::Receiver<()> {
        self.control.services.policy.readers_changed.subscribe()
    }

    pub fn pages(&self) -> Pages {
        self.control.services.policy.setup().pages.clone()
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    pub async fn read(&self, caller: &Caller, query: &Query) -> Result<Reading, ReadError> {
        self.control.services.reader.read(caller, query).await
    }

    /// Reads as [`Self::read`] does, again and again.
    pub fn follow(&self, caller: Caller, query: Query) -> Follower {
        self.control.services.reader.follow(caller, query)
    }

    /// Has `vet` asked about each endpoint that somebody wants to subscribe.
    pub fn vet_endpoints(
        &self,
        vet: impl Fn(&Address) -> Result<(), EndpointError> + Send + Sync + 'static,
    ) {
        self.adapter.info.endpoint_check.set(Box::new(vet));
    }

    /// Tells this gateway from the others of a cluster.
    pub fn member_name(&self) -> &str {
        &self.control.services.cluster.name
    }

    /// Counts a message that could not be understood.
    pub fn count_invalid(&self) {
        self.adapter.monitor.metrics.events.invalid.increment(1);
    }

    /// Counts a message that its protocol refuses or drops before it can be published.
    pub fn count_refused(&self, refusal: Refusal) -> Refusal {
        self.intake.count_refused(refusal)
    }

    /// Tells the operator of a message that came by a leg and cannot be taken in, since its author
    /// is not told.
    pub fn note_link_refusal(&self, leg: &Leg, reason: String) {
        self.adapter.monitor.note_link_refusal(leg, reason);
    }

    /// Counts a message that never arrived whole.
    pub fn count_abandoned(&self) {
        self.adapter.monitor.metrics.events.abandoned.increment(1);
    }

    /// Notes that messages were probably missed, by one leg or by all, and cannot be fetched.
    pub fn report_gap(&self, leg: Option<&Leg>, reason: &str) {
        tracing::warn!(
            adapter = %self.adapter.info.name,
            link = leg.map(tracing::field::display),
            reason,
            "messages may have been missed"
        );
        let monitor = &self.adapter.monitor;
        monitor.metrics.gaps.increment(1);
        let error = format!("messages may have been missed: {reason}");
        monitor.health.note_error(leg.map(Leg::id), error);
    }

    /// Notes a fault that does not stop a leg.
    pub fn note_error(&self, leg: &Leg, reason: &str) {
        tracing::warn!(
            adapter = %self.adapter.info.name,
            link = %leg,
            reason,
            "a link has trouble, and goes on"
        );
        let health = &self.adapter.monitor.health;
        health.note_error(Some(leg.id()), reason.into());
    }

    /// Notes how a leg's `body_template` has done with one event.
    pub fn note_body_template(&self, leg: &Leg, failure: Option<String>) {
        if let Some(reason) = &failure {
            self.note_error(leg, reason);
        }
        let health = &self.adapter.monitor.health;
        health.note_template(leg.id(), TemplateKind::Body, failure);
    }

    pub fn connected(&self) {
        self.adapter.monitor.health.connected();
    }

    /// Notes that the connection is lost, and sets every leg to [`LegHealth::Waiting`].
    pub fn disconnected(&self, reason: impl fmt::Display) {
        self.adapter.monitor.health.disconnected(reason.to_string());
    }

    pub fn set_health(&self, leg: &Leg, health: &LegHealth) {
        self.adapter.monitor.health.set_leg(leg, health);
    }

    /// What the operator should know of a leg although it works. They replace the earlier ones.
    pub fn set_warnings(&self, leg: &Leg, warnings: Vec<String>) {
        self.adapter.monitor.health.set_warnings(leg, warnings);
    }

    /// Notes that something goes to an address, so that what comes from there next may be an
    /// answer.
    pub fn expect_answer(&self, from: &Address) {
        self.intake.expect_answer(from);
    }

    /// Refuses a sender who answers us too often, or with the same words again and again.
    pub fn admit_answer(&self, from: &Claim, answer: &PossibleAutoReply) -> Result<(), Refusal> {
        self.intake.admit_answer(from, answer)
    }

    /// Makes a dead letter of an event that was reported as done, since a server further on has
    /// sent it back. It does nothing unless this adapter was to deliver that event there. A
    /// person's address stands for their outlets too.
    pub async fn report_late_bounce(
        &self,
        from: &Target,
        event: EventId,
        mut reason: String,
    ) -> Result<(), StoreError> {
        self.control.services.log.file_urls.redact(&mut reason);
        let delivery = &self.control.services.delivery;
        delivery
            .note_late_bounce(&self.adapter, from, event, reason)
            .await
    }
}
