//! A mail as it is sent. Its files stay in the store until the relay takes them, a chunk at a time.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use windrose_core::log::FileContent;
use windrose_core::log::store::StoreError;

/// So many bytes fill a line of base64.
const LINE_BYTES: usize = 57;
/// RFC 5321 allows no longer line, without its end.
const MAX_LINE_BYTES: usize = 998;

/// Each line ends in CRLF.
#[derive(Clone, Default)]
pub(super) struct Wire(Vec<Piece>);

#[derive(Clone)]
pub(super) enum Piece {
    Text(String),
    File(FileContent, Encoding),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Base64,
    SevenBit,
}

impl From<String> for Wire {
    fn from(text: String) -> Self {
        Self(vec![Piece::Text(text)])
    }
}

impl Wire {
    pub(super) fn push(&mut self, piece: Piece) {
        self.0.push(piece);
    }

    pub(super) fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(super) fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub(super) fn has_files(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::File(..)))
    }

    /// Counts as RFC 1870 does.
    pub(super) fn size(&self) -> u64 {
        let size_of = |piece: &Piece| match piece {
            Piece::Text(text) => text.len() as u64,
            Piece::File(file, Encoding::SevenBit) => file.size,
            Piece::File(file, Encoding::Base64) => {
                file.size.div_ceil(3) * 4 + file.size.div_ceil(LINE_BYTES as u64) * 2
            }
        };
        self.0.iter().map(size_of).sum()
    }
}

/// Tells whether a file can be sent as it is: in short lines of ASCII, with no bare CR or LF.
pub(super) async fn is_seven_bit(file: &FileContent) -> Result<bool, StoreError> {
    let mut chunks = file.read(0..file.size);
    let mut line_bytes = 0;
    let mut follows_cr = false;
    while let Some(chunk) = chunks.try_next().await? {
        for byte in chunk {
            match byte {
                b'\n' if follows_cr => line_bytes = 0,
                _ if follows_cr => return Ok(false),
                0 | b'\n' | 0x80.. => return Ok(false),
                b'\r' => {}
                _ if line_bytes == MAX_LINE_BYTES => return Ok(false),
                _ => line_bytes += 1,
            }
            follows_cr = byte == b'\r';
        }
    }
    Ok(!follows_cr)
}

/// Writes what follows DATA, however its input is split.
#[derive(Default)]
pub(super) struct DataWriter {
    pub(super) output: Vec<u8>,
    is_in_line: bool,
    /// These bytes do not fill a line of base64 yet.
    unencoded: Vec<u8>,
}

impl DataWriter {
    /// Doubles each dot that starts a line.
    pub(super) fn write_text(&mut self, text: &[u8]) {
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            if !self.is_in_line && line.starts_with(b".") {
                self.output.push(b'.');
            }
            self.output.extend_from_slice(line);
            self.is_in_line = !line.ends_with(b"\n");
        }
    }

    pub(super) fn write_file(&mut self, chunk: &[u8], encoding: Encoding) {
        match encoding {
            Encoding::SevenBit => self.write_text(chunk),
            Encoding::Base64 => {
                self.unencoded.extend_from_slice(chunk);
                self.encode(self.unencoded.len() / LINE_BYTES * LINE_BYTES);
            }
        }
    }

    pub(super) fn end_file(&mut self) {
        self.encode(self.unencoded.len());
    }

    fn encode(&mut self, count: usize) {
        let encoded = BASE64_STANDARD.encode(&self.unencoded[..count]);
        for line in encoded.as_bytes().chunks(LINE_BYTES / 3 * 4) {
            self.output.extend_from_slice(line);
            self.output.extend_from_slice(b"\r\n");
        }
        self.unencoded.drain(..count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_does_not_depend_on_the_chunks() {
        let file = b".a\r\n.\r\nb.c\r\n".repeat(11);
        let written = |size: usize, encoding| {
            let mut writer = DataWriter::default();
            for chunk in file.chunks(size) {
                writer.write_file(chunk, encoding);
            }
            writer.end_file();
            String::from_utf8(writer.output).unwrap()
        };
        let encoded = BASE64_STANDARD.encode(&file);
        let lines = format!(
            "{}\r\n{}\r\n{}\r\n",
            &encoded[..76],
            &encoded[76..152],
            &encoded[152..]
        );
        for size in 1..=file.len() {
            assert_eq!(written(size, Encoding::Base64), lines);
            assert_eq!(
                written(size, Encoding::SevenBit),
                "..a\r\n..\r\nb.c\r\n".repeat(11)
            );
        }
    }
}
