//! What a mail's headers say.

use jiff::Timestamp;
use mail_parser::{HeaderName, HeaderValue, Message, MessageParser, MimeHeaders};
use windrose_core::model::Trail;
use windrose_core::text::one_line;

use super::encodings;
use super::redaction::{holds_token, without_tokens};
use super::results::Results;
use super::signature::Signature;
use super::verification::{AddressHeaders, Evidence, LOGIN_HEADER, Login};

pub(crate) const TRAIL_HEADER: &str = "X-Windrose-Trail";
const MAX_ID_BYTES: usize = 250;
const MAX_SUBJECT_BYTES: usize = 2000;
/// These are kept, beside the `Content-` headers. The others tell who else got it and by which way,
/// which is not for readers to know.
const KEPT: [&str; 7] = [
    "from",
    "subject",
    "date",
    "in-reply-to",
    "references",
    "auto-submitted",
    "mime-version",
];

#[derive(Debug, Clone, Default)]
pub(crate) struct Head {
    /// This is the first address in From, in lower case.
    pub(crate) from: Option<String>,
    pub(crate) name: Option<String>,
    /// There is one From, with one address.
    pub(crate) has_sole_author: bool,
    pub(crate) subject: Option<String>,
    pub(crate) date: Option<Timestamp>,
    /// Ids are without their brackets.
    pub(crate) id: Option<String>,
    pub(crate) parent: Option<String>,
    pub(crate) references: Vec<String>,
    pub(crate) automation: Automation,
    /// It has headers that responders set, and other programs too.
    pub(crate) has_responders_marks: bool,
    /// Exim's bounces say so in a header.
    pub(crate) names_failed_recipients: bool,
    pub(crate) list_id: Option<String>,
    pub(crate) trail: Option<Trail>,
    /// The mail has this many Received lines.
    pub(crate) hops: usize,
    pub(crate) evidence: Evidence,
}

/// Who made a mail, by RFC 3834 and the customs before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Automation {
    #[default]
    None,
    /// The mail was sent to many, as by a list.
    Bulk,
    /// A program such as cron wrote the mail.
    Generated,
    /// The mail is an out-of-office reply, or a report of delivery or reading.
    Replied,
}

impl Head {
    /// Reads the headers, and also returns those that the event keeps. `charset` is that of the
    /// mail's text.
    pub(super) fn read(raw: &[u8], charset: Option<&str>) -> (Self, Vec<u8>) {
        let in_utf8 = encodings::headers_in_utf8(raw, charset);
        let raw = in_utf8.as_bytes();
        let parsed = MessageParser::default().parse_headers(raw);
        let Some(message) = parsed.filter(|message| !message.parts.is_empty()) else {
            return Default::default();
        };
        let authors: Vec<_> = message
            .header_values(HeaderName::From)
            .filter_map(HeaderValue::as_address)
            .flat_map(|list| list.iter())
            .collect();
        let first_value = |name| values(&message, raw, name).next();
        let head = Self {
            from: authors
                .first()
                .and_then(|author| author.address())
                .map(|it| clean(it).to_lowercase()),
            name: authors.first().and_then(|author| author.name()).map(clean),
            has_sole_author: authors.len() == 1 && values(&message, raw, "from").count() == 1,
            subject: message
                .subject()
                .map(clean)
                .filter(|subject| !subject.is_empty()),
            date: message
                .date()
                .filter(|date| date.is_valid())
                .and_then(|it| Timestamp::from_second(it.to_timestamp()).ok()),
            id: message
                .message_id()
                .filter(|id| is_plain_id(id))
                .map(str::to_owned),
            parent: ids(message.in_reply_to()).next(),
            references: ids(message.references()).collect(),
            automation: Automation::of(&message, raw),
            has_responders_marks: has_responders_marks(&message, raw),
            names_failed_recipients: first_value("x-failed-recipients").is_some(),
            list_id: first_value("list-id").and_then(|value| list_id_in(&value)),
            trail: first_value(TRAIL_HEADER).and_then(|trail| trail.parse().ok()),
            hops: values(&message, raw, "received").count(),
            evidence: evidence_in(&message, raw),
        };
        let mut kept = match &head.id {
            Some(id) => id_line(id).into_bytes(),
            None => Vec::new(),
        };
        for header in message.headers() {
            let name = header.name().to_ascii_lowercase();
            let line = raw
                .get(header.offset_field() as usize..header.offset_end() as usize)
                .unwrap_or_default();
            let is_secret = holds_token(line)
                || header
                    .value()
                    .as_text()
                    .is_some_and(|text| holds_token(text.as_bytes()));
            if (KEPT.contains(&&*name) || name.starts_with("content-")) && !is_secret {
                kept.extend_from_slice(line);
            }
        }
        (head, kept)
    }

    /// Returns the ids that the mail cites, the nearest first.
    pub(crate) fn cited(&self) -> impl Iterator<Item = &String> {
        self.parent.iter().chain(self.references.iter().rev())
    }

    /// Tells whether a mail server wrote the mail. Some give their name and no address.
    pub(crate) fn is_from_mailer(&self) -> bool {
        let is_mailer = |who: &String| {
            let who = who.to_ascii_lowercase();
            who.starts_with("mailer-daemon")
                || who.starts_with("postmaster@")
                || who.starts_with("mail delivery")
        };
        self.from.iter().chain(&self.name).any(is_mailer)
    }
}
fn list_id_in(header: &str) -> Option<String> {
    let (_, bracketed) = header.rsplit_once('<')?;
    Some(bracketed.trim_end_matches('>').to_owned())
}

fn has_responders_marks(message: &Message<'_>, raw: &[u8]) -> bool {
    let marks = [
        "x-auto-response-suppress",
        "x-autoresponder",
        "x-autoreply-from",
        "x-loop",
        "precedence",
        "x-precedence",
    ];
    marks
        .into_iter()
        .any(|name| values(message, raw, name).next().is_some())
}

impl Automation {
    fn of(message: &Message<'_>, raw: &[u8]) -> Self {
        let word = |name| {
            values(message, raw, name)
                .next()
                .map(|value| value.to_ascii_lowercase())
        };
        let says = |name, words: &[&str]| {
            word(name).is_some_and(|value| words.iter().any(|word| value.starts_with(word)))
        };
        // Reports of TLS failures or of abuse answer nothing, and people want them.
        let is_report = message.content_type().is_some_and(|it| {
            let kind = it
                .attribute("report-type")
                .unwrap_or("delivery-status")
                .to_ascii_lowercase();
            let is_answer =
                kind.ends_with("delivery-status") || kind.ends_with("disposition-notification");
            (it.ctype(), it.subtype()) == ("multipart", Some("report")) && is_answer
        });
        let is_marked = ["x-autoreply", "x-autorespond", "x-failed-recipients"]
            .into_iter()
            .any(|name| word(name).is_some());
        if is_report
            || is_marked
            || says("auto-submitted", &["auto-replied"])
            || says("precedence", &["auto_reply"])
        {
            Self::Replied
        } else if word("auto-submitted").is_some() && !says("auto-submitted", &["no"]) {
            Self::Generated
        } else if says("precedence", &["bulk", "junk", "list"]) || word("list-id").is_some() {
            Self::Bulk
        } else {
            Self::None
        }
    }
}

fn evidence_in(message: &Message<'_>, raw: &[u8]) -> Evidence {
    let results = placed_values(message, raw, "authentication-results");
    let logins = placed_values(message, raw, LOGIN_HEADER);
    Evidence {
        results: results
            .map(|(header, is_above_received)| Results::parse(&header, is_above_received))
            .collect(),
        logins: logins
            .map(|(name, is_above_received)| Login {
                name: name.to_lowercase(),
                is_above_received,
            })
            .collect(),
        signatures: values(message, raw, "dkim-signature")
            .map(|header| Signature::parse(&header))
            .collect(),
        subject_count: values(message, raw, "subject").count(),
        to: addressed_in(message, HeaderName::To),
        cc: addressed_in(message, HeaderName::Cc),
    }
}

/// Returns each value, with whether it stands above the topmost Received line.
fn placed_values<'a>(
    message: &'a Message<'_>,
    raw: &'a [u8],
    name: &'a str,
) -> impl Iterator<Item = (String, bool)> {
    let headers = message.headers();
    let first_received = headers
        .iter()
        .position(|header| header.name().eq_ignore_ascii_case("received"));
    let above_received = &headers[..first_received.unwrap_or(0)];
    let count_above = above_received
        .iter()
        .filter(|header| header.name().eq_ignore_ascii_case(name))
        .count();
    values(message, raw, name)
        .enumerate()
        .map(move |(index, value)| (value, index < count_above))
}

fn addressed_in<'a>(message: &'a Message<'a>, name: HeaderName<'a>) -> AddressHeaders {
    let headers: Vec<&HeaderValue<'_>> = message.header_values(name).collect();
    let recipients = headers
        .iter()
        .filter_map(|header| header.as_address())
        .flat_map(|list| list.iter());
    let addresses = recipients
        .filter_map(|recipient| recipient.address())
        .map(str::to_owned)
        .collect();
    AddressHeaders {
        header_count: headers.len(),
        addresses,
    }
}

/// Tells whether an id can be written in brackets as it stands.
pub(crate) fn is_plain_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len())
        && id
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && !b"<>".contains(&byte))
}

/// This line is the first of the kept headers, so that a mail is found by its id without parsing.
pub(super) fn id_line(id: &str) -> String {
    format!("Message-ID: <{id}>\r\n")
}

/// The values are as they were written: no encoded word is decoded.
fn values<'a>(
    message: &'a Message<'_>,
    raw: &'a [u8],
    name: &'a str,
) -> impl Iterator<Item = String> {
    let named = message
        .headers()
        .iter()
        .filter(move |header| header.name().eq_ignore_ascii_case(name));
    let written = named
        .filter_map(|header| raw.get(header.offset_start() as usize..header.offset_end() as usize));
    written.map(|value| String::from_utf8_lossy(value).trim().to_owned())
}

fn ids(value: &HeaderValue<'_>) -> impl Iterator<Item = String> {
    value
        .as_text_list()
        .into_iter()
        .flatten()
        .filter(|id| is_plain_id(id))
        .map(|id| id.to_string())
}

fn clean(text: &str) -> String {
    let mut line = one_line(without_tokens(text).trim());
    line.truncate(line.floor_char_boundary(MAX_SUBJECT_BYTES));
    line
}
