//! What a query asks of a room's archive.

use std::fmt;

use jiff::Timestamp;
use tokio_xmpp::parsers::ns;
use windrose_core::control::archive::Order;
use windrose_core::ingest::Refusal;
use windrose_core::model::{Cursor, EventId};

use crate::component::address::Peer;
use crate::component::form::{SubmittedForm, field, form};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::line;
use crate::stanza::MAX_ID_BYTES;
use crate::xml::Element;

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 250;
const PLACE_PREFIX: &str = "at-";

const FIELDS: [(&str, &str); 5] = [
    ("with", "jid-single"),
    ("start", "text-single"),
    ("end", "text-single"),
    ("after-id", "text-single"),
    ("before-id", "text-single"),
];

/// What a page comes after or before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Anchor {
    /// One of the stanzas that stand for an event.
    Part(EventId, usize),
    /// The place at which a search stopped with nothing to show.
    Place(Cursor),
}

impl Anchor {
    fn parse(id: &str) -> Result<Self, ErrorReply> {
        let anchor = match id.strip_prefix(PLACE_PREFIX) {
            Some(cursor) => cursor.parse().ok().map(Self::Place),
            None => line::part_in_id(id).map(|(event, part)| Self::Part(event, part)),
        };
        anchor.ok_or_else(not_in_archive)
    }
}

impl fmt::Display for Anchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Part(event, part) => f.write_str(&line::id_of_part(event, *part)),
            Self::Place(cursor) => write!(f, "{PLACE_PREFIX}{cursor}"),
        }
    }
}

#[derive(Debug)]
pub(super) struct Request<'a> {
    pub(super) query_id: Option<&'a str>,
    pub(super) with: Option<Peer>,
    pub(super) start: Option<Timestamp>,
    pub(super) end: Option<Timestamp>,
    pub(super) after: Option<Anchor>,
    pub(super) before: Option<Anchor>,
    pub(super) order: Order,
    pub(super) max: usize,
    pub(super) is_flipped: bool,
}

impl<'a> Request<'a> {
    pub(super) fn read(query: &'a Element) -> Result<Self, ErrorReply> {
        let form = SubmittedForm::within(query);
        if let Some(form) = &form {
            check_fields(form)?;
        }
        let value = |name: &str| form.as_ref()?.get(name).filter(|value| !value.is_empty());
        let set = query.get_child("set", ns::RSM);
        let paging = |name: &str| Some(set?.get_child(name, ns::RSM)?.text());
        if paging("index").is_some() {
            return Err(ErrorKind::NOT_IMPLEMENTED
                .because("pages have no index; use <after/> or <before/>"));
        }
        let query_id = query.attr("queryid");
        if query_id.is_some_and(|id| id.len() > MAX_ID_BYTES) {
            return Err(invalid("queryid", &format!("up to {MAX_ID_BYTES} bytes")));
        }
        let time = |name: &str| {
            let parsed = value(name).map(str::parse).transpose();
            parsed.map_err(|_| invalid(name, "a time such as 2030-01-31T08:00:00Z"))
        };
        // A page's own anchor is the narrower one, since it comes from an earlier page of the same query.
        let anchor = |name: &str, in_form: &str| {
            let in_set = paging(name).filter(|id| !id.is_empty());
            in_set
                .as_deref()
                .or(value(in_form))
                .map(Anchor::parse)
                .transpose()
        };
        let with =
            value("with").map(|jid| Peer::parse(jid).ok_or_else(|| invalid("with", "a JID")));
        let max = paging("max").map(|max| max.trim().parse::<usize>());
        let max = max
            .transpose()
            .map_err(|_| invalid("max", "a whole number"))?;
        Ok(Self {
            query_id,
            with: with.transpose()?,
            start: time("start")?,
            end: time("end")?,
            after: anchor("after", "after-id")?,
            before: anchor("before", "before-id")?,
            order: if paging("before").is_some() {
                Order::NewestFirst
            } else {
                Order::OldestFirst
            },
            max: max.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE),
            is_flipped: query.has_child("flip-page", ns::MAM),
        })
    }

    /// Whether a stanza lies between the anchors, given that its event does or is one of them.
    pub(super) fn admits(&self, event: EventId, part: usize) -> bool {
        let is_had =
            matches!(self.after, Some(Anchor::Part(id, last)) if id == event && part <= last);
        let is_beyond =
            matches!(self.before, Some(Anchor::Part(id, first)) if id == event && part >= first);
        !is_had && !is_beyond
    }
}

pub(super) fn blank_form() -> Element {
    form(
        "form",
        ns::MAM,
        FIELDS.map(|(name, kind)| field(name, kind, None::<&str>)),
    )
}

/// It reads as the core's answer for an id that is unknown or unreadable.
pub(super) fn not_in_archive() -> ErrorReply {
    Refusal::UnknownMessage.into()
}

fn check_fields(form: &SubmittedForm) -> Result<(), ErrorReply> {
    if !form.may_be(ns::MAM) {
        return Err(invalid("FORM_TYPE", ns::MAM));
    }
    match form
        .names()
        .find(|name| FIELDS.iter().all(|(known, _)| known != name))
    {
        Some(name) => Err(ErrorKind::NOT_IMPLEMENTED.because(format!(
            "the archive has no field {name:.40}; ask it for its form"
        ))),
        None => Ok(()),
    }
}

fn invalid(name: &str, expected: &str) -> ErrorReply {
    ErrorKind::BAD_REQUEST.because(format!("{name} takes {expected}"))
}
