//! The hub. A subscription is one of the core's, to an outlet that stands for its topic and
//! callback.

mod budget;
mod callbacks;
mod delivery;
mod intent;
mod relay;
pub(crate) mod topics;

use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use windrose_core::adapter::Port;
use windrose_core::log::store::StoreError;
use windrose_core::policy::EndpointError;
use windrose_http::{Bearer, Body, Form, Problem};

use self::budget::Budget;
use self::callbacks::Callbacks;
pub(crate) use self::callbacks::reach;
pub(crate) use self::delivery::deliver;
use self::intent::{Intent, Mode};
use self::relay::Fetches;
use crate::Service;
use crate::urls::HUB;

const MAX_FORM_BYTES: usize = 256 * 1024;
const CLEANUP_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Hub {
    callbacks: Callbacks,
    budget: Budget,
    fetches: Fetches,
}

impl Hub {
    pub(crate) fn new(port: &Port) -> Self {
        Self {
            callbacks: Callbacks::new(port),
            budget: Budget::new(),
            fetches: Fetches::default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("subscribe a callback at {}", HUB)]
struct UnknownCallback;

pub(crate) async fn restore(service: &Service) -> Result<(), StoreError> {
    service.hub.callbacks.restore().await?;
    let known = service.hub.callbacks.clone();
    service
        .port
        .vet_endpoints(move |outlet| match known.get(outlet) {
            Some(_) => Ok(()),
            None => Err(EndpointError::refused(UnknownCallback)),
        });
    if service.port.is_holder() {
        relay::resume(service).await
    } else {
        Ok(())
    }
}

pub(crate) async fn run_cleanup(service: &Service) {
    while service.port.is_holder() {
        tokio::time::sleep(CLEANUP_EVERY).await;
        let cleanup = async {
            service.hub.callbacks.forget_ended(Timestamp::now()).await?;
            relay::forget_unsubscribed(service).await?;
            relay::resume(service).await
        };
        if let Err(error) = cleanup.await {
            tracing::error!(%error, "cannot tidy leases and pings; trying again later");
        }
    }
}

pub(crate) async fn receive(
    State(service): State<Service>,
    bearer: Result<Bearer, Problem>,
    headers: HeaderMap,
    body: Result<Body, Problem>,
) -> Response {
    let answer = async {
        let bearer = bearer?;
        let Body { bytes, .. } = body?;
        if bytes.len() > MAX_FORM_BYTES {
            return Err(Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a form may hold {MAX_FORM_BYTES} bytes; send less"),
            ));
        }
        let form = Form::read(&bytes);
        let base = service.base_for(&headers);
        let mode = match form.get("hub.mode") {
            Some("publish") => return relay::take_ping(&service, &bearer, &base, &form).await,
            Some("subscribe") => Mode::Subscribe,
            Some("unsubscribe") => Mode::Unsubscribe,
            _ => {
                return Err(Problem::bad_request(
                    "post a form whose hub.mode is subscribe, unsubscribe or publish",
                ));
            }
        };
        let intent = Intent::read(&service, bearer.0, &base, mode, &form)?;
        intent.run(form.get("hub.verify") == Some("sync")).await
    };
    answer
        .await
        .map_err(Problem::into_plain_text)
        .into_response()
}
