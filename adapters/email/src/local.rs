//! What the addresses at our own domain stand for.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use windrose_core::model::{Channel, ChannelError, Digest};

/// Mail systems must carry a local part of this length, and many refuse more.
const MAX_BYTES: usize = 64;
const NO_REPLY: &str = "no-reply";
const ROOT: &str = "+";

/// The part of an address before the `@`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum LocalPart {
    Post(Channel),
    Request(Channel, Request),
    /// The address holds a token that only its rightful holder knows.
    Keyed(Purpose, String),
    NoReply,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Request {
    Subscribe,
    SubscribeHourly,
    SubscribeDaily,
    Unsubscribe,
    Help,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Bounce,
    Confirm,
    Leave,
    Link,
    Post,
    Reply,
}

impl Request {
    const ALL: [Self; 5] = [
        Self::Subscribe,
        Self::SubscribeHourly,
        Self::SubscribeDaily,
        Self::Unsubscribe,
        Self::Help,
    ];

    /// None is a likely end of a channel's name, as `-help` or `-daily` would be.
    fn suffix(self) -> &'static str {
        match self {
            Self::Subscribe => "-subscribe",
            Self::SubscribeHourly => "-subscribe-hourly",
            Self::SubscribeDaily => "-subscribe-daily",
            Self::Unsubscribe => "-unsubscribe",
            Self::Help => "-list-help",
        }
    }
}

impl Purpose {
    pub(crate) const ALL: [Self; 6] = [
        Self::Bounce,
        Self::Confirm,
        Self::Leave,
        Self::Link,
        Self::Post,
        Self::Reply,
    ];

    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Bounce => "bounce--",
            Self::Confirm => "confirm--",
            Self::Leave => "leave--",
            Self::Link => "link--",
            Self::Post => "post--",
            Self::Reply => "reply--",
        }
    }
}

impl LocalPart {
    /// Returns a channel's address or, if that is too long for mail, its nearest ancestor's.
    pub(crate) fn nearest(channel: &Channel) -> Self {
        (0..=channel.depth())
            .rev()
            .map(|depth| Self::Post(channel.truncated(depth)))
            .find(Self::fits)
            .unwrap_or(Self::NoReply)
    }

    pub(crate) fn fits(&self) -> bool {
        self.to_string().len() <= MAX_BYTES
    }
}

impl FromStr for LocalPart {
    type Err = ChannelError;

    fn from_str(written: &str) -> Result<Self, ChannelError> {
        let lower = written.to_ascii_lowercase();
        for purpose in Purpose::ALL {
            if let Some(token) = lower.strip_prefix(purpose.prefix()) {
                return Ok(Self::Keyed(purpose, token.into()));
            }
        }
        if lower == NO_REPLY {
            return Ok(Self::NoReply);
        }
        for request in Request::ALL {
            if lower.ends_with(request.suffix()) {
                let channel = read_channel(&written[..written.len() - request.suffix().len()])?;
                return Ok(Self::Request(channel, request));
            }
        }
        read_channel(written).map(Self::Post)
    }
}

impl fmt::Display for LocalPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (channel, suffix) = match self {
            Self::Post(channel) => (channel, ""),
            Self::Request(channel, request) => (channel, request.suffix()),
            Self::Keyed(purpose, token) => return write!(f, "{}{token}", purpose.prefix()),
            Self::NoReply => return f.write_str(NO_REPLY),
        };
        let name = spell_channel(channel);
        // Each reserved form has a hyphen, so a name without one reads as itself.
        let is_clear = format!("{name}{suffix}").parse::<Self>().as_ref() == Ok(self);
        let name = if is_clear {
            name
        } else {
            name.replace('-', "=2D")
        };
        write!(f, "{name}{suffix}")
    }
}

pub(crate) fn spell_channel(channel: &Channel) -> String {
    let spell = |segment: &str| {
        let parts: Vec<&str> = segment.split('.').collect();
        // A dot needs something on each side.
        let dot = if parts.contains(&"") { "=2E" } else { "." };
        if segment.is_empty() {
            escape("")
        } else {
            let escaped: Vec<String> = parts.into_iter().map(escape_bytes).collect();
            escaped.join(dot)
        }
    };
    if channel.is_root() {
        ROOT.into()
    } else {
        let segments: Vec<String> = channel.segments().map(spell).collect();
        segments.join("+")
    }
}

/// Returns a list's id, without its brackets. It is the same for all spellings of a name.
pub(crate) fn list_id(channel: &Channel, domain: &str) -> String {
    const MAX_LABEL_BYTES: usize = 128;
    let segments = channel.key().split_terminator('\0');
    let escaped: Vec<String> = segments.rev().map(escape).collect();
    let label = escaped.join(".");
    match label.len() {
        0 => format!("{ROOT}.{domain}"),
        1..=MAX_LABEL_BYTES => format!("{label}.{domain}"),
        _ => format!("{}.{domain}", Digest::of(&[label.as_bytes()])),
    }
}

/// A NUL stands for nothing in a channel's name, and so gives an empty segment a body.
fn escape(segment: &str) -> String {
    escape_bytes(if segment.is_empty() { "\0" } else { segment })
}

/// The escape is `=`, since MTAs take a `%` for a route.
fn escape_bytes(text: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-_".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("={byte:02X}")
        }
    };
    text.bytes().map(escape).collect()
}

fn read_channel(written: &str) -> Result<Channel, ChannelError> {
    let unescape = |segment: &str| {
        let escaped = segment.replace('%', "%25").replace('=', "%");
        percent_decode_str(&escaped)
            .decode_utf8()
            .map(String::from)
            .map_err(|_| ChannelError::BadEscape)
    };
    let segments = written
        .split(['+', '/'])
        .filter(|segment| !segment.is_empty())
        .map(unescape);
    Channel::from_segments(segments.collect::<Result<Vec<_>, _>>()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn channel(name: &str) -> Channel {
        name.parse().unwrap()
    }

    #[test]
    fn addresses_read_as_people_would_guess() {
        assert_eq!(
            "Help+Printers".parse(),
            Ok(LocalPart::Post(channel("help/printers")))
        );
        assert_eq!("it-help".parse(), Ok(LocalPart::Post(channel("it-help"))));
        assert_eq!(
            "a+b-UNSUBSCRIBE".parse(),
            Ok(LocalPart::Request(channel("a/b"), Request::Unsubscribe))
        );
        assert_eq!(
            "BOUNCE--AB".parse(),
            Ok(LocalPart::Keyed(Purpose::Bounce, "ab".into()))
        );
        assert_eq!(
            LocalPart::Post(channel("c++/v1.2/grüße")).to_string(),
            "c=2B=2B+v1.2+gr=C3=BC=C3=9Fe"
        );
        assert_eq!(
            list_id(&channel("Help/a.b"), "x.example"),
            "a=2Eb.help.x.example"
        );
        assert_eq!(
            LocalPart::nearest(&channel(&format!("help/{}", "x".repeat(60)))),
            LocalPart::Post(channel("help"))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_channel_has_a_plain_address_that_survives_case_folding(
            segments in prop::collection::vec(
                "(-subscribe|-daily|no-reply|post--|[.+=%/ aZé\r]|2D){0,3}",
                0..3,
            ),
        ) {
            let channel = Channel::from_segments(segments).unwrap();
            let post = LocalPart::Post(channel.clone());
            for local in [post, LocalPart::Request(channel, Request::Subscribe)] {
                prop_assert_eq!(local.to_string().to_lowercase().parse(), Ok(local.clone()));
                let address = format!("{local}@example.org");
                prop_assert!(!local.fits() || crate::endpoint::spell_mailbox(&address).is_some());
            }
        }
    }
}
