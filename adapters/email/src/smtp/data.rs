//! Reading a message up to its final dot.

/// Only CRLF, dot, CRLF ends the data. A bare CR or LF is kept as a line's end, and ends nothing
/// else, so that no second message can be smuggled in.
pub(crate) struct DataReader {
    data: Vec<u8>,
    max_bytes: usize,
    size: usize,
    position: Position,
    last_bytes: [u8; 4],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    LineStart,
    Dot,
    DotCr,
    InLine,
    Cr,
}

impl DataReader {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self {
            data: Vec::new(),
            max_bytes,
            size: 0,
            position: Position::LineStart,
            last_bytes: *b"\0\0\r\n",
        }
    }

    /// Returns how many of the bytes belong to the message, if it ends among them.
    pub(crate) fn handle(&mut self, bytes: &[u8]) -> Option<usize> {
        let before = self.data.len();
        let mut end = None;
        for (index, byte) in bytes.iter().enumerate() {
            if self.take(*byte) {
                end = Some(index + 1);
                break;
            }
        }
        for byte in bytes.iter().rev().take(self.last_bytes.len()).rev() {
            self.last_bytes.rotate_left(1);
            self.last_bytes[3] = *byte;
        }
        self.size = self.size.saturating_add(self.data.len() - before);
        if self.is_too_long() {
            self.data = Vec::new();
        }
        end
    }

    /// Tells whether the last line was a dot, which would have ended the data but for a bare LF.
    pub(crate) fn seems_ended(&self) -> bool {
        self.last_bytes.ends_with(b"\n.\n") || self.last_bytes.ends_with(b"\n.\r\n")
    }

    /// What is too long is still read to its end, and dropped.
    pub(crate) fn is_too_long(&self) -> bool {
        self.size > self.max_bytes
    }

    /// Gives what has been read of the message since the last call.
    pub(crate) fn take_data(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.data)
    }

    /// Tells whether that was the last byte.
    fn take(&mut self, byte: u8) -> bool {
        if matches!(self.position, Position::InLine) && !matches!(byte, b'\r' | b'\n') {
            self.data.push(byte);
            return false;
        }
        let (position, kept): (_, &[u8]) = match (self.position, byte) {
            (Position::DotCr, b'\n') => return true,
            (Position::LineStart, b'.') => (Position::Dot, b""),
            (Position::Dot, b'\r') => (Position::DotCr, b""),
            (Position::Cr, b'\n') => (Position::LineStart, b"\r\n"),
            (Position::Cr | Position::DotCr, b'\r') => (Position::Cr, b""),
            (Position::Cr | Position::DotCr, _) => (Position::InLine, &[b'\r', b'\n', byte]),
            (_, b'\r') => (Position::Cr, b""),
            (_, b'\n') => (Position::InLine, b"\r\n"),
            _ => (Position::InLine, &[byte]),
        };
        self.data.extend_from_slice(kept);
        self.position = position;
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The message and what follows it, which must be the same however the bytes are split.
    fn read(sent: &str, max_bytes: usize) -> (Option<String>, &str) {
        let in_chunks = |size: usize| {
            let mut reader = DataReader::new(max_bytes);
            let end = sent
                .as_bytes()
                .chunks(size)
                .enumerate()
                .find_map(|(at, chunk)| Some(at * size + reader.handle(chunk)?));
            (
                (!reader.is_too_long()).then(|| String::from_utf8(reader.take_data()).unwrap()),
                &sent[end.unwrap()..],
            )
        };
        for size in 2..=sent.len() {
            assert_eq!(in_chunks(size), in_chunks(1));
        }
        in_chunks(1)
    }

    #[test]
    fn dots_are_unstuffed_and_the_rest_is_left_for_the_next_command() {
        assert_eq!(
            read("..a\r\n..\r\n.\r\nQUIT", 99),
            (Some(".a\r\n.\r\n".into()), "QUIT")
        );
        assert_eq!(read(".\r\nQUIT", 99), (Some(String::new()), "QUIT"));
    }

    #[test]
    fn no_lookalike_ends_the_data() {
        for lookalike in [
            "\n.\n",
            "\n.\r\n",
            "\r\n.\n",
            "\r.\r",
            "\r.\r\n",
            "\r\n.\r",
            "\r\n.\r\r\n",
            "\r\n\0.\r\n",
        ] {
            let sent = format!("a{lookalike}MAIL FROM:<x>\r\n.\r\nQUIT");
            let (data, rest) = read(&sent, 99);
            assert!(
                data.unwrap().ends_with("\r\nMAIL FROM:<x>\r\n") && rest == "QUIT",
                "{lookalike:?}"
            );
        }
    }

    #[test]
    fn what_is_too_long_is_read_to_its_end_and_dropped() {
        assert_eq!(
            read("123\r\n.\r\nQUIT", 5),
            (Some("123\r\n".into()), "QUIT")
        );
        assert_eq!(read("1234\r\n5\r\n.\r\nQUIT", 5), (None, "QUIT"));
    }
}
