//! Outward links: telling another hub that one of our topics has changed.

use axum::http::HeaderMap;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::model::LegId;
use windrose_core::monitoring::LegHealth;
use windrose_http::outcome_of;

use crate::{Shared, urls};

pub(crate) const NO_ADDRESS: &str = "the other hub must fetch our topic; set `http.public_url`";

pub(crate) fn report_health(shared: &Shared) {
    let health = if shared.public_url.is_some() {
        LegHealth::Up
    } else {
        LegHealth::Down(NO_ADDRESS.into())
    };
    for hub in shared.other_hubs.all() {
        shared.port.set_health(&hub.leg, &health);
    }
}

pub(crate) async fn ping(shared: &Shared, leg: &LegId, parcel: &Parcel) -> Outcome {
    let hub = shared.other_hubs.find(|hub| hub.leg.id() == leg);
    let (Some(hub), Some(base)) = (hub, &shared.public_url) else {
        return Outcome::Broken(NO_ADDRESS.into());
    };
    for channel in hub.leg.channels() {
        if !channel.contains(&parcel.event.channel) {
            continue;
        }
        let topic = urls::topic_url(base, channel);
        let fields = [
            ("hub.mode", "publish"),
            ("hub.url", &topic),
            ("hub.topic", &topic),
        ];
        let answer = shared
            .post_form(hub.url.clone(), HeaderMap::new(), &fields)
            .await;
        let outcome = outcome_of(answer.as_ref());
        if outcome != Outcome::Done {
            return outcome;
        }
    }
    Outcome::Done
}
