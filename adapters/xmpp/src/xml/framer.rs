//! Cutting a stream into its children, by counting tags and nothing more.

use std::io;

use bytes::{Buf, BytesMut};
use tokio_util::codec::Decoder;

use super::tree::parse_stanza;
use super::{Element, INITIAL_CAPACITY, MAX_DEPTH};

#[derive(Debug, PartialEq)]
pub(crate) enum Frame {
    Whole(Element),
    /// Elements that were nested too deep have been left out.
    Pruned(Element),
    /// The stanza is too large or not well-formed. Its opening tag may still say what it was.
    Unreadable(Option<Element>),
    EndOfStream,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Inside {
    #[default]
    Text,
    NewTag,
    OpeningTag,
    Quotes(u8),
    ClosingTag,
    NewSection,
    /// This is CDATA or a comment, which ends with this byte twice and then `>`.
    Section(u8),
    Instruction,
}

/// The framer cuts a stream into stanzas. Its input must start after the stream's header.
///
/// It buffers at most `max_stanza_bytes`. Beyond that it still counts tags, so a bad stanza never
/// harms the next one.
#[derive(Debug, Default)]
pub(crate) struct Framer {
    max_stanza_bytes: usize,
    inside: Inside,
    last_two: [u8; 2],
    depth: usize,
    stanza: Vec<u8>,
    tag_start: usize,
    head_end: Option<usize>,
    too_deep_from: Option<usize>,
    is_too_large: bool,
    is_pruned: bool,
}

impl Decoder for Framer {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Frame>> {
        for index in 0..input.len() {
            if let Some(frame) = self.take(input[index]) {
                input.advance(index + 1);
                return Ok(Some(frame));
            }
        }
        input.advance(input.len());
        Ok(None)
    }
}

impl Framer {
    pub(crate) fn new(max_stanza_bytes: usize) -> Self {
        Self {
            max_stanza_bytes,
            stanza: Vec::with_capacity(INITIAL_CAPACITY),
            ..Self::default()
        }
    }

    fn take(&mut self, byte: u8) -> Option<Frame> {
        if self.depth == 0 && self.inside == Inside::Text {
            // Blanks between stanzas only keep the connection alive.
            self.stanza.clear();
        }
        self.is_too_large |= self.stanza.len() == self.max_stanza_bytes;
        if !self.is_too_large {
            self.stanza.push(byte);
        }
        let before = self.last_two;
        self.last_two = [before[1], byte];
        let was = self.inside;
        let mut frame = None;
        self.inside = match (was, byte) {
            (Inside::Text, b'<') => {
                self.tag_start = self.stanza.len() - 1;
                Inside::NewTag
            }
            (Inside::NewTag, b'/') => Inside::ClosingTag,
            (Inside::NewTag, b'!') => Inside::NewSection,
            (Inside::NewTag, b'?') => Inside::Instruction,
            (Inside::NewTag, _) => Inside::OpeningTag,
            (Inside::OpeningTag, b'\'' | b'"') => Inside::Quotes(byte),
            (Inside::Quotes(quote), _) if byte == quote => Inside::OpeningTag,
            (Inside::OpeningTag, b'>') => {
                self.open();
                if before[1] == b'/' {
                    frame = self.close();
                }
                Inside::Text
            }
            (Inside::ClosingTag, b'>') => {
                frame = self.close();
                Inside::Text
            }
            (Inside::NewSection, b'[') => Inside::Section(b']'),
            (Inside::NewSection, _) => Inside::Section(b'-'),
            (Inside::Section(end), b'>') if before == [end, end] => Inside::Text,
            (Inside::Instruction, b'>') if before[1] == b'?' => Inside::Text,
            _ => was,
        };
        frame
    }

    fn open(&mut self) {
        self.head_end.get_or_insert(self.stanza.len() - 1);
        if self.depth == MAX_DEPTH {
            self.too_deep_from = Some(self.tag_start);
        }
        self.depth += 1;
    }

    fn close(&mut self) -> Option<Frame> {
        let Some(depth) = self.depth.checked_sub(1) else {
            return Some(Frame::EndOfStream);
        };
        self.depth = depth;
        if depth == MAX_DEPTH
            && let Some(start) = self.too_deep_from.take()
        {
            self.stanza.truncate(start);
            self.is_pruned = true;
        }
        if depth > 0 {
            return None;
        }
        let complete = std::mem::replace(self, Self::new(self.max_stanza_bytes));
        Some(complete.finish())
    }

    fn finish(self) -> Frame {
        let head = || parse_stanza(&[self.stanza.get(..self.head_end?)?, b"/>"].concat());
        let whole = if self.is_too_large {
            None
        } else {
            parse_stanza(&self.stanza)
        };
        match whole {
            Some(stanza) if self.is_pruned => Frame::Pruned(stanza),
            Some(stanza) => Frame::Whole(stanza),
            None => Frame::Unreadable(head()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::{descendants, stanza};

    const MAX_STANZA_BYTES: usize = 1 << 20;

    fn frames(stream: &[u8], chunk: usize) -> Vec<Frame> {
        let mut framer = Framer::new(MAX_STANZA_BYTES);
        let mut frames = Vec::new();
        for chunk in stream.chunks(chunk) {
            let mut input = BytesMut::from(chunk);
            frames.extend(std::iter::from_fn(|| framer.decode(&mut input).unwrap()));
        }
        frames
    }

    /// What a stanza becomes, given that the one behind it is unharmed.
    fn first_of_two(first: &[u8]) -> Frame {
        let [first, second] = frames(&[first, b"<r/>"].concat(), 4096).try_into().unwrap();
        assert_eq!(second, Frame::Whole(stanza("<r/>")));
        first
    }

    #[test]
    fn stanzas_are_found_however_the_bytes_arrive() {
        let stanzas = [
            "<a b='/>' c=\"'\"/>",
            "<a>é<![CDATA[</a>]]]><!-- </a> --><b/></a>",
            "<stream:error></stream:error>",
        ];
        let stream = format!(" {}\n</stream:stream>", stanzas.join(" \n"));
        let expected: Vec<_> = stanzas
            .map(stanza)
            .map(Frame::Whole)
            .into_iter()
            .chain([Frame::EndOfStream])
            .collect();
        for chunk in 1..stream.len() {
            assert_eq!(frames(stream.as_bytes(), chunk), expected);
        }
    }

    #[test]
    fn what_lies_too_deep_is_left_out_and_the_rest_is_kept() {
        let deep = format!(
            "<message>{}{}<body>hi</body></message>",
            "<a>".repeat(50_000),
            "</a>".repeat(50_000)
        );
        let Frame::Pruned(message) = first_of_two(deep.as_bytes()) else {
            panic!("it was not read")
        };
        assert_eq!(descendants(&message).count(), MAX_DEPTH + 1);
        assert_eq!(
            message.get_child("body", "jabber:client").unwrap().text(),
            "hi"
        );
    }

    #[test]
    fn a_long_attribute_is_read() {
        let long = format!("<message id='{}'/>", "x".repeat(200_000));
        assert_eq!(first_of_two(long.as_bytes()), Frame::Whole(stanza(&long)));
    }

    #[test]
    fn an_unreadable_stanza_still_tells_what_it_was() {
        for inside in [
            b"\xff".to_vec(),
            b"\x01".to_vec(),
            b"<p:unbound/>".to_vec(),
            vec![b'x'; MAX_STANZA_BYTES],
        ] {
            let frame = first_of_two(&[b"<iq id='7'>", &inside[..], b"</iq>"].concat());
            assert_eq!(frame, Frame::Unreadable(Some(stanza("<iq id='7'/>"))));
        }
    }
}
