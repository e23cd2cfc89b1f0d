//! Replies, each with its enhanced status code (RFC 3463).

use std::fmt;

use windrose_core::control::ControlError;
use windrose_core::ingest::Refusal;
use windrose_core::log::store::StoreError;

/// A reply's line may hold 512 bytes.
const MAX_TEXT_CHARS: usize = 400;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Reply {
    pub(crate) code: u16,
    lines: Vec<String>,
}

impl Reply {
    pub(crate) fn new(code: u16, status: &str, text: impl fmt::Display) -> Self {
        Self::of_lines(code, [format!("{status} {text}")])
    }

    pub(crate) fn of_lines(code: u16, lines: impl IntoIterator<Item = String>) -> Self {
        let visible = |character: char| {
            if matches!(character, ' '..='~') {
                character
            } else {
                '?'
            }
        };
        Self {
            code,
            lines: lines
                .into_iter()
                .map(|line| line.chars().take(MAX_TEXT_CHARS).map(visible).collect())
                .collect(),
        }
    }

    pub(crate) fn ok(text: impl fmt::Display) -> Self {
        Self::new(250, "2.0.0", text)
    }

    pub(super) fn out_of_order(advice: &str) -> Self {
        Self::new(503, "5.5.1", advice)
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.code / 100 == 4
    }

    pub(crate) fn is_refusal(&self) -> bool {
        self.code >= 400
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, line) in self.lines.iter().enumerate() {
            let separator = if index + 1 == self.lines.len() {
                ' '
            } else {
                '-'
            };
            write!(f, "{}{separator}{line}\r\n", self.code)?;
        }
        Ok(())
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Denied(_) => Self::new(550, "5.7.1", refusal),
            Refusal::TooLarge | Refusal::FileLimit(_) => Self::new(552, "5.3.4", refusal),
            Refusal::Invalid(_)
            | Refusal::KeyReused
            | Refusal::Unreachable
            | Refusal::UnknownMessage => Self::new(554, "5.6.0", refusal),
            // A bounce would go round too.
            Refusal::Echo | Refusal::Loop => Self::ok(format_args!("dropped: {refusal}")),
            Refusal::Unavailable(error) => error.into(),
        }
    }
}

impl From<ControlError> for Reply {
    fn from(error: ControlError) -> Self {
        match error {
            ControlError::Unavailable(error) => error.into(),
            other => Self::new(550, "5.7.1", other),
        }
    }
}

impl From<StoreError> for Reply {
    fn from(error: StoreError) -> Self {
        let text = format!("{error}; try again");
        match error {
            StoreError::Full => Self::new(452, "4.3.1", text),
            _ => Self::new(451, "4.3.0", text),
        }
    }
}
