//! Sorting a mail's MIME parts into what is shown and what is attached.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::{ContentType, HeaderName, Message, MessageParser, MimeHeaders, PartType};
use quoted_printable::ParseMode;
use regex::bytes::Regex;
use windrose_core::model::Disposition;
use windrose_core::text::{charset, html};

use super::redaction::holds_token;
use super::{HEAD_ONLY, MailError, WHOLE, encodings};

pub(super) const MAX_HEAD_BYTES: usize = 100 * 1024;
pub(super) const MAX_DEPTH: usize = 16;
pub(super) const MAX_PARTS: usize = 256;
/// `mail-parser` sets no limits. These bound its recursion and its memory, and count the lines of
/// attached mails too.
const MAX_TYPE_LINES: usize = 1024;
const MAX_BOUNDARY_LINES: usize = 100_000;
/// An attached mail that is encoded is copied to be searched, so it counts as this many levels.
const ENCODED_MAIL_DEPTH: usize = 4;
const OTHER_TEXT: [&str; 3] = ["text/plain", "text/markdown", "text/x-markdown"];

#[derive(Default)]
pub(crate) struct Parts<'a> {
    /// A reader is shown these parts, in order.
    pub(crate) texts: Vec<Part<'a>>,
    /// These parts say the same in other forms.
    pub(crate) alternatives: Vec<Part<'a>>,
    pub(crate) attachments: Vec<Part<'a>>,
}

#[derive(Default)]
pub(crate) struct Part<'a> {
    /// The type is in lower case, and without parameters.
    pub(crate) media_type: String,
    pub(crate) charset: Option<String>,
    /// What an invitation asks of a calendar (RFC 6047).
    pub(super) method: Option<String>,
    pub(crate) file_name: Option<String>,
    pub(crate) content_id: Option<String>,
    pub(super) flow: Option<Flow>,
    pub(super) disposition: Option<Disposition>,
    /// A digest shows these of each mail in it, as a heading.
    pub(super) is_heading: bool,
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
    pub(super) fn of(data: &'a [u8]) -> Result<Self, MailError> {
        Self::of_mail(data, 0, &mut 0)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Part<'a>> {
        self.texts
            .iter()
            .chain(&self.alternatives)
            .chain(&self.attachments)
    }

    /// Returns the HTML that says all that the text does. One of several parts is not the whole.
    pub(super) fn html(&self) -> Option<&Part<'a>> {
        if self.texts.len() != 1 {
            return None;
        }
        let mut forms = self.texts.iter().chain(&self.alternatives);
        forms.find(|part| part.is_html())
    }

    /// Returns the charset that the mail's text names.
    pub(super) fn charset(&self) -> Option<String> {
        self.texts.iter().find_map(Part::label)
    }

    fn of_mail(data: &'a [u8], depth: usize, count: &mut usize) -> Result<Self, MailError> {
        let data = without_mbox_line(data);
        let top = Part::read(data)?;
        if !top.is_multipart() {
            return Ok(Self::of_leaf(top, true));
        }
        check_size(data)?;
        // With no transfer encoding to undo, it finds no mail that `check_size` has not seen.
        let parser = MessageParser::new()
            .header_content_type(HeaderName::ContentType)
            .default_header_ignore();
        let outline = without_stray_dashes(data);
        let message = parser.parse(&outline).ok_or(MailError::Unreadable)?;
        Tree {
            data,
            message: &message,
        }
        .sort(0, top, depth, count)
    }

    fn of_leaf(part: Part<'a>, is_whole_body: bool) -> Self {
        if part.is_shown() && (is_whole_body || part.file_name.is_none()) {
            Self {
                texts: vec![part],
                ..Self::default()
            }
        } else {
            Self {
                attachments: vec![part],
                ..Self::default()
            }
        }
    }

    fn append(&mut self, mut other: Self) {
        self.texts.append(&mut other.texts);
        self.alternatives.append(&mut other.alternatives);
        self.attachments.append(&mut other.attachments);
    }

    /// Among alternatives the lowest is taken: plain text, unless it is blank.
    fn rank(&self) -> (bool, bool) {
        (
            self.texts
                .iter()
                .all(|part| part.bytes().trim_ascii().is_empty()),
            self.texts.iter().any(Part::is_html),
        )
    }
}

fn check_size(data: &[u8]) -> Result<(), MailError> {
    let count_starting = |start: &[u8]| {
        let lines = data
            .split(|byte| *byte == b'\n')
            .map(<[u8]>::trim_ascii_start);
        lines.filter(|line| starts_with(line, start)).count()
    };
    if count_starting(b"content-type") > MAX_TYPE_LINES
        || count_starting(b"--") > MAX_BOUNDARY_LINES
    {
        return Err(MailError::TooManyParts);
    }
    Ok(())
}

/// `mail-parser` would end a part at a boundary in the middle of a line, as at `--backup` for the
/// boundary `b`. The copy has the same length, so its offsets hold for the mail.
fn without_stray_dashes(data: &[u8]) -> Vec<u8> {
    let mut copy = data.to_vec();
    let boundaries = boundaries_in(data);
    let mut may_name_boundary = false;
    for line in copy.split_inclusive_mut(|byte| *byte == b'\n') {
        let is_folded = matches!(line, [b' ' | b'\t', ..]);
        may_name_boundary = starts_with(line, b"content-") || (may_name_boundary && is_folded);
        if !may_name_boundary && !may_be_delimiter(line, &boundaries) {
            for dash in line.iter_mut().filter(|byte| **byte == b'-') {
                *dash = b'_';
            }
        }
    }
    copy
}

fn boundaries_in(data: &[u8]) -> HashSet<&[u8]> {
    static PARAMETER: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?i-u)boundary\s*=\s*"?([^";\r\n]+)"#).ok());
    let found = PARAMETER
        .iter()
        .flat_map(|parameter| parameter.captures_iter(data))
        .take(MAX_TYPE_LINES);
    found
        .filter_map(|parameter| Some(parameter.get(1)?.as_bytes().trim_ascii()))
        .collect()
}

/// A line that goes on after a boundary is text.
fn may_be_delimiter(line: &[u8], boundaries: &HashSet<&[u8]>) -> bool {
    let Some(name) = line.trim_ascii_end().strip_prefix(b"--") else {
        return false;
    };
    let is_whole = boundaries.contains(name)
        || name
            .strip_suffix(b"--")
            .is_some_and(|name| boundaries.contains(name));
    is_whole || !boundaries.iter().any(|boundary| name.starts_with(boundary))
}

fn starts_with(line: &[u8], start: &[u8]) -> bool {
    line.get(..start.len())
        .is_some_and(|it| it.eq_ignore_ascii_case(start))
}

/// The structure of one mail.
struct Tree<'a, 'm> {
    data: &'a [u8],
    message: &'m Message<'m>,
}

impl<'a> Tree<'a, '_> {
    fn sort(
        &self,
        id: u32,
        part: Part<'a>,
        depth: usize,
        count: &mut usize,
    ) -> Result<Parts<'a>, MailError> {
        *count += 1;
        if depth > MAX_DEPTH {
            return Err(MailError::TooDeep);
        }
        if *count > MAX_PARTS {
            return Err(MailError::TooManyParts);
        }
        let ids = match self.message.part(id).map(|part| &part.body) {
            Some(PartType::Multipart(ids)) if !ids.is_empty() => ids,
            _ => return Ok(Parts::of_leaf(part, id == 0)),
        };
        let is_digest = part.media_type == "multipart/digest";
        let mut children = Vec::new();
        for &id in ids {
            let Some(raw) = self.message.part(id) else {
                continue;
            };
            let range = raw.offset_header as usize..raw.offset_end as usize;
            let child = Part::read(self.data.get(range).unwrap_or_default())?;
            if is_digest
                && (raw.content_type().is_none() || child.media_type == WHOLE)
                && !child.is_encoded()
            {
                children.push(Self::sort_digested(child.body, depth + 1, count)?);
            } else {
                children.push(self.sort(id, child, depth + 1, count)?);
            }
        }
        if part.media_type == "multipart/alternative" {
            let chosen = (0..children.len()).min_by_key(|index| children[*index].rank());
            for (index, child) in children.iter_mut().enumerate() {
                if Some(index) != chosen {
                    child.alternatives.append(&mut child.texts);
                }
            }
        }
        let mut joined = Parts::default();
        for child in children {
            joined.append(child);
        }
        Ok(joined)
    }

    fn sort_digested(
        mail: &'a [u8],
        depth: usize,
        count: &mut usize,
    ) -> Result<Parts<'a>, MailError> {
        *count += 1;
        let heading = Part {
            media_type: HEAD_ONLY.into(),
            is_heading: true,
            body: split_head(mail)?.0,
            ..Part::default()
        };
        let mut parts = Parts {
            texts: vec![heading],
            ..Parts::default()
        };
        parts.append(Parts::of_mail(mail, depth, count)?);
        Ok(parts)
    }
}

impl<'a> Part<'a> {
    fn read(whole: &'a [u8]) -> Result<Self, MailError> {
        let (head, body) = split_head(whole)?;
        let plain = Self {
            media_type: "text/plain".into(),
            body,
            ..Self::default()
        };
        let head = encodings::headers_in_utf8(head, None);
        let message = MessageParser::default().parse_headers(&head);
        let Some(headers) = message.as_ref().and_then(|message| message.parts.first()) else {
            return Ok(plain);
        };
        let content_type = headers.content_type();
        let attribute = |name: &str| content_type.and_then(|it| it.attribute(name));
        let says = |name: &str, value: &str| {
            attribute(name).is_some_and(|it| it.eq_ignore_ascii_case(value))
        };
        let flow = if says("delsp", "yes") {
            Flow::DeletesSpace
        } else {
            Flow::KeepsSpace
        };
        let media_type =
            content_type.map(|it| format!("{}/{}", it.ctype(), it.subtype().unwrap_or("plain")));
        let first_word = media_type
            .as_deref()
            .and_then(|written| written.split_whitespace().next());
        let media_type = first_word.map_or(plain.media_type, str::to_ascii_lowercase);
        Ok(Self {
            charset: attribute("charset").map(str::to_owned),
            method: attribute("method").map(str::to_owned),
            file_name: headers.attachment_name().map(str::to_owned),
            content_id: headers.content_id().map(str::to_owned),
            flow: says("format", "flowed").then_some(flow),
            disposition: headers.content_disposition().and_then(disposition_in),
            encoding: headers
                .content_transfer_encoding()
                .unwrap_or_default()
                .to_ascii_lowercase(),
            media_type,
            ..plain
        })
    }

    pub(crate) fn is_html(&self) -> bool {
        self.media_type == "text/html"
    }

    /// A multipart that holds no part is text that its sender mislabelled.
    fn is_shown(&self) -> bool {
        let is_text =
            self.is_html() || OTHER_TEXT.contains(&self.media_type.as_str()) || self.is_multipart();
        is_text && self.disposition != Some(Disposition::Attached)
    }

    /// `depth` counts the attached mails that this part is inside.
    pub(super) fn may_hold_token(&self, depth: usize) -> bool {
        let name = self.file_name.as_deref().unwrap_or_default();
        holds_token(name.as_bytes()) || self.body_may_hold_token(&self.bytes(), depth)
    }

    /// `bytes` is what [`Self::bytes`] gives.
    pub(super) fn body_may_hold_token(&self, bytes: &[u8], depth: usize) -> bool {
        let was_searched_with_its_mail = depth > 0 && !self.is_encoded();
        if !was_searched_with_its_mail && holds_token(bytes) {
            return true;
        }
        if self.media_type.starts_with("text/") {
            let text = encodings::decode(bytes, self.label().as_deref());
            return text.as_bytes() != bytes && holds_token(text.as_bytes());
        }
        if self.media_type != WHOLE {
            return false;
        }
        // An attached mail's parts have encodings of their own.
        let levels = if self.is_encoded() {
            ENCODED_MAIL_DEPTH
        } else {
            1
        };
        match Parts::of(bytes) {
            Ok(parts) if depth < MAX_DEPTH => {
                parts.all().any(|part| part.may_hold_token(depth + levels))
            }
            _ => true,
        }
    }

    fn is_multipart(&self) -> bool {
        self.media_type.starts_with("multipart/")
    }

    fn is_encoded(&self) -> bool {
        ["base64", "quoted-printable"].contains(&self.encoding.as_str())
    }

    fn label(&self) -> Option<String> {
        if let Some(label) = &self.charset
            && !charset::says_nothing(label)
        {
            return Some(label.clone());
        }
        if !self.is_html() {
            return None;
        }
        html::declared_charset(&self.bytes())
    }

    /// Returns the body without its transfer encoding. A broken one is left on.
    pub(crate) fn bytes(&self) -> Cow<'a, [u8]> {
        let decoded = match &*self.encoding {
            "base64" => {
                base64_decode(self.body).or_else(|| base64_decode(before_footer(self.body)))
            }
            // The first forgives a stray `=`, and the second raw 8-bit text.
            "quoted-printable" if self.body.is_ascii() => {
                quoted_printable::decode(self.body, ParseMode::Robust).ok()
            }
            "quoted-printable" => quoted_printable_decode(self.body),
            _ => None,
        };
        decoded.map_or(self.body.into(), Cow::Owned)
    }

    /// Returns the text of a part that is shown.
    pub(crate) fn text(&self) -> String {
        encodings::decode(&self.bytes(), self.label().as_deref()).replace("\r\n", "\n")
    }
}

fn disposition_in(header: &ContentType<'_>) -> Option<Disposition> {
    if header.is_attachment() {
        return Some(Disposition::Attached);
    }
    header.is_inline().then_some(Disposition::Inline)
}

/// Mail servers add a footer to base64 as if it were text.
fn before_footer(body: &[u8]) -> &[u8] {
    let is_encoded = |line: &&[u8]| {
        line.trim_ascii()
            .iter()
            .all(|it| it.is_ascii_alphanumeric() || b"+/=".contains(it))
    };
    let lines = body
        .split_inclusive(|byte| *byte == b'\n')
        .take_while(is_encoded);
    &body[..lines.map(<[u8]>::len).sum()]
}

/// Returns the headers with their empty line, and the body. Some devices send no headers, no empty
/// line, or stray lines.
pub(super) fn split_head(data: &[u8]) -> Result<(&[u8], &[u8]), MailError> {
    let data = without_mbox_line(data);
    // Unless an empty line shows where headers end, "Error: no paper" must not be taken for one.
    let mut at = 0;
    let mut end_of_known = 0;
    let mut is_in_known = false;
    for line in data.split_inclusive(|byte| *byte == b'\n') {
        let is_folded = matches!(line, [b' ' | b'\t', ..]);
        at += line.len();
        match line {
            b"\r\n" | b"\n" if at == data.len() && is_prose(&data[end_of_known..]) => break,
            b"\r\n" | b"\n" if end_of_known > 0 || at == line.len() => return Ok(data.split_at(at)),
            b"\r\n" | b"\n" => break,
            _ if at > MAX_HEAD_BYTES && end_of_known > 0 => return Err(MailError::LongHead),
            _ if at > MAX_HEAD_BYTES => break,
            _ if is_folded => {}
            _ => is_in_known = is_known_field(line),
        }
        if is_in_known {
            end_of_known = at;
        }
    }
    Ok(data.split_at(end_of_known))
}

/// Words that follow the headers at once are the body, if there is no other.
fn is_prose(lines: &[u8]) -> bool {
    !lines.trim_ascii().is_empty() && !lines.contains(&b':')
}

fn is_known_field(line: &[u8]) -> bool {
    let Some(colon) = line.iter().position(|byte| *byte == b':') else {
        return false;
    };
    let Ok(name) = str::from_utf8(&line[..colon]).map(str::trim_end) else {
        return false;
    };
    if !name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return false;
    }
    name.contains('-')
        || HeaderName::parse(name).is_some_and(|name| !matches!(name, HeaderName::Other(_)))
}

fn without_mbox_line(data: &[u8]) -> &[u8] {
    let is_mbox = data.starts_with(b"From ") && !data.starts_with(b"From :");
    match data.iter().position(|byte| *byte == b'\n') {
        Some(end) if is_mbox => &data[end + 1..],
        _ => data,
    }
}
