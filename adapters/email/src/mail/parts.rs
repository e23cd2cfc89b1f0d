//! Walking a mail's MIME parts, within limits.
//!
//! `mail-parser` reads the headers and decodes each leaf. It is not given the whole, because it sets no
//! limit on parts or depth, and recurses into attached mails.

use std::borrow::Cow;

use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::charsets::map::charset_decoder;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::{HeaderName, MessageParser, MimeHeaders};
use quoted_printable::ParseMode;

use super::Flaw;

pub(super) const MAX_HEAD_BYTES: usize = 100 * 1024;
pub(super) const MAX_DEPTH: usize = 16;
pub(super) const MAX_PARTS: usize = 256;

#[derive(Default)]
pub(crate) struct Parts<'a> {
    /// What a reader is shown, in order.
    pub(crate) texts: Vec<Part<'a>>,
    /// The same in other forms.
    pub(crate) alternatives: Vec<Part<'a>>,
    pub(crate) attachments: Vec<Part<'a>>,
}

#[derive(Default)]
pub(crate) struct Part<'a> {
    /// In lower case, and without parameters.
    pub(crate) media_type: String,
    pub(crate) charset: Option<String>,
    pub(crate) file_name: Option<String>,
    pub(crate) content_id: Option<String>,
    pub(super) flow: Option<Flow>,
    is_attached: bool,
    boundary: Option<String>,
    encoding: String,
    body: &'a [u8],
}

/// RFC 3676: lines that end in a space go on in the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    KeepsSpace,
    DeletesSpace,
}

impl<'a> Parts<'a> {
    pub(super) fn of(data: &'a [u8]) -> Result<Self, Flaw> {
        Self::walk(data, 0, &mut 0)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Part<'a>> {
        self.texts.iter().chain(&self.alternatives).chain(&self.attachments)
    }

    fn walk(data: &'a [u8], depth: usize, count: &mut usize) -> Result<Self, Flaw> {
        *count += 1;
        match (depth > MAX_DEPTH, *count > MAX_PARTS) {
            (true, _) => return Err(Flaw::TooDeep),
            (_, true) => return Err(Flaw::TooManyParts),
            _ => {}
        }
        let part = Part::read(data)?;
        let pieces = part.boundary.as_deref().map(|boundary| split(part.body, boundary)).unwrap_or_default();
        let mut children: Vec<Self> =
            pieces.into_iter().map(|piece| Self::walk(piece, depth + 1, count)).collect::<Result<_, _>>()?;
        let mut joined = Self::default();
        match &*part.media_type {
            "multipart/alternative" if !children.is_empty() => {
                let chosen = (0..children.len()).min_by_key(|place| children[*place].rank());
                for (_, other) in children.iter_mut().enumerate().filter(|(place, _)| Some(*place) != chosen) {
                    other.alternatives.append(&mut other.texts);
                }
            }
            _ if !children.is_empty() => {}
            _ if part.is_shown() && (depth == 0 || part.file_name.is_none()) => joined.texts.push(part),
            _ => joined.attachments.push(part),
        }
        for mut child in children {
            joined.texts.append(&mut child.texts);
            joined.alternatives.append(&mut child.alternatives);
            joined.attachments.append(&mut child.attachments);
        }
        Ok(joined)
    }

    /// Among alternatives the lowest is taken: plain text, unless it is blank.
    fn rank(&self) -> (bool, bool) {
        (self.texts.iter().all(|part| part.bytes().trim_ascii().is_empty()), self.texts.iter().any(Part::is_html))
    }
}

impl<'a> Part<'a> {
    fn read(whole: &'a [u8]) -> Result<Self, Flaw> {
        let (head, body) = split_head(whole)?;
        let plain = Self { media_type: "text/plain".into(), body, ..Self::default() };
        let message = MessageParser::default().parse_headers(head);
        let Some(headers) = message.as_ref().and_then(|message| message.parts.first()) else { return Ok(plain) };
        let content_type = headers.content_type();
        let attribute = |name: &str| content_type.and_then(|it| it.attribute(name));
        let says = |name: &str, value: &str| attribute(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
        let flow = if says("delsp", "yes") { Flow::DeletesSpace } else { Flow::KeepsSpace };
        let media_type = content_type.map(|it| format!("{}/{}", it.ctype(), it.subtype().unwrap_or("plain")));
        let first_word = media_type.as_deref().and_then(|written| written.split_whitespace().next());
        let media_type = first_word.map_or(plain.media_type, str::to_ascii_lowercase);
        Ok(Self {
            charset: attribute("charset").map(str::to_owned),
            file_name: headers.attachment_name().map(str::to_owned),
            content_id: headers.content_id().map(str::to_owned),
            flow: says("format", "flowed").then_some(flow),
            is_attached: headers.content_disposition().is_some_and(|it| it.is_attachment()),
            boundary: attribute("boundary").filter(|_| media_type.starts_with("multipart/")).map(str::to_owned),
            encoding: headers.content_transfer_encoding().unwrap_or_default().to_ascii_lowercase(),
            media_type,
            ..plain
        })
    }

    pub(crate) fn is_html(&self) -> bool {
        self.media_type == "text/html"
    }

    /// A multipart that holds no part is text that its sender mislabelled.
    fn is_shown(&self) -> bool {
        let is_text = self.is_html() || self.media_type == "text/plain" || self.media_type.starts_with("multipart/");
        is_text && !self.is_attached
    }

    /// Without its transfer encoding. A broken one is left on.
    pub(crate) fn bytes(&self) -> Cow<'a, [u8]> {
        let decoded = match &*self.encoding {
            "base64" => base64_decode(self.body).or_else(|| base64_decode(before_footer(self.body))),
            // The first forgives a stray `=`, and the second raw 8-bit text.
            "quoted-printable" if self.body.is_ascii() => quoted_printable::decode(self.body, ParseMode::Robust).ok(),
            "quoted-printable" => quoted_printable_decode(self.body),
            _ => None,
        };
        decoded.map_or(self.body.into(), Cow::Owned)
    }

    /// Of a part that is shown.
    pub(crate) fn text(&self) -> String {
        // Cron names ASCII so when it has no locale, whatever the job printed.
        let charset = self.charset.as_ref().filter(|name| !name.to_ascii_uppercase().starts_with("ANSI_X3"));
        let (decode, bytes) = (charset.and_then(|name| charset_decoder(name.as_bytes())), self.bytes());
        decode.map_or_else(|| String::from_utf8_lossy(&bytes).into(), |decode| decode(&bytes)).replace("\r\n", "\n")
    }
}

/// Mail servers add a footer to base64 as if it were text.
fn before_footer(body: &[u8]) -> &[u8] {
    let is_encoded =
        |line: &&[u8]| line.trim_ascii().iter().all(|it| it.is_ascii_alphanumeric() || b"+/=".contains(it));
    &body[..body.split_inclusive(|byte| *byte == b'\n').take_while(is_encoded).map(<[u8]>::len).sum()]
}

/// The headers with their empty line, and the body. Some devices send no headers, no empty line, or stray lines.
pub(super) fn split_head(data: &[u8]) -> Result<(&[u8], &[u8]), Flaw> {
    let is_mbox = data.starts_with(b"From ") && !data.starts_with(b"From :");
    let data = &data[data.iter().position(|byte| *byte == b'\n').filter(|_| is_mbox).map_or(0, |end| end + 1)..];
    // Unless an empty line shows where headers end, "Error: no paper" must not be taken for one.
    let (mut at, mut end_of_known, mut is_in_known) = (0, 0, false);
    for line in data.split_inclusive(|byte| *byte == b'\n') {
        let is_folded = matches!(line, [b' ' | b'\t', ..]);
        at += line.len();
        match line {
            b"\r\n" | b"\n" if end_of_known > 0 || at == line.len() => return Ok(data.split_at(at)),
            b"\r\n" | b"\n" => break,
            _ if at > MAX_HEAD_BYTES && end_of_known > 0 => return Err(Flaw::LongHead),
            _ if at > MAX_HEAD_BYTES => break,
            _ => is_in_known = if is_folded { is_in_known } else { is_known_field(line) },
        }
        end_of_known = if is_in_known { at } else { end_of_known };
    }
    Ok(data.split_at(end_of_known))
}

fn is_known_field(line: &[u8]) -> bool {
    let name = line.iter().position(|byte| *byte == b':').and_then(|colon| str::from_utf8(&line[..colon]).ok());
    let is_known = |name: &str| {
        name.contains('-') || HeaderName::parse(name).is_some_and(|name| !matches!(name, HeaderName::Other(_)))
    };
    name.map(str::trim_end).is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_graphic()) && is_known(name))
}

/// At most one more piece than is allowed.
fn split<'a>(body: &'a [u8], boundary: &str) -> Vec<&'a [u8]> {
    let (mut pieces, mut start, mut at) = (Vec::new(), None, 0);
    for line in body.split_inclusive(|byte| *byte == b'\n') {
        let rest = line.strip_prefix(b"--").and_then(|line| line.strip_prefix(boundary.as_bytes()));
        if let Some(rest @ (b"" | b"--")) = rest.map(<[u8]>::trim_ascii_end) {
            pieces
                .extend(start.map(|start| &body[start..at]).map(|piece| piece.strip_suffix(b"\r\n").unwrap_or(piece)));
            if rest == b"--" || pieces.len() > MAX_PARTS {
                return pieces;
            }
            start = Some(at + line.len());
        }
        at += line.len();
    }
    pieces.extend(start.map(|start| &body[start..]));
    pieces
}
