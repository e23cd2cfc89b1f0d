//! Asking the realm where people are.

use windrose_core::policy::Exposure;

use crate::client::asker::{Asker, Unanswered};
use crate::client::uplink::{Answer, LOCATE_CLASS, Proof};
use crate::elsewhere::{TERMINAL, login_notice};
use crate::wire::Notice;

/// It stands in the host's place in the gateway's own location.
const PROBE_HOST: &str = "gateway";

/// What the realm lets the gateway do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Ordinary,
    /// It is in `opstaff.acl`, and so may register others, and is shown what is for the staff alone.
    Staff,
    /// It is staff, and the server may have lost the locations that it registered.
    NewlyStaff,
}

/// Finds out whether we are shown a location of our own that only the staff may see.
pub(super) async fn find_standing(asker: &Asker, principal: &str) -> Result<Standing, Unanswered> {
    let is_shown = async || {
        let listing = locate(asker, principal, Proof::Signed).await?;
        Ok(locations_in(&listing).any(|[host, _, _]| host == PROBE_HOST.as_bytes()))
    };
    if is_shown().await? {
        return Ok(Standing::Staff);
    }
    let fields = format!("{PROBE_HOST}\0-\0{TERMINAL}\0").into();
    let login = login_notice(principal, b"OPSTAFF", fields);
    // Without the location nothing shows whether we are staff, and so nothing may be shown of anybody.
    if asker.ask(login, Proof::Signed).await? == Answer::Refused {
        return Err(Unanswered);
    }
    if is_shown().await? {
        Ok(Standing::NewlyStaff)
    } else {
        Ok(Standing::Ordinary)
    }
}

/// A listing does not say how far a location is exposed, but an unsigned question gets only those that anybody may see.
pub(super) async fn find_exposure(
    asker: &Asker,
    standing: Standing,
    user: &str,
) -> Result<Option<Exposure>, Unanswered> {
    let is_there = async |proof| {
        let listing = locate(asker, user, proof).await?;
        Ok(locations_in(&listing).any(|[_, _, terminal]| !terminal.ends_with(TERMINAL.as_bytes())))
    };
    // The answer to a signed question from the staff includes those who hide from everybody else.
    let is_ordinary = standing == Standing::Ordinary;
    if is_ordinary && !is_there(Proof::Signed).await? {
        return Ok(None);
    }
    if is_there(Proof::Unsigned).await? {
        return Ok(Some(Exposure::Outside));
    }
    Ok(is_ordinary.then_some(Exposure::Site))
}

async fn locate(asker: &Asker, user: &str, proof: Proof) -> Result<Vec<u8>, Unanswered> {
    let question = Notice {
        class: LOCATE_CLASS.into(),
        instance: user.into(),
        opcode: b"LOCATE".into(),
        ..Notice::default()
    };
    match asker.ask(question, proof).await? {
        Answer::Accepted(listing) => Ok(listing),
        Answer::Refused => Ok(Vec::new()),
    }
}

/// Each location is a host, a time and a terminal.
fn locations_in(listing: &[u8]) -> impl Iterator<Item = [&[u8]; 3]> {
    let mut fields = listing.split(|byte| *byte == 0);
    std::iter::from_fn(move || Some([fields.next()?, fields.next()?, fields.next()?]))
}
