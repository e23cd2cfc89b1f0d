//! The channels that the gateway itself uses.

use super::channel::Channel;

/// Where people's words to one another go.
pub fn chat_channel() -> Channel {
    notice_channel().truncated(1)
}

pub(crate) fn is_in_chat_channel(channel: &Channel) -> bool {
    channel.folded_top() == CHAT
}

/// Where the gateway's notices go. It lies below the channel of personal chat, so that those who
/// read that see the notices.
pub(crate) fn notice_channel() -> Channel {
    Channel::from_segments([CHAT, "windrose"]).unwrap_or_default()
}

/// Where the audit river's own entries are stored. No rule gives anybody a right there.
pub(crate) fn audit_channel() -> Channel {
    Channel::from_segments([AUDIT]).unwrap_or_default()
}

pub(crate) fn is_in_audit_channel(channel: &Channel) -> bool {
    channel
        .key()
        .strip_prefix(AUDIT)
        .is_some_and(|rest| rest.starts_with('\0'))
}

const CHAT: &str = "message";
const AUDIT: &str = "\u{1}audit";
