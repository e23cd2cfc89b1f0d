//! Sending the codes that prove an address.

use jiff::Timestamp;
use serde_json::json;

use super::codes::{HOUR, Purpose, hour_of};
use super::error::ControlResult;
use super::session::Session;
use crate::ingest::Notice;
use crate::model::{Address, Party};
use crate::policy::Subscription;

pub(crate) async fn send_code(
    session: &Session,
    to: &Address,
    purpose: &Purpose<'_>,
) -> ControlResult<()> {
    let services = &session.services;
    let codes = &services.codes;
    let hour = hour_of(Timestamp::now());
    codes.count_code(&session.asker(), to)?;
    let code = codes.code(purpose, hour);
    let (subject, command, details) = match purpose {
        Purpose::Subscription(Subscription { id, terms, .. }) => (
            format!(
                "{} asks to have a channel's messages sent to this address",
                terms.holder_in_words()
            ),
            format!("subscription confirm {id} {code}"),
            json!({"subscription": id, "code": code}),
        ),
        Purpose::Joining(address, principal) => (
            format!("{principal} says that this address is theirs"),
            format!("address confirm {address} {code}"),
            json!({"address": address, "principal": principal, "code": code}),
        ),
    };
    let advice = format!(
        "If that is you, enter the code {code} within the hour, or run: windrose {command}\nIf not, give the code to nobody."
    );
    services.notifier.open_endpoint(to).await?;
    let notice = Notice {
        tag: "code",
        subject,
        advice,
        details,
        ttl: Some(HOUR),
        ..Notice::default()
    };
    let recipient = Party::Outsider(to.clone());
    services.notifier.notify(recipient, &notice).await?;
    Ok(())
}
