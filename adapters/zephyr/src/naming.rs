//! A whole realm as the channel tree: each class and instance is one channel, compared as zephyrd
//! compares them.

use unicode_normalization::UnicodeNormalization;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::model::{Audience, Channel, ChannelError, Depth};
use windrose_core::text::{fold, one_line};

/// This is zwrite's default instance, which stands for the channel itself.
pub(crate) const DEFAULT_INSTANCE: &str = "personal";
const ANY_INSTANCE: &str = "*";
/// Where a name is not UTF-8, its high bytes become these private characters, which no folding
/// touches.
const RAW_BYTES: u32 = 0x10_fe00;

/// A server acts on what is sent to these, and does not just pass it on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServerClass {
    Control,
    Admin,
    HostControl,
    HostStatistics,
    Login,
    Locate,
}

impl ServerClass {
    pub(crate) fn named(class: &[u8]) -> Option<Self> {
        Some(match &*fold(str::from_utf8(class).ok()?) {
            "zephyr_ctl" => Self::Control,
            "zephyr_admin" => Self::Admin,
            "hm_ctl" => Self::HostControl,
            "hm_stat" => Self::HostStatistics,
            "login" => Self::Login,
            "user_locate" => Self::Locate,
            _ => return None,
        })
    }
}

/// Its owners are what zephyrd calls the operations staff.
pub(crate) fn staff_channel() -> Channel {
    Channel::from_segments(["zephyr_ctl"]).unwrap_or_default()
}

pub(crate) fn channel_of(class: &[u8], instance: &[u8]) -> Result<Channel, ChannelError> {
    let class = Channel::from_segments([text_of(class)])?;
    let mut instance = text_of(instance);
    let folded = fold(&instance);
    if folded == DEFAULT_INSTANCE {
        return Ok(class);
    }
    // A slash that only folding makes must separate too, or the two spellings would not match.
    if folded.matches('/').count() != instance.matches('/').count() {
        instance = instance.nfkc().collect();
    }
    class.join(&Channel::from_foreign(&instance)?)
}

/// Returns the class and instance of a channel other than the root.
pub(crate) fn names_of(channel: &Channel) -> Option<[Vec<u8>; 2]> {
    texts_of(channel, DEFAULT_INSTANCE).map(|texts| texts.map(|text| bytes_of(&one_line(&text))))
}

pub(crate) fn request_for(
    class: &[u8],
    instance: &[u8],
    audience: Audience,
) -> Result<SubscribeRequest, ChannelError> {
    let (instance, depth) = if fold(&text_of(instance)) == ANY_INSTANCE {
        (DEFAULT_INSTANCE.as_bytes(), Depth::Tree)
    } else {
        (instance, Depth::Exact)
    };
    Ok(SubscribeRequest {
        depth,
        audience,
        ..SubscribeRequest::new(channel_of(class, instance)?, None)
    })
}

/// Returns the class and instance of a subscription, folded as zephyrd lists them.
pub(crate) fn listed_names(channel: &Channel, depth: Depth) -> Option<[Vec<u8>; 2]> {
    let instance = if depth == Depth::Tree {
        ANY_INSTANCE
    } else {
        DEFAULT_INSTANCE
    };
    texts_of(channel, instance).map(|texts| texts.map(|text| bytes_of(&fold(&text))))
}

fn texts_of(channel: &Channel, instance_of_class: &str) -> Option<[String; 2]> {
    let segments: Vec<&str> = channel.segments().collect();
    let (class, below) = segments.split_first()?;
    let instance = if below.is_empty() {
        instance_of_class.into()
    } else {
        below.join("/")
    };
    Some([(*class).into(), instance])
}

fn text_of(name: &[u8]) -> String {
    if let Ok(text) = str::from_utf8(name) {
        return text.to_owned();
    }
    let to_char = |byte: &u8| {
        let base = if byte.is_ascii() { 0 } else { RAW_BYTES };
        char::from_u32(base + u32::from(*byte))
    };
    name.iter().filter_map(to_char).collect()
}

fn bytes_of(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match raw_byte_in(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}

/// Returns the high byte that a private character stands for.
fn raw_byte_in(character: char) -> Option<u8> {
    let offset = u32::from(character).checked_sub(RAW_BYTES)?;
    let byte = u8::try_from(offset).ok()?;
    (!byte.is_ascii()).then_some(byte)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(one: impl AsRef<[u8]>, other: impl AsRef<[u8]>) -> bool {
        channel_of(b"class", one.as_ref()) == channel_of(b"CLASS", other.as_ref())
    }

    #[test]
    fn instances_match_as_on_zephyrd() {
        assert!(
            matches("Straße", "STRASSE")
                && matches("a／b", "A/B")
                && matches(b"CAF\xe9", b"caf\xe9")
        );
        assert!(
            !matches(b"caf\xe9", b"caf\xc9")
                && !matches(b"caf\xe9", "café")
                && !matches(b"\xff\xc3\xa9", b"\xff\xc3\x89")
        );
        assert!(
            !matches("", "personal")
                && !matches("", " ")
                && !matches("a/", "a")
                && !matches("a%2Fb", "a/b")
        );
    }

    #[test]
    fn a_slash_in_a_class_makes_no_other_class() {
        assert!(
            !channel_of(b"a", b"personal")
                .unwrap()
                .contains(&channel_of(b"a/b", b"personal").unwrap())
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_subscription_is_listed_as_it_was_made(
            [class, instance] in prop::array::uniform2(
                prop::collection::vec(prop::sample::select(&b"a/* %\xff\xe9"[..]), 0..24),
            )
        ) {
            let subscribe_request = request_for(&class, &instance, Audience::Broadcast).unwrap();
            let listed = listed_names(&subscribe_request.channel, subscribe_request.depth);
            prop_assert_eq!(listed, Some([class, instance]));
        }
    }
}
