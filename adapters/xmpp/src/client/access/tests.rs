//! What no real server can be made to do. The tests against Prosody and ejabberd have the rest.

use std::collections::{BTreeMap, BTreeSet};

use tokio_xmpp::parsers::ns;
use windrose_core::delivery::Parcel;
use windrose_core::model::Target;
use windrose_core::monitoring::LegHealth;
use windrose_core::testing::event;

use super::*;
use crate::client::exchange::StateMachine;
use crate::client::harness::Harness;
use crate::xml::{Build, element};

const ACCOUNT: &str = "gateway@example.org";
const ALICE: &str = "alice@example.org";
const BOB: &str = "bob@example.org";
const MEMBERS_ONLY: &str = "muc#roomconfig_membersonly";

/// This state machine is up at once, and sends one message for each parcel.
struct Sender;

impl StateMachine for Sender {
    fn handle_timer(&mut self, exchange: &mut Exchange) {
        exchange.settle(LegHealth::Up);
    }

    fn handle_stanza(&mut self, _: &Element, _: &mut Exchange) {}

    fn handle_answer(&mut self, _: Result<&Element, StanzaError>, _: &mut Exchange) {}

    fn compose(&mut self, _: &Target, _: &Parcel, _: &mut Exchange) -> Vec<Element> {
        vec![element("message", ns::JABBER_CLIENT).with("id", "m")]
    }

    fn handle_refusal(&mut self, _: &str, _: &StanzaError, _: &mut Exchange) {}

    fn reset(&mut self) {}
}

/// This fakes a room that the gateway's account owns.
#[derive(Default)]
struct Server {
    is_members_only: bool,
    affiliations: BTreeMap<String, String>,
    /// It reports success, and changes nothing.
    ignores_forms: bool,
    ignores_affiliations: bool,
    messages: usize,
}

impl Server {
    fn with(affiliations: &[(&str, &str)]) -> Self {
        let all = affiliations.iter().chain(&[(ACCOUNT, "owner")]);
        Self {
            affiliations: all
                .map(|(jid, it)| (jid.to_string(), it.to_string()))
                .collect(),
            ..Self::default()
        }
    }

    /// Answers until the gateway has no more to ask.
    fn serve(&mut self, harness: &mut Harness) {
        loop {
            harness.wait(0);
            let sent = harness.sent();
            if sent.is_empty() {
                return;
            }
            self.messages += sent
                .iter()
                .filter(|stanza| stanza.name() == "message")
                .count();
            for request in sent.iter().filter(|stanza| stanza.name() == "iq") {
                let answer = self.answer(request.children().next().unwrap());
                harness.receive(&format!(
                    "<iq type='result' id='{}'>{answer}</iq>",
                    request.attr("id").unwrap()
                ));
            }
        }
    }

    fn answer(&mut self, query: &Element) -> String {
        let inside = match query.children().next() {
            None if query.ns() == ns::DISCO_INFO => {
                format!(
                    "<feature var='{}'/>",
                    if self.is_members_only {
                        "muc_membersonly"
                    } else {
                        "muc_open"
                    }
                )
            }
            None => {
                let field = format!(
                    "<field var='{MEMBERS_ONLY}'><value>{}</value></field>",
                    u8::from(self.is_members_only)
                );
                format!("<x xmlns='{}' type='form'>{field}</x>", ns::DATA_FORMS)
            }
            Some(form) if form.name() == "x" => {
                self.is_members_only |=
                    !self.ignores_forms && String::from(form).contains(MEMBERS_ONLY);
                String::new()
            }
            Some(item) => self.answer_about(item.attr("jid"), item.attr("affiliation").unwrap()),
        };
        format!("<query xmlns='{}'>{inside}</query>", query.ns())
    }

    fn answer_about(&mut self, jid: Option<&str>, affiliation: &str) -> String {
        if !self.ignores_affiliations
            && let Some(jid) = jid
        {
            self.affiliations.insert(jid.into(), affiliation.into());
        }
        let listed = self
            .affiliations
            .iter()
            .filter(|(_, held)| jid.is_none() && *held == affiliation);
        listed
            .map(|(jid, _)| format!("<item jid='{jid}' affiliation='{affiliation}'/>"))
            .collect()
    }
}

fn only(members: &[&str], outcasts: &[&str]) -> Readership {
    let addresses = |jids: &[&str]| -> BTreeSet<_> {
        jids.iter()
            .map(|jid| format!("xmpp:{jid}").parse().unwrap())
            .collect()
    };
    Readership {
        is_narrow: true,
        holds_while_open: true,
        members: addresses(members),
        outcasts: addresses(outcasts),
        ..Readership::default()
    }
}

fn start(readership: Readership, server: &mut Server) -> Harness {
    let room = RemoteId {
        jid: "help@rooms.example.org".parse().unwrap(),
        node: None,
    };
    let mut harness = Harness::start_with(
        Sender,
        Some(Access::new(
            room,
            Creation::ByGateway,
            ACCOUNT.into(),
            readership,
            None,
        )),
        None,
    );
    server.serve(&mut harness);
    harness
}

fn publish(harness: &mut Harness, server: &mut Server) {
    let _report = harness.hand_over(&event("help", "private"));
    server.serve(harness);
}

#[test]
fn nothing_goes_to_a_room_that_only_claims_to_have_closed() {
    let mut server = Server {
        ignores_forms: true,
        ..Server::with(&[])
    };
    let mut harness = start(only(&[ALICE], &[]), &mut server);
    publish(&mut harness, &mut server);
    assert_eq!(server.messages, 0);

    server.ignores_forms = false;
    harness.wait(10);
    server.serve(&mut harness);
    publish(&mut harness, &mut server);
    assert_eq!(server.messages, 1);
}

#[test]
fn a_member_who_cannot_be_removed_holds_events_and_one_who_cannot_be_added_does_not() {
    for (present, messages) in [(&[(BOB, "member")][..], 0), (&[], 1)] {
        let mut server = Server {
            ignores_affiliations: true,
            ..Server::with(present)
        };
        let mut harness = start(only(&[ALICE], &[]), &mut server);
        publish(&mut harness, &mut server);
        assert_eq!(server.messages, messages, "{present:?}");
    }
}

#[test]
fn a_member_whom_somebody_adds_by_hand_is_removed_at_the_next_check() {
    let mut server = Server::with(&[]);
    let mut harness = start(only(&[ALICE], &[]), &mut server);
    server.affiliations.insert(BOB.into(), "member".into());
    harness.wait(60);
    server.serve(&mut harness);
    assert_eq!(
        [&server.affiliations[ALICE], &server.affiliations[BOB]],
        ["member", "none"]
    );
}

#[test]
fn the_gateway_lifts_only_the_bans_that_it_placed() {
    let mut server = Server::with(&[(ALICE, "outcast")]);
    let mut harness = start(only(&[], &[ALICE, BOB]), &mut server);
    assert_eq!(server.affiliations[BOB], "outcast");
    harness.set_readership(only(&[ALICE, BOB], &[]));
    server.serve(&mut harness);
    assert_eq!(
        [&server.affiliations[ALICE], &server.affiliations[BOB]],
        ["outcast", "member"]
    );
}
