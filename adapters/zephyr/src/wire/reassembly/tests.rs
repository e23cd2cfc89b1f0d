use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::wire::Fragments;

const SECOND: Duration = Duration::from_secs(1);

fn body() -> Vec<u8> {
    (0..3000_u32).map(|index| (index % 251) as u8).collect()
}

fn fragments() -> Vec<Notice> {
    Fragments::new(
        Notice {
            body: body(),
            ..Notice::default()
        },
        480,
    )
    .unwrap()
    .collect()
}

fn arrival(notice: &Notice) -> ReceivedNotice {
    let acks = vec![PendingAck::for_datagram(
        notice,
        ([127, 0, 0, 1], 2103).into(),
    )];
    ReceivedNotice {
        notice: notice.clone(),
        verified: true,
        acks,
    }
}

fn first_whole(arrivals: impl IntoIterator<Item = ReceivedNotice>) -> Option<ReceivedNotice> {
    let mut reassembly = Reassembly::new();
    let now = Instant::now();
    arrivals
        .into_iter()
        .find_map(|arrival| match reassembly.handle_fragment(now, arrival) {
            Progress::Whole(whole) => Some(whole),
            _ => None,
        })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn fragments_join_in_any_order_and_with_repeats(
        order in Just([fragments(), fragments()].concat()).prop_shuffle(),
    ) {
        let whole = first_whole(order.iter().map(arrival)).unwrap();
        prop_assert_eq!(whole.notice.body, body());
        prop_assert_eq!((whole.verified, whole.acks.len()), (true, fragments().len()));
    }
}

#[test]
fn fragments_that_overlap_or_are_empty_give_each_byte_once() {
    let cuts = [(4, 9), (0, 0), (2, 3), (0, 2), (8, 12), (0, 1), (1, 6)];
    let cut = |((offset, end), serial): ((usize, usize), u8)| {
        let part = Some(Part { offset, total: 12 });
        let body = body()[offset..end].to_vec();
        arrival(&Notice {
            uid: Uid([serial; 12]),
            part,
            body,
            ..Notice::default()
        })
    };
    let whole = first_whole(cuts.into_iter().zip(0..).map(cut)).unwrap();
    assert_eq!(
        (&whole.notice.body[..], whole.acks.len()),
        (&body()[..12], cuts.len())
    );
}

#[test]
fn a_set_resumes_from_what_was_released_and_the_rest_completes_it() {
    let mut reassembly = Reassembly::of_deliveries();
    let start = Instant::now();
    let fragments = fragments();
    let key = Reassembly::key(&fragments[0]);
    for fragment in fragments[..3].iter() {
        assert_eq!(deliver(&mut reassembly, start, fragment), 0);
    }
    let released: Vec<_> = [2, 4]
        .into_iter()
        .flat_map(|second| reassembly.release(start + SECOND * second, key, true))
        .collect();
    let mut restarted = Reassembly::of_deliveries();
    restarted.resume(start, key, released.into_iter());
    let progress: Vec<_> = fragments[3..]
        .iter()
        .map(|fragment| restarted.handle_fragment(start, arrival(fragment)))
        .collect();
    assert!(matches!(&progress[..], [.., Progress::Whole(whole)] if whole.notice.body == body()));
}

#[test]
fn one_unverified_fragment_makes_the_whole_unverified() {
    let mut arrivals: Vec<_> = fragments().iter().map(arrival).collect();
    arrivals[2].verified = false;
    assert!(!first_whole(arrivals).unwrap().verified);
}

#[test]
fn another_sender_cannot_fill_a_hole() {
    let mut fragments = fragments();
    fragments[2].sender = b"mallory".into();
    assert!(first_whole(fragments.iter().map(arrival)).is_none());
}

#[test]
fn a_set_is_abandoned_ten_seconds_after_its_last_progress() {
    let mut reassembly = Reassembly::new();
    let start = Instant::now();
    let fragments = fragments();
    for (at, index) in [(0, 0), (5, 1), (9, 1)] {
        reassembly.handle_fragment(start + SECOND * at, arrival(&fragments[index]));
    }
    assert!(reassembly.poll_abandoned(start + SECOND * 14).is_none());
    assert_eq!(
        reassembly
            .poll_abandoned(start + SECOND * 15)
            .unwrap()
            .acks
            .len(),
        2
    );
    assert_eq!((reassembly.deadline(), reassembly.held), (None, 0));
}

/// Takes a fragment as the client does, and counts the acknowledgements that it releases.
fn deliver(reassembly: &mut Reassembly, now: Instant, fragment: &Notice) -> usize {
    let key = Reassembly::key(fragment);
    let is_repeat = reassembly.holds(key, fragment.uid);
    reassembly.handle_fragment(now, arrival(fragment));
    reassembly.release(now, key, is_repeat).len()
}

/// The first fragment comes at each of these seconds. Gives the seconds of its acknowledgement
/// and of the set's end.
fn fate_of_a_delivery(copies: &[u32]) -> (u32, u32) {
    let mut reassembly = Reassembly::of_deliveries();
    let start = Instant::now();
    let fragment = &fragments()[0];
    let mut acknowledged = None;
    for (second, now) in (0..).map(|second| (second, start + SECOND * second)) {
        for _ in copies.iter().filter(|at| **at == second) {
            if deliver(&mut reassembly, now, fragment) > 0 {
                acknowledged.get_or_insert(second);
            }
        }
        if reassembly.poll_abandoned(now).is_some() {
            return (acknowledged.unwrap_or(second), second);
        }
    }
    unreachable!()
}

#[test]
fn part_of_a_delivery_is_acknowledged_only_after_two_rounds_of_resends_however_late() {
    assert_eq!(fate_of_a_delivery(&[0, 0, 0, 2, 2, 4]), (4, 14));
    assert_eq!(fate_of_a_delivery(&[0, 64, 192]), (192, 202));
    assert_eq!(fate_of_a_delivery(&[0, 0]), (1100, 1100));
}

#[test]
fn a_trickle_of_new_fragments_does_not_keep_a_waiting_server_unanswered() {
    let mut reassembly = Reassembly::of_deliveries();
    let start = Instant::now();
    let fragments = fragments();
    let released = [(0, 0), (2, 1), (2, 0), (4, 2), (4, 0)].map(|(second, index)| {
        deliver(&mut reassembly, start + SECOND * second, &fragments[index])
    });
    assert_eq!(released, [0, 0, 0, 0, 3]);
}

#[test]
fn a_late_fragment_of_a_settled_notice_starts_no_new_set() {
    let mut reassembly = Reassembly::new();
    let fragments = fragments();
    reassembly.settle(Reassembly::key(&fragments[0]));
    assert!(matches!(
        reassembly.handle_fragment(Instant::now(), arrival(&fragments[3])),
        Progress::Repeat(_)
    ));
}

#[test]
fn fragments_outside_the_limits_are_not_held() {
    for (offset, total) in [(0, MAX_BODY + 1), (usize::MAX, 500), (499, 500)] {
        let notice = Notice {
            part: Some(Part { offset, total }),
            body: vec![0; 2],
            ..Notice::default()
        };
        let progress = Reassembly::new().handle_fragment(Instant::now(), arrival(&notice));
        assert!(matches!(progress, Progress::Impossible(_)));
    }
}
