//! Where a subscription delivers, in plain words.

use windrose_core::control;
use windrose_core::control::deliveries::EndpointDescription;
use windrose_core::model::Address;

use super::visitor::Visitor;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

pub(super) fn in_words(visitor: &Visitor, endpoint: Option<&Address>) -> String {
    let Some(endpoint) = endpoint else {
        return "Nowhere: read here or by the API".into();
    };
    let Some(description) = control::deliveries::describe(&visitor.session, endpoint) else {
        return format!("{endpoint}, which this gateway cannot reach now");
    };
    let EndpointDescription {
        protocol,
        name,
        is_outlet,
        digest_period,
    } = description;
    match digest_period.map(|period| period.as_secs()) {
        Some(HOUR) => format!("Hourly digest to {name}"),
        Some(DAY) => format!("Daily digest to {name}"),
        Some(_) => format!("Digest to {name}"),
        None if name.starts_with("//") => format!("Webhook at {endpoint}"),
        None if is_outlet => format!("{protocol} to a program or room of {name}"),
        None => format!("{protocol} to {name}"),
    }
}
