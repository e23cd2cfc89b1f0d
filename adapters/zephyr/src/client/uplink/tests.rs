use std::sync::Arc;

use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;
use windrose_core::log::store::StoreError;
use windrose_core::model::Channel;
use windrose_core::testing::event;

use super::*;
use crate::place::ClassMapping;
use crate::translate;
use crate::wire::Unsigned;

struct Harness {
    uplink: Uplink,
    now: Instant,
}

fn server(number: u8) -> Server {
    Server { address: ([192, 0, 2, number], 2103).into(), local: Ipv4Addr::LOCALHOST }
}

impl Harness {
    fn connected() -> Self {
        let now = Instant::now();
        let identity = Identity { principal: "gateway@REALM".into(), port: 4000 };
        let mut uplink = Uplink::new(identity, Subscriptions::new(["help"].into_iter(), now), now, Timestamp::now());
        uplink.handle_signer(now, Ok(Box::new(Unsigned)));
        uplink.handle_servers(now, Ok(vec![server(1)]));
        let mut bench = Self { uplink, now };
        let subscribe = bench.sent();
        bench.answer(&subscribe, Kind::ServerAck);
        let listing = Notice { body: subscribe.body, ..bench.sent() };
        bench.uplink.handle_listing(now, &listing);
        assert!(matches!(&bench.actions()[..], [Action::Up { refused }] if refused.is_empty()));
        bench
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
        self.uplink.handle_ack(self.now, &Notice { kind, ..notice.clone() });
    }

    fn hand_over(&mut self, texts: &[&str]) -> Vec<Receiver<Outcome>> {
        let place = ClassMapping::of(&"help".parse().unwrap()).unwrap();
        let (window, reports) = (texts.iter())
            .map(|text| {
                let (parcel, report) = Parcel::new(Arc::new(event("help", text)), Channel::root());
                let notice = translate::outbound(&parcel.event, &place, &parcel.path);
                ((parcel, notice), report)
            })
            .unzip();
        self.uplink.handle_window(Timestamp::now(), window);
        reports
    }
}

#[test]
fn a_parcel_is_done_once_its_last_fragment_is_acknowledged() {
    let mut bench = Harness::connected();
    let mut reports = bench.hand_over(&[&"x".repeat(2000), "next"]);
    for _ in 0..3 {
        let fragment = bench.sent();
        assert_eq!(reports[0].try_recv(), Err(TryRecvError::Empty));
        bench.answer(&fragment, Kind::ServerAck);
    }
    assert_eq!(bench.sent().body, b"alice\0next\n");
    assert_eq!(reports[0].try_recv(), Ok(Outcome::Done));
}

#[test]
fn silence_brings_the_same_notice_again_and_then_the_next_server() {
    let mut bench = Harness::connected();
    let mut reports = bench.hand_over(&["hello"]);
    let first = bench.sent();
    bench.now += RESEND_AFTER / 2;
    bench.uplink.handle_servers(bench.now, Ok(vec![server(1), server(2)]));
    let subscribe = bench.sent();
    bench.answer(&subscribe, Kind::ServerAck);
    bench.now += RESEND_AFTER / 2;
    assert!(bench.all_sent().contains(&first));
    for _ in 2..TRIES {
        bench.now = bench.uplink.deadline().unwrap();
        assert!(bench.all_sent().contains(&first));
    }
    bench.now = bench.uplink.deadline().unwrap();
    assert!(matches!(bench.actions().last(), Some(Action::Down(_))));
    assert_eq!(reports[0].try_recv(), Err(TryRecvError::Closed));

    bench.now = bench.uplink.deadline().unwrap();
    assert!(matches!(bench.actions()[0], Action::Send(_, to) if to == server(2).address));
}

#[test]
fn after_a_loss_the_next_ones_are_made_up_for_sooner_for_a_while() {
    let mut bench = Harness::connected();
    let _reports = bench.hand_over(&["one", "two", "three"]);
    let mut lose_one = |pause| {
        bench.now += pause;
        let lost = bench.all_sent().into_iter().find(|notice| notice.class != CONTROL_CLASS).unwrap();
        let wait = bench.uplink.unanswered[&lost.uid].deadline - bench.now;
        bench.now += wait;
        for sent in bench.all_sent() {
            bench.answer(&sent, Kind::ServerAck);
        }
        assert!(!bench.uplink.unanswered.contains_key(&lost.uid));
        // The checks of our subscriptions must not count as lost.
        bench.uplink.unanswered.clear();
        wait
    };
    let waits = [Duration::ZERO, Duration::ZERO, HASTE_LASTS].map(&mut lose_one);
    assert_eq!(waits, [RESEND_AFTER, HASTY_RESEND_AFTER, RESEND_AFTER]);
}

#[test]
fn a_refused_notice_holds_those_behind_it() {
    let mut bench = Harness::connected();
    let mut reports = bench.hand_over(&["one", "two"]);
    let first = bench.sent();
    bench.answer(&first, Kind::ServerNak);
    assert!(matches!(reports[0].try_recv(), Ok(Outcome::Broken(_))));
    assert_eq!(reports[1].try_recv(), Err(TryRecvError::Closed));
    assert!(bench.actions().is_empty());
}

#[test]
fn a_notice_that_is_too_large_holds_nothing_up() {
    let mut bench = Harness::connected();
    let mut reports = bench.hand_over(&[&"x".repeat(500_000), "next"]);
    assert!(matches!(reports[0].try_recv(), Ok(Outcome::Undeliverable(_))));
    assert_eq!(bench.sent().body, b"alice\0next\n");
}

#[test]
fn many_legs_share_a_small_window() {
    let mut bench = Harness::connected();
    let _reports: Vec<_> = (0..200).map(|_| bench.hand_over(&["hello"])).collect();
    let sent = bench.all_sent();
    assert_eq!(sent.len(), IN_FLIGHT);
    bench.answer(&sent[0], Kind::ServerAck);
    assert_eq!(bench.all_sent().len(), 1);
}

#[test]
fn a_new_ticket_is_introduced_and_renewed_if_it_is_refused() {
    let mut bench = Harness::connected();
    bench.uplink.handle_signer(bench.now, Ok(Box::new(Unsigned)));
    let subscribe = bench.sent();
    assert_eq!(subscribe.opcode, b"SUBSCRIBE_NODEFS");
    bench.answer(&subscribe, Kind::ServerNak);
    assert!(matches!(bench.actions()[..], [Action::Down(_), Action::RenewTicket]));
}

#[test]
fn without_a_ticket_nothing_is_sent() {
    let mut bench = Harness::connected();
    bench.uplink.handle_signer(bench.now, Err(TicketError::Store(StoreError::Busy)));
    let mut reports = bench.hand_over(&["hello"]);
    assert!(matches!(bench.actions()[..], [Action::Down(UplinkError::Ticket(TicketError::Store(_)))]));
    assert_eq!(bench.uplink.deadline(), None);
    assert_eq!(reports[0].try_recv(), Err(TryRecvError::Closed));
}
