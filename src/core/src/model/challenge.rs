//! Asking an endpoint to agree to a subscription.

use serde::Deserialize;

use super::event::Event;
use super::ids::SubscriptionId;

/// What a notice holds that asks an endpoint to agree to a subscription.
#[derive(Debug, Deserialize)]
pub struct Challenge {
    pub subscription: SubscriptionId,
    pub code: String,
}

impl Challenge {
    pub fn asked_by(event: &Event) -> Option<Self> {
        if !event.is_notice() {
            return None;
        }
        let payload = event.content.payload.as_ref()?;
        serde_json::from_slice(&payload.bytes).ok()
    }
}
