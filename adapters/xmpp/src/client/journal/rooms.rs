//! Handing the core the changes that a room's occupants make, and saying why one is refused.

use std::sync::Arc;

use windrose_core::adapter::Port;
use windrose_core::ingest::{Inbound, InboundChange, InboundChangeKind, Refusal};
use windrose_core::log::store::StoreError;
use windrose_core::model::Leg;

use crate::client::exchange::RoomChange;
use crate::conversations::{WHY_NOT_FALLBACK, with_first_known};

/// What its author is to be told of a change that no link has taken.
pub(super) type Explanation = Option<String>;

pub(super) async fn correct(
    port: &Port,
    legs: &[Arc<Leg>],
    inbound: Inbound,
) -> Result<Explanation, StoreError> {
    let mut verdicts = Vec::new();
    for leg in legs {
        verdicts.push(port.take_in(leg, inbound.clone()).await.map(drop));
    }
    let refusal = refusal_by_all(verdicts)?;
    Ok(refusal.map(|refusal| {
        let cause = cause_of(
            &refusal,
            "it names no message of yours that can be corrected; send a new one",
        );
        format!("Your correction was not relayed beyond this room: {cause}.")
    }))
}

pub(super) async fn change(
    port: &Port,
    legs: &[Arc<Leg>],
    change: &RoomChange,
) -> Result<Explanation, StoreError> {
    let mut verdicts = Vec::new();
    for leg in legs {
        let verdict = change_by(port, leg, change).await;
        // An unknown message is no fault: it may be older than the link, or be deleted already.
        if let Err(refusal @ (Refusal::Denied(_) | Refusal::Invalid(_))) = &verdict {
            port.note_link_refusal(leg, refusal.to_string());
        }
        verdicts.push(verdict.map_err(|refusal| port.count_refused(refusal)));
    }
    Ok(match (&change.kind, refusal_by_all(verdicts)?) {
        (InboundChangeKind::Retraction, Some(refusal)) => {
            let cause = cause_of(
                &refusal,
                "it names no message of yours that the gateway holds; if a copy remains, \
                 ask the channel's owner to delete it",
            );
            Some(format!(
                "Your retraction was not relayed beyond this room: {cause}."
            ))
        }
        (InboundChangeKind::Reactions(_), Some(Refusal::Invalid(cause))) => Some(format!(
            "Your reaction was not relayed beyond this room: {cause}."
        )),
        _ => None,
    })
}

async fn change_by(port: &Port, leg: &Leg, change: &RoomChange) -> Result<(), Refusal> {
    let attempt = |target| {
        let inbound = InboundChange {
            target,
            kind: change.kind.clone(),
            author: change.author.clone(),
            occupant: change.occupant,
            native_id: change.native_id,
            trail: change.trail.clone(),
        };
        port.take_in_change(leg, inbound)
    };
    with_first_known(change.targets.clone(), attempt).await
}

/// Refuses a message that has no words of its author's.
pub(super) fn refuse_fallback(port: &Port, legs: &[Arc<Leg>]) -> Explanation {
    for leg in legs {
        port.note_link_refusal(
            leg,
            "all of a message's text was marked as a fallback".into(),
        );
        port.count_invalid();
    }
    (!legs.is_empty()).then(|| WHY_NOT_FALLBACK.to_owned())
}

/// Several links may share a room, and a message may have come in by only one of them.
fn refusal_by_all(verdicts: Vec<Result<(), Refusal>>) -> Result<Option<Refusal>, StoreError> {
    let is_taken = verdicts.iter().any(Result::is_ok);
    let mut first = None;
    for refusal in verdicts.into_iter().filter_map(Result::err) {
        if let Refusal::Unavailable(error) = refusal {
            return Err(error);
        }
        first.get_or_insert(refusal);
    }
    Ok(first.filter(|_| !is_taken))
}

/// An unknown message and a denial read the same, and the denial's own words are for the operator.
fn cause_of(refusal: &Refusal, otherwise: &str) -> String {
    match refusal {
        Refusal::Invalid(_) | Refusal::TooLarge => refusal.to_string(),
        _ => otherwise.to_owned(),
    }
}
