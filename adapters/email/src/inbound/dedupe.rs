//! The id by which a mail that comes in twice by a link is stored once.
//!
//! An MTA may retry a mail across an upgrade, so the text that is digested may never change.

use windrose_core::model::Digest;
use windrose_core::policy::{Claim, Proof};
use windrose_core::text::{quote, quote_optional};

/// The author is part of the id, so that a forged copy that arrives first cannot suppress the real
/// mail.
pub(super) fn native_id(fingerprint: Digest, author: &Claim) -> Digest {
    Digest::of(&[fingerprint.as_bytes(), author_text(author).as_bytes()])
}

fn author_text(author: &Claim) -> String {
    let address = quote(author.address.as_str());
    // A mail's author has no other kind of proof.
    let proof = if author.proof == Proof::Checked {
        "Checked"
    } else {
        "None"
    };
    let name = quote_optional(author.name.as_deref());
    let handle = quote_optional(author.handle.as_deref());
    format!(
        "Claim {{ address: Address({address}), proof: {proof}, name: {name}, handle: {handle} }}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::endpoint;

    #[test]
    fn the_text_of_an_author_never_changes() {
        let proved = endpoint::proved("ann@example.org");
        assert_eq!(
            author_text(&proved),
            r#"Claim { address: Address("mailto:ann@example.org"), proof: Checked, name: None, handle: None }"#
        );
        let name = "O'Neil \"Jo\" \\ é e\u{301} 紙\t\u{a0}\u{200b}\u{7f}";
        let claimed = Claim {
            proof: Proof::None,
            name: Some(name.into()),
            ..proved
        };
        assert_eq!(
            author_text(&claimed),
            r#"Claim { address: Address("mailto:ann@example.org"), proof: None, name: Some("O'Neil \"Jo\" \\ é e\u{301} 紙\t\u{a0}\u{200b}\u{7f}"), handle: None }"#
        );
    }
}
