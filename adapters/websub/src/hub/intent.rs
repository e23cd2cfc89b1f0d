//! A request to subscribe or unsubscribe: first verified with its callback, and only then judged.

use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::OwnedSemaphorePermit;
use windrose_core::control;
use windrose_core::control::ControlError;
use windrose_core::control::subscriptions::{Consent, SubscribeRequest};
use windrose_core::model::{Channel, Depth, Digest, PrincipalName};
use windrose_core::policy::{Caller, DeliveryOptions};
use windrose_http::{Form, Problem};

use super::callbacks::{Callback, outlet_for};
use super::delivery::{ask, deny};
use super::topics::{Topic, topic_at};
use crate::Service;
use crate::urls::{HUB, web_url};

const LONGEST_LEASE: u32 = 10 * 24 * 3600;
const MAX_SECRET_BYTES: usize = 199;
const MAX_VERIFY_TOKEN_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Subscribe,
    Unsubscribe,
}

pub(super) struct Intent {
    service: Service,
    caller: Caller,
    mode: Mode,
    topic: Topic,
    callback: Callback,
    lease: u32,
    verify_token: Option<String>,
    account: Digest,
    _permit: OwnedSemaphorePermit,
}

impl Intent {
    pub(super) fn read(
        service: &Service,
        caller: Caller,
        base: &str,
        mode: Mode,
        form: &Form,
    ) -> Result<Self, Problem> {
        let url = |name: &str| {
            let written = form.get(name).unwrap_or_default();
            web_url(written)
                .map(|url| (written.to_owned(), url))
                .map_err(|why| Problem::bad_request(format!("{name}: {why}")))
        };
        let short = |name: &str, most: usize| match form.get(name) {
            Some(given) if given.len() > most => Err(Problem::bad_request(format!(
                "{name} may hold {most} bytes"
            ))),
            given => Ok(given.map(str::to_owned)),
        };
        let (topic, topic_url) = url("hub.topic")?;
        let (callback, callback_url) = url("hub.callback")?;
        service
            .client
            .check(&callback_url)
            .map_err(|why| Problem::bad_request(format!("hub.callback: {why}")))?;
        let secret = short("hub.secret", MAX_SECRET_BYTES)?;
        let verify_token = short("hub.verify_token", MAX_VERIFY_TOKEN_BYTES)?;
        let lease = match form.get("hub.lease_seconds") {
            None => LONGEST_LEASE,
            Some(_) if mode == Mode::Unsubscribe => LONGEST_LEASE,
            Some(asked) if asked.bytes().all(|digit| digit.is_ascii_digit()) => {
                asked.parse().unwrap_or(u32::MAX).min(LONGEST_LEASE)
            }
            Some(_) => {
                return Err(Problem::bad_request(
                    "hub.lease_seconds is a whole number of seconds; or leave it out",
                ));
            }
        };

        // Strangers share an account at each host, and cannot use up a principal's.
        let holder = caller.principal().map_or("", PrincipalName::as_str);
        let host = callback_url.host_str().unwrap_or_default();
        let account = Digest::of(&[host.trim_end_matches('.').as_bytes(), holder.as_bytes()]);
        let busy = || {
            Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many requests for that host are unconfirmed; try again in a minute",
            )
        };
        let _permit = service
            .hub
            .budget
            .spend(account, caller.principal())
            .ok_or_else(busy)?;
        let callback = Callback {
            outlet: outlet_for(&topic_url, &callback_url),
            url: callback,
            topic,
            hub: format!("{base}{HUB}"),
            secret,
            asked: service.port.control().head(),
            ends: Timestamp::now() + SignedDuration::from_secs(lease.into()),
        };
        let topic = topic_at(service, base, &topic_url);
        Ok(Self {
            service: service.clone(),
            caller,
            mode,
            topic,
            callback,
            lease,
            verify_token,
            account,
            _permit,
        })
    }

    /// PubSubHubbub 0.3 lets a subscriber wait for the result.
    pub(super) async fn run(self, is_awaited: bool) -> Result<StatusCode, Problem> {
        let work = tokio::spawn(async move {
            let result = self.execute().await;
            result.inspect_err(|problem| {
                tracing::debug!(why = problem.detail, "a WebSub request came to nothing")
            })
        });
        if !is_awaited {
            return Ok(StatusCode::ACCEPTED);
        }
        let stopped = |_| {
            Problem::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the gateway is stopping; try again",
            )
        };
        work.await
            .map_err(stopped)?
            .map(|()| StatusCode::NO_CONTENT)
    }

    async fn execute(&self) -> Result<(), Problem> {
        let Service(shared) = &self.service;
        let outlet = &self.callback.outlet;
        let _expected = shared.hub.fetches.expect(&self.topic);
        self.verify().await?;
        let guard = shared.hub.callbacks.lock(outlet).await;
        let refusal = match self.mode {
            Mode::Unsubscribe => None,
            Mode::Subscribe => match self.store_subscription().await.map_err(Problem::from) {
                Ok(()) => return Ok(()),
                Err(problem) if problem.status.is_server_error() => return Err(problem),
                Err(problem) => Some(problem),
            },
        };
        // The subscriber is told that it has none, so an earlier one must not stay.
        let ended = match shared.hub.callbacks.get(outlet) {
            Some(_) => shared.hub.callbacks.end(&shared.port, outlet).await,
            None => Ok(()),
        };
        drop(guard);
        let Some(refusal) = refusal else {
            return Ok(ended?);
        };
        // The refusal stands, whether or not the callback hears of it.
        let _ = deny(shared, &self.callback, &refusal.detail).await;
        Err(refusal)
    }

    async fn verify(&self) -> Result<(), Problem> {
        let challenge = hex::encode(rand::random::<[u8; 16]>());
        let lease = self.lease.to_string();
        let mut fields = vec![("hub.challenge", challenge.as_str())];
        if self.mode == Mode::Subscribe {
            fields.push(("hub.lease_seconds", &lease));
        }
        if let Some(token) = &self.verify_token {
            fields.push(("hub.verify_token", token));
        }
        let mode = if self.mode == Mode::Subscribe {
            "subscribe"
        } else {
            "unsubscribe"
        };
        // The error does not say how it failed, which would tell a stranger what listens there.
        let body = match ask(&self.service, &self.callback, mode, &fields).await {
            Ok(answer) if answer.status.is_success() => answer.body.ok(),
            _ => None,
        };
        if body.is_none_or(|body| body.trim_ascii() != challenge.as_bytes()) {
            return Err(Problem::new(
                StatusCode::CONFLICT,
                "the callback did not answer with the challenge",
            ));
        }
        // A callback that echoes anything must not be a way around the budget.
        if !matches!(self.topic, Topic::Unserved) {
            self.service.hub.budget.refund(self.account);
        }
        Ok(())
    }

    async fn store_subscription(&self) -> Result<(), ControlError> {
        let subscribe_request = |channel: &Channel| SubscribeRequest {
            consent: Consent::Given {
                since: self.callback.asked,
                until: self.callback.ends,
            },
            ..SubscribeRequest::new(channel.clone(), Some(self.callback.outlet.clone()))
        };
        let subscribe_request = match &self.topic {
            Topic::Ours(channel) => subscribe_request(channel),
            Topic::Foreign(channel) => SubscribeRequest {
                depth: Depth::Exact,
                delivery_options: DeliveryOptions {
                    takes_relayed: true,
                    ..DeliveryOptions::default()
                },
                ..subscribe_request(channel)
            },
            Topic::Unserved => return Err(ControlError::Denied(super::relay::UNSERVED.into())),
        };
        let callbacks = &self.service.hub.callbacks;
        callbacks.keep(self.callback.clone()).await?;
        let port = &self.service.port;
        let session = port.control().session(self.caller.clone());
        control::subscriptions::subscribe(&session, subscribe_request).await?;
        Ok(())
    }
}
