//! What is asked for, and the subscription that the rules and limits make of it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::control::error::{ControlError, ControlResult};
use crate::control::session::Session;
use crate::control::validation::end_after;
use crate::model::{
    Address, Audience, AuditAction, Channel, Cursor, Depth, Filter, FloodControl, Scope,
};
use crate::policy::{
    Action, DeliveryOptions, PolicyState, Ruling, Subscription, SubscriptionState, Terms,
};

/// This many subscriptions take about half a gigabyte.
const MAX_SUBSCRIPTIONS: usize = 500_000;
/// One token must not be able to shut everybody else out.
const MAX_FOR_ONE_HOLDER: usize = 200_000;
/// An endpoint's worker compares each event with all of its subscriptions.
pub(super) const MAX_FOR_ONE_ENDPOINT: usize = 10_000;

/// A request for a subscription.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SubscribeRequest {
    pub channel: Channel,
    #[serde(default)]
    pub depth: Depth,
    #[serde(default)]
    pub audience: Audience,
    #[serde(default)]
    pub filter: Filter,
    /// Where events are delivered. If it is absent, the caller polls.
    pub endpoint: Option<Address>,
    /// How long it lasts, in seconds. Asking again renews it.
    pub lease: Option<u64>,
    #[serde(flatten)]
    pub flood_control: FloodControl,
    #[serde(skip)]
    pub delivery_options: DeliveryOptions,
    #[serde(skip)]
    pub consent: Consent,
}

/// How the gateway learns that an endpoint wants the events.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Consent {
    /// The endpoint is sent a code, unless it is the caller's own. One of their own also gets the
    /// site's default subscriptions.
    #[default]
    Ask,
    /// The endpoint is a running program of the caller's, which asks for any defaults itself.
    OwnProgram,
    /// The endpoint has agreed in its own protocol, to this subscription in place of any other.
    Given {
        /// A new endpoint gets the events after this, which is when it was asked.
        since: Cursor,
        until: Timestamp,
    },
}

impl SubscribeRequest {
    /// Asks for all broadcasts at and below a channel.
    pub fn new(channel: Channel, endpoint: Option<Address>) -> Self {
        Self {
            channel,
            depth: Depth::default(),
            audience: Audience::default(),
            filter: Filter::default(),
            endpoint,
            lease: None,
            flood_control: FloodControl::default(),
            delivery_options: DeliveryOptions::default(),
            consent: Consent::default(),
        }
    }
}

/// Works out the subscription that a request comes to, and stores nothing.
pub(crate) fn prepare(session: &Session, request: SubscribeRequest) -> ControlResult<Subscription> {
    request.filter.check().map_err(ControlError::invalid)?;
    check_flood_control(&request)?;
    let ends = end_after("lease", request.lease)?;
    let state = session.services.policy.read();
    require_allowed(session, &state, &request)?;
    let terms = terms_of(session, &state, &request)?;

    let earlier = state
        .subscriptions
        .get(terms.id())
        .filter(|earlier| !earlier.has_ended(Timestamp::now()));
    let may_change_nameless =
        session.keeps_nameless || matches!(request.consent, Consent::Given { .. });
    let mut subscription = match earlier {
        // A stranger must not be able to cut short another stranger's lease.
        Some(earlier) if terms.holder.is_none() && !may_change_nameless => {
            return Ok(Subscription::clone(earlier));
        }
        Some(earlier) if earlier.state == SubscriptionState::Denied => {
            earlier.moved(SubscriptionState::Pending, session.services.log.head())
        }
        Some(earlier) => Subscription::clone(earlier),
        None => {
            require_room(&state, &terms)?;
            if !request.delivery_options.takes_relayed {
                state
                    .require_room_for_class(&terms)
                    .map_err(|limit| ControlError::TooMany(limit.to_string()))?;
            }
            Subscription::pending(terms)
        }
    };
    subscription.ends = ends;
    subscription.delivery_options = request.delivery_options;
    if let Some(mut control) = request.flood_control.boxed() {
        state.directory.spell_urgent(&mut control);
        subscription.delivery_options.flood_control = Some(control);
    }
    subscription.network_address = session.caller.network_address;
    subscription.is_on_trust = session.caller.is_on_trust;
    if let Consent::Given { until, .. } = request.consent {
        subscription.confirmed = true;
        subscription.ends = Some(until);
    }
    Ok(subscription)
}

fn check_flood_control(request: &SubscribeRequest) -> ControlResult<()> {
    let control = &request.flood_control;
    control
        .check()
        .map_err(|error| ControlError::invalid(format!("`{}`: {error}", error.key)))?;
    if request.endpoint.is_none() && *control != FloodControl::default() {
        return Err(ControlError::invalid(
            "flood control limits deliveries, so it needs an `endpoint`",
        ));
    }
    if request.audience == Audience::Personal && control.may_hold() {
        return Err(ControlError::invalid(
            "no personal message is held back; leave out `rate` and `collapse_repeats`",
        ));
    }
    Ok(())
}

fn require_allowed(
    session: &Session,
    state: &PolicyState,
    request: &SubscribeRequest,
) -> ControlResult<()> {
    let services = &session.services;
    let caller = &session.caller;
    if request.consent == Consent::OwnProgram {
        let is_own = |endpoint: &Address| caller.addresses.contains(&state.person_at(endpoint));
        if !request.endpoint.as_ref().is_some_and(is_own) {
            return Err(ControlError::Denied(
                "this endpoint is somebody else's".into(),
            ));
        }
    }
    let decision = state
        .rules
        .decide(caller, Action::Subscribe(request.depth), &request.channel);
    if decision.ruling == Ruling::Deny {
        services
            .audit
            .note_refusal(caller, AuditAction::Subscribe, &request.channel);
        return Err(decision.into());
    }
    if request.audience == Audience::Personal && caller.party().is_none() {
        return Err(ControlError::Denied(
            "only a verified name gets personal events".into(),
        ));
    }
    Ok(())
}

pub(super) fn terms_of(
    session: &Session,
    state: &PolicyState,
    request: &SubscribeRequest,
) -> ControlResult<Terms> {
    let (holder, endpoint) = match &request.endpoint {
        Some(written) => (session.caller.party(), Some(state.spell_endpoint(written)?)),
        // Only somebody with a name can come back to poll.
        None => (Some(session.party()?), None),
    };
    Ok(Terms {
        holder,
        scope: Scope {
            channel: request.channel.clone(),
            depth: request.depth,
        },
        audience: request.audience,
        filter: state.directory.spell_filter(&request.filter),
        endpoint,
    })
}

fn require_room(state: &PolicyState, terms: &Terms) -> ControlResult<()> {
    let all = &state.subscriptions;
    if let Some(endpoint) = &terms.endpoint
        && all.count_delivered_to(endpoint) >= MAX_FOR_ONE_ENDPOINT
    {
        return Err(ControlError::TooMany(format!(
            "an endpoint may have {MAX_FOR_ONE_ENDPOINT} subscriptions; take a whole subtree in their place"
        )));
    }
    let held = terms
        .holder
        .as_ref()
        .map_or(0, |holder| all.count_held_by(holder));
    if all.len() >= MAX_SUBSCRIPTIONS || held >= MAX_FOR_ONE_HOLDER {
        return Err(ControlError::TooMany(format!(
            "a gateway holds {MAX_SUBSCRIPTIONS} subscriptions, {MAX_FOR_ONE_HOLDER} for each holder; remove some"
        )));
    }
    Ok(())
}
