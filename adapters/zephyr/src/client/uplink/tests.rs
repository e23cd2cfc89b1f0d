use std::sync::Arc;

use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;
use windrose_core::log::store::StoreError;
use windrose_core::model::Channel;
use windrose_core::testing::event;

use super::sending::{FAST_RESEND_AFTER, FAST_RESEND_PERIOD, IN_FLIGHT, TRIES};
use super::*;
use crate::class_mapping::ClassMapping;
use crate::translate;
use crate::wire::Unsigned;

struct Harness {
    uplink: Uplink,
    now: Instant,
}

fn server(number: u8) -> Server {
    Server {
        address: ([192, 0, 2, number], 2103).into(),
        local: Ipv4Addr::LOCALHOST,
    }
}

impl Harness {
    fn connected() -> Self {
        let now = Instant::now();
        let identity = Identity {
            principal: "gateway@REALM".into(),
            port: 4000,
        };
        let mut uplink = Uplink::new(
            identity,
            Subscriptions::new(["help"].into_iter(), now),
            now,
            Timestamp::now(),
        );
        uplink.handle_signer(now, Ok(Box::new(Unsigned)));
        uplink.handle_servers(now, Ok(vec![server(1)]));
        let mut harness = Self { uplink, now };
        let subscribe = harness.sent();
        harness.answer(&subscribe, Kind::ServerAck);
        let listing = Notice {
            body: subscribe.body,
            ..harness.sent()
        };
        harness.uplink.handle_listing(now, &listing);
        assert!(matches!(&harness.actions()[..], [Action::Up { refused }] if refused.is_empty()));
        harness
    }

    fn actions(&mut self) -> Vec<Action> {
        std::iter::from_fn(|| self.uplink.poll_action(self.now)).collect()
    }

    fn all_sent(&mut self) -> Vec<Notice> {
        let notice = |action| match action {
            Action::Send(datagram, _) => Notice::parse(&datagram).unwrap().0,
            other => panic!("{other:?}"),
        };
        self.actions().into_iter().map(notice).collect()
    }

    fn sent(&mut self) -> Notice {
        let [notice] = self.all_sent().try_into().unwrap();
        notice
    }

    fn answer(&mut self, notice: &Notice, kind: Kind) {
        self.uplink.handle_ack(
            self.now,
            &Notice {
                kind,
                ..notice.clone()
            },
        );
    }

    fn hand_over(&mut self, texts: &[&str]) -> Vec<Receiver<Outcome>> {
        let mapping = ClassMapping::of(&"help".parse().unwrap()).unwrap();
        let (window, reports) = texts
            .iter()
            .map(|text| {
                let (parcel, report) = Parcel::new(Arc::new(event("help", text)), Channel::root());
                let notice = translate::outbound(&parcel, &mapping);
                ((parcel, notice), report)
            })
            .unzip();
        self.uplink
            .handle_window(Timestamp::now(), window, OnRefusal::Hold);
        reports
    }
}

#[test]
fn a_parcel_is_done_once_its_last_fragment_is_acknowledged() {
    let mut harness = Harness::connected();
    let mut reports = harness.hand_over(&[&"x".repeat(2000), "next"]);
    for _ in 0..3 {
        let fragment = harness.sent();
        assert_eq!(reports[0].try_recv(), Err(TryRecvError::Empty));
        harness.answer(&fragment, Kind::ServerAck);
    }
    assert_eq!(harness.sent().body, b"alice\0next\n");
    assert_eq!(reports[0].try_recv(), Ok(Outcome::Done));
}

#[test]
fn silence_brings_the_same_notice_again_and_then_the_next_server() {
    let mut harness = Harness::connected();
    let mut reports = harness.hand_over(&["hello"]);
    let first = harness.sent();
    harness.now += RESEND_AFTER / 2;
    harness
        .uplink
        .handle_servers(harness.now, Ok(vec![server(1), server(2)]));
    let subscribe = harness.sent();
    harness.answer(&subscribe, Kind::ServerAck);
    harness.now += RESEND_AFTER / 2;
    assert!(harness.all_sent().contains(&first));
    for _ in 2..TRIES {
        harness.now = harness.uplink.deadline().unwrap();
        assert!(harness.all_sent().contains(&first));
    }
    harness.now = harness.uplink.deadline().unwrap();
    assert!(matches!(harness.actions().last(), Some(Action::Down(_))));
    assert_eq!(reports[0].try_recv(), Err(TryRecvError::Closed));

    harness.now = harness.uplink.deadline().unwrap();
    assert!(matches!(harness.actions()[0], Action::Send(_, to) if to == server(2).address));
}

#[test]
fn after_a_loss_the_next_ones_are_made_up_for_sooner_for_a_while() {
    let mut harness = Harness::connected();
    let _reports = harness.hand_over(&["one", "two", "three"]);
    let mut lose_one = |pause| {
        harness.now += pause;
        let lost = harness
            .all_sent()
            .into_iter()
            .find(|notice| notice.class != CONTROL_CLASS)
            .unwrap();
        let wait = harness.uplink.unanswered[&lost.uid].deadline - harness.now;
        harness.now += wait;
        for sent in harness.all_sent() {
            harness.answer(&sent, Kind::ServerAck);
        }
        assert!(!harness.uplink.unanswered.contains_key(&lost.uid));
        // The checks of our subscriptions must not count as lost.
        harness.uplink.unanswered.clear();
        wait
    };
    let waits = [Duration::ZERO, Duration::ZERO, FAST_RESEND_PERIOD].map(&mut lose_one);
    assert_eq!(waits, [RESEND_AFTER, FAST_RESEND_AFTER, RESEND_AFTER]);
}

#[test]
fn a_refused_notice_holds_those_behind_it() {
    let mut harness = Harness::connected();
    let mut reports = harness.hand_over(&["one", "two"]);
    let first = harness.sent();
    harness.answer(&first, Kind::ServerNak);
    assert!(matches!(reports[0].try_recv(), Ok(Outcome::Broken(_))));
    assert_eq!(reports[1].try_recv(), Err(TryRecvError::Closed));
    assert!(harness.actions().is_empty());
}

#[test]
fn a_notice_that_is_too_large_holds_nothing_up() {
    let mut harness = Harness::connected();
    let mut reports = harness.hand_over(&[&"x".repeat(500_000), "next"]);
    assert!(matches!(
        reports[0].try_recv(),
        Ok(Outcome::Undeliverable(_))
    ));
    assert_eq!(harness.sent().body, b"alice\0next\n");
}

#[test]
fn many_legs_share_a_small_window() {
    let mut harness = Harness::connected();
    let _reports: Vec<_> = (0..200).map(|_| harness.hand_over(&["hello"])).collect();
    let sent = harness.all_sent();
    assert_eq!(sent.len(), IN_FLIGHT);
    harness.answer(&sent[0], Kind::ServerAck);
    assert_eq!(harness.all_sent().len(), 1);
}

#[test]
fn a_new_ticket_is_introduced_and_renewed_if_it_is_refused() {
    let mut harness = Harness::connected();
    harness
        .uplink
        .handle_signer(harness.now, Ok(Box::new(Unsigned)));
    let subscribe = harness.sent();
    assert_eq!(subscribe.opcode, b"SUBSCRIBE_NODEFS");
    harness.answer(&subscribe, Kind::ServerNak);
    assert!(matches!(
        harness.actions()[..],
        [Action::Down(_), Action::RenewTicket]
    ));
}

#[test]
fn without_a_ticket_nothing_is_sent() {
    let mut harness = Harness::connected();
    harness
        .uplink
        .handle_signer(harness.now, Err(TicketError::Store(StoreError::Busy)));
    let mut reports = harness.hand_over(&["hello"]);
    assert!(matches!(
        harness.actions()[..],
        [Action::Down(UplinkError::Ticket(TicketError::Store(_)))]
    ));
    assert_eq!(harness.uplink.deadline(), None);
    assert_eq!(reports[0].try_recv(), Err(TryRecvError::Closed));
}
