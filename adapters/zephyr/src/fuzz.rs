//! What `tests/fuzz` checks of this adapter's parsers. Not part of the promised interface.

use std::path::Path;
use std::time::Instant;

use windrose_core::testing::FuzzTarget;

use crate::import::{acl, lines_in};
use crate::wire::{MAX_BODY, Notice, Progress, Reassembly, ReceivedNotice};
use crate::{markup, naming};

const FRAGMENTS: &[u8] =
    b"ZEPH0.2\x000x00000011\x000x00000002\x000x7F000001 0x00000001 0x00000001\x000x0001\x000x00000000\x00\
    0x00000000\0\0help\0i\0\0alice\0\0\0Z\xff\xf0\x000/4\0\0ab\x1e\
    ZEPH0.2\x000x00000011\x000x00000002\x000x7F000001 0x00000001 0x00000002\x000x0001\x000x00000000\x00\
    0x00000000\0\0help\0i\0\0alice\0\0\0\x002/4\x000x7F000001 0x00000001 0x00000001\0cd";

pub const TARGETS: [FuzzTarget; 3] = [
    FuzzTarget {
        name: "zephyr-datagrams",
        check: datagrams,
        seeds: &[FRAGMENTS],
    },
    FuzzTarget {
        name: "zephyr-markup",
        check: marked_up,
        seeds: &[b"@b(a @color(red)@{b}) @@ @i<c"],
    },
    FuzzTarget {
        name: "zephyr-acl",
        check: acl_file,
        seeds: &[b"\xef\xbb\xbf*.*@*\r\n!a/b@R\n@10.0.0.0/8\n"],
    },
];

fn datagrams(bytes: &[u8]) {
    let mut reassembly = Reassembly::new();
    let now = Instant::now();
    for (notice, _) in bytes.split(|byte| *byte == 0x1e).flat_map(Notice::parse) {
        assert_eq!(
            Notice::parse(&notice.encode())
                .ok()
                .map(|(again, _)| again)
                .as_ref(),
            Some(&notice)
        );
        if let Ok(channel) = naming::channel_of(&notice.class, &notice.instance) {
            let _ = naming::names_of(&channel);
        }
        if notice.is_fragment()
            && let Progress::Whole(ReceivedNotice { notice, .. }) = reassembly.handle_fragment(
                now,
                ReceivedNotice {
                    notice,
                    verified: false,
                    acks: Vec::new(),
                },
            )
        {
            assert!(notice.body.len() <= MAX_BODY);
        }
    }
}

fn marked_up(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(markup::render(&text).len() <= text.len());
    assert_eq!(markup::render(&markup::escape(&text)), text);
}

fn acl_file(bytes: &[u8]) {
    let lines = lines_in(bytes, Path::new("acl")).unwrap_or_default();
    let list = acl::list_of(&lines);
    assert!(
        list.result.len() == lines.len() || !list.remarks.is_empty(),
        "a line was left out in silence"
    );
}

#[test]
fn targets_hold_near_their_seeds() {
    for target in &TARGETS {
        target.check_near_seeds();
    }
}
