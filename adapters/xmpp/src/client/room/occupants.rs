//! Whose real JID the room has shown us.

use std::collections::HashMap;

use tokio_xmpp::jid::{BareJid, FullJid, Jid};
use tokio_xmpp::parsers::ns;

use crate::stanza::has_type;
use crate::xml::Element;

const MAX_OCCUPANTS: usize = 50_000;

#[derive(Default)]
pub(super) struct Occupants(HashMap<FullJid, Occupant>);

struct Occupant {
    real_jid: BareJid,
    /// The room's lasting name for the account (XEP-0421).
    id: Option<String>,
}

impl Occupants {
    /// A room removes any JID that an occupant puts in a presence.
    pub(super) fn handle_presence(&mut self, occupant: &FullJid, presence: &Element) {
        self.0.remove(occupant);
        let shown = presence.get_child("x", ns::MUC_USER).and_then(jid_in);
        if let Some(real_jid) = shown.filter(|_| !has_type(presence, "unavailable") && self.0.len() < MAX_OCCUPANTS) {
            self.0.insert(occupant.clone(), Occupant { real_jid, id: id_in(presence).map(str::to_owned) });
        }
    }

    /// Who has a nick now.
    pub(super) fn holder_of(&self, occupant: &FullJid) -> Option<BareJid> {
        self.0.get(occupant).map(|occupant| occupant.real_jid.clone())
    }

    /// Who wrote an archived message, when the nick may have been another's.
    ///
    /// Prosody archives a JID that the author wrote in, against XEP-0313. All that an author wrote
    /// comes before the room's occupant id, so only a JID after that is the room's own word.
    pub(super) fn author_of(&self, archived: &Element) -> Option<BareJid> {
        let after_id = archived.children().position(|child| child.is("occupant-id", ns::OID)).unwrap_or(0);
        let mut shown = archived.children().skip(after_id).filter(|child| child.is("x", ns::MUC_USER));
        shown.next().filter(|_| shown.next().is_none()).and_then(jid_in).or_else(|| {
            let id = id_in(archived)?;
            self.0.values().find(|occupant| occupant.id.as_deref() == Some(id)).map(|found| found.real_jid.clone())
        })
    }
}

fn jid_in(x: &Element) -> Option<BareJid> {
    x.get_child("item", ns::MUC_USER)?.attr("jid")?.parse().ok().map(Jid::into_bare)
}

fn id_in(stanza: &Element) -> Option<&str> {
    stanza.get_child("occupant-id", ns::OID)?.attr("id")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::stanza;

    fn jid(user: &str) -> String {
        format!("<x xmlns='{}'><item jid='{user}@example.org'/></x>", ns::MUC_USER)
    }

    fn id(id: &str) -> String {
        format!("<occupant-id xmlns='{}' id='{id}'/>", ns::OID)
    }

    #[test]
    fn only_the_rooms_own_word_names_an_archived_author() {
        let mut occupants = Occupants::default();
        let presence = stanza(&format!("<presence>{}{}</presence>", jid("carol"), id("c")));
        occupants.handle_presence(&"room@rooms/nick".parse().unwrap(), &presence);
        for (parts, author) in [
            (vec![jid("bob")], Some("bob")),
            (vec![jid("forged"), id("b"), jid("bob")], Some("bob")),
            (vec![jid("forged"), id("b")], None),
            (vec![jid("forged"), jid("bob")], None),
            (vec![jid("forged"), id("c")], Some("carol")),
        ] {
            let found = occupants.author_of(&stanza(&format!("<message>{}</message>", parts.concat())));
            assert_eq!(found.as_ref().and_then(|jid| jid.node()).map(|user| user.as_str()), author, "{parts:?}");
        }
    }
}
