//! Posting each window's events in their order, and no window at another's cost.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use futures::StreamExt;
use futures::stream::poll_fn;
use windrose_core::{Outbox, Outcome, Target, Window};
use windrose_http::Failure;

use crate::link::Link;
use crate::{Shared, webhook};

const WINDOWS_AT_ONCE: usize = 4096;
/// Well before the core stops waiting for a window.
const WINDOW_WITHIN: Duration = Duration::from_secs(120);

pub(crate) async fn run(shared: &Shared, links: &[Link], mut outbox: Outbox) {
    let carry = async |Window { to, parcels }: Window| {
        let began = Instant::now();
        for parcel in parcels {
            let outcome = match &to {
                Target::Endpoint(address) => webhook::deliver(shared, address, &parcel).await,
                Target::Leg(leg) => match links.iter().find(|link| link.leg().id() == leg) {
                    Some(link) => link.post(&parcel).await,
                    None => return,
                },
            };
            let must_stop =
                matches!(outcome, Outcome::Retry(_) | Outcome::Broken(_)) || began.elapsed() > WINDOW_WITHIN;
            parcel.report(outcome);
            if must_stop {
                return;
            }
        }
    };
    poll_fn(|context| outbox.poll_recv(context)).for_each_concurrent(WINDOWS_AT_ONCE, carry).await;
}

/// What an answer to a post says of the event, or of the place that it went to.
pub(crate) fn outcome_of(answer: Result<StatusCode, Failure>) -> Outcome {
    let status = match answer {
        Ok(status) => status,
        Err(refusal @ Failure::Private) => return Outcome::Broken(refusal.to_string()),
        Err(failure) => return Outcome::Retry(failure.to_string()),
    };
    let why = format!("it answered {status}");
    match status.as_u16() {
        200..300 => Outcome::Done,
        400 | 413 | 415 | 422 => Outcome::Undeliverable(why),
        408 | 409 | 425 | 429 | 500.. => Outcome::Retry(why),
        _ => Outcome::Broken(why),
    }
}
