//! What `tests/fuzz` checks of this adapter's parsers. Not part of the promised interface.

use bytes::BytesMut;
use tokio_util::codec::Decoder;
use windrose_core::testing::FuzzTarget;

use crate::xml::{Frame, Framer, serialize};

pub const TARGETS: [FuzzTarget; 1] = [FuzzTarget {
    name: "xmpp-stream",
    check: stream,
    seeds: &[b"<message to='a' xml:lang=\"b\"><x:c xmlns:x='d' x:e='/>'>&lt;&#10;<![CDATA[</a>]]><!-- f --></x:c></message> <r/>"],
}];

fn stream(bytes: &[u8]) {
    let found = frames(bytes, 4096);
    assert_eq!(frames(bytes, 3), found);
    for frame in found {
        // What others sent is passed on, and must not break our own stream.
        if let Frame::Whole(stanza) | Frame::Pruned(stanza) = frame {
            assert!(matches!(
                frames(&serialize(&stanza), 4096)[..],
                [] | [Frame::Whole(_)]
            ));
        }
    }
}

fn frames(stream: &[u8], chunk: usize) -> Vec<Frame> {
    let mut framer = Framer::new(1 << 20);
    let mut frames = Vec::new();
    for mut input in stream.chunks(chunk).map(BytesMut::from) {
        frames.extend(std::iter::from_fn(|| framer.decode(&mut input).ok()?));
    }
    frames
}

#[test]
fn targets_hold_near_their_seeds() {
    for target in &TARGETS {
        target.check_near_seeds();
    }
}
