//! Keeping what a template's expressions write within the format of its own text.

use minijinja::{OutputSpan, OutputSpanKind};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde::de::IgnoredAny;
use serde_json::Value;
use std::sync::LazyLock;

use super::TemplateError;
use crate::text::compile;

/// The format that a template writes. Values are escaped after it has run, so nothing in it can turn that off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Escaping {
    None,
    /// An expression is a JSON value or, between quotes, part of a string.
    Json,
    Form,
    Xml,
}

/// Where a JSON text stands at the end of what has been written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum JsonPosition {
    Outside,
    InString,
    AfterBackslash,
}

impl Escaping {
    /// These would escape a value a second time.
    pub(super) fn needless_filters(self) -> &'static [&'static str] {
        match self {
            Self::None | Self::Json => &[],
            Self::Form => &["urlencode"],
            Self::Xml => &["e", "escape"],
        }
    }

    pub(super) fn apply(self, output: &str, spans: &[OutputSpan]) -> Result<String, TemplateError> {
        let mut escaped = String::with_capacity(output.len());
        let mut position = JsonPosition::Outside;
        for span in spans {
            let piece = &output[span.output_range()];
            match self {
                _ if span.kind() == OutputSpanKind::Raw => {
                    position = piece.bytes().fold(position, JsonPosition::after);
                    escaped.push_str(piece);
                }
                Self::None => escaped.push_str(piece),
                Self::Json => escaped.push_str(&position.write(piece)?),
                Self::Form => escaped.extend(utf8_percent_encode(piece, NON_ALPHANUMERIC)),
                Self::Xml => {
                    escaped.push_str(&quick_xml::escape::escape(crate::text::printable(piece)))
                }
            }
        }
        if self == Self::Json {
            serde_json::from_str::<IgnoredAny>(&escaped).map_err(|error| {
                TemplateError::mistake(format!("the template does not write JSON: {error}"))
            })?;
        }
        Ok(escaped)
    }
}

impl JsonPosition {
    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Outside, b'"') | (Self::AfterBackslash, _) => Self::InString,
            (Self::InString, b'"') => Self::Outside,
            (Self::InString, b'\\') => Self::AfterBackslash,
            (same, _) => same,
        }
    }

    /// `piece` is JSON, unless the template has turned its own escaping off.
    fn write(self, piece: &str) -> Result<String, TemplateError> {
        let value = serde_json::from_str(piece).unwrap_or_else(|_| Value::from(piece));
        let text = match (self, value) {
            (Self::Outside, value) => return Ok(value.to_string()),
            (Self::AfterBackslash, _) => {
                return Err(TemplateError::mistake(
                    "a backslash stands before an expression; write two",
                ));
            }
            (Self::InString, Value::Null) => String::new(),
            (Self::InString, Value::String(text)) => text,
            (Self::InString, other) => other.to_string(),
        };
        let quoted = Value::from(text).to_string();
        Ok(quoted[1..quoted.len() - 1].to_owned())
    }
}

/// Slack takes what stands in angle brackets for a link or a mention. Its look-alikes call everybody for a bare `@all`.
pub fn slack_text(text: &str) -> String {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| compile(r"(?i)\B@(all|channel|everyone|here)\b"));
    let escaped = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    CALL.replace_all(&escaped, "@\u{200b}$1").into_owned()
}
