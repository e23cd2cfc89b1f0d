//! What the operator is told after a check: its warnings, and why events are held.

use windrose_core::policy::Readership;

use super::plan::Planner;
use super::requests;
use crate::client::remote::RemoteId;

pub(super) fn warnings(
    remote: &RemoteId,
    readership: &Readership,
    planner: &Planner<'_>,
) -> Vec<String> {
    let noun = remote.noun();
    let mut warnings = Vec::new();
    for entry in &readership.unlistable {
        let effect = if entry.starts_with('!') {
            "keeps only known principals out of"
        } else {
            "admits nobody to"
        };
        warnings.push(format!(
            "`{entry}` cannot be listed, so it {effect} the {noun}; name these people, or a group"
        ));
    }
    for owner in planner.unnamed_owners() {
        warnings.push(format!(
            "{owner} owns the {noun} too and can read it, although the rules do not name them"
        ));
    }
    if planner.is_anonymous() {
        warnings.push(
            "the room is semi-anonymous, so its speakers are not verified; to verify them, and show who said what \
             in its archive, make it non-anonymous with the gateway's account"
                .into(),
        );
    }
    if planner.is_sealed {
        warnings.push(format!(
            "the {noun} holds messages from when its channel was secure, so the gateway adds no members; name \
             another in `remote`, or set `wider_audience = true` on the link"
        ));
    } else if planner.is_closed() && !readership.is_narrow {
        warnings.push(format!(
            "the {noun} admits only its members, and the gateway opens none; to let others read it and its past, \
             open it with the gateway's account"
        ));
    }
    warnings
}

/// Returns what the operator is told of somebody else's open remote.
pub(in crate::client) fn too_open(remote: &RemoteId) -> String {
    format!(
        "the {} is open to people who may not read the channel, so events are held; have its owner {}, or set \
         `wider_audience = true` on the link",
        remote.noun(),
        requests::how_to_close(remote)
    )
}

/// Returns what the operator is told of a remote of ours that somebody else now owns.
pub(super) fn taken_over(remote: &RemoteId) -> String {
    format!(
        "the {} was the gateway's own and is now somebody else's, so events are held; have its owner hand it \
         back, name another in `remote`, or set `wider_audience = true` on the link",
        remote.noun()
    )
}
