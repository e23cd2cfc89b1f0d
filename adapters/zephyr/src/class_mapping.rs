//! Where a channel is in a realm: a class, and perhaps only the instances under some prefix.

use windrose_core::model::{Channel, ChannelError};
use windrose_core::policy::Location;
use windrose_core::text::{fold, one_line};

use crate::naming::{DEFAULT_INSTANCE, ServerClass};

/// This leaves room for an instance and some text in a signed datagram.
const MAX_CLASS_BYTES: usize = 128;

/// zwgc takes its orders on this class, though zephyrd only passes them on.
const WINDOWGRAM_CONTROL: &str = "wg_ctl";

/// Whether a link's `*` may stand for the class of this folded name.
pub(crate) fn is_ordinary_class(folded: &str) -> bool {
    (1..=MAX_CLASS_BYTES).contains(&folded.len())
        && !folded.contains(char::is_control)
        && folded != WINDOWGRAM_CONTROL
        && ServerClass::named(folded.as_bytes()).is_none()
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClassError {
    #[error(transparent)]
    Channel(#[from] ChannelError),
    #[error("a class needs 1 to {MAX_CLASS_BYTES} bytes; write CLASS or {{channel}}")]
    Length,
    #[error("zephyrd keeps the class {0} for itself; link another")]
    Reserved(String),
    #[error("another link of this adapter has \"*\", so each message would cross twice; keep one")]
    SecondOnDemand,
}

#[derive(Debug, Clone)]
pub(crate) struct ClassMapping {
    pub(crate) class: String,
    prefix: Channel,
}

impl ClassMapping {
    /// The first segment is the class, and the others lead the instance.
    pub(crate) fn of(remote: &Channel) -> Result<Self, ClassError> {
        let class = remote.segments().next().unwrap_or_default().to_owned();
        if class.is_empty() || class.len() > MAX_CLASS_BYTES {
            return Err(ClassError::Length);
        }
        if ServerClass::named(class.as_bytes()).is_some() {
            return Err(ClassError::Reserved(class));
        }
        Ok(Self {
            class,
            prefix: remote.below(&remote.truncated(1)).unwrap_or_default(),
        })
    }

    /// Splits a path that starts with its class. The class is folded, since zephyrd's older tables tell apart some
    /// spellings of one channel.
    pub(crate) fn split(channel: &Channel) -> (Self, Channel) {
        let mapping = Self {
            class: channel.folded_top().to_owned(),
            prefix: Channel::root(),
        };
        (
            mapping,
            channel.below(&channel.truncated(1)).unwrap_or_default(),
        )
    }

    pub(crate) fn instance_for(&self, path: &Channel) -> String {
        let segments: Vec<&str> = self.prefix.segments().chain(path.segments()).collect();
        if segments.is_empty() {
            DEFAULT_INSTANCE.into()
        } else {
            one_line(&segments.join("/"))
        }
    }

    pub(crate) fn location(&self, path: &Channel) -> Location {
        let words = [
            "zwrite",
            "-c",
            &one_line(&self.class),
            "-i",
            &self.instance_for(path),
        ];
        Location {
            label: "Zephyr",
            address: shlex::try_join(words).unwrap_or_default(),
        }
    }

    /// Returns the path that an instance stands for, if it lies under the prefix.
    pub(crate) fn path_for(&self, instance: &Channel) -> Option<Channel> {
        if self.prefix.is_root() && fold(&instance.to_foreign()) == DEFAULT_INSTANCE {
            return Some(Channel::root());
        }
        instance.below(&self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping(remote: &str) -> Result<ClassMapping, ClassError> {
        ClassMapping::of(&remote.parse().unwrap())
    }

    #[test]
    fn the_rest_of_the_path_travels_as_the_instance() {
        for (remote, path, instance) in [
            ("help", "/", "personal"),
            ("help", "printers/2nd floor", "printers/2nd floor"),
            ("help/printers", "/", "printers"),
            ("help/printers", "toner", "printers/toner"),
        ] {
            let mapping = mapping(remote).unwrap();
            let path = path.parse().unwrap();
            assert_eq!(mapping.instance_for(&path), instance);
            assert_eq!(
                mapping.path_for(&Channel::from_foreign(&instance.to_uppercase()).unwrap()),
                Some(path)
            );
        }
    }

    #[test]
    fn other_instances_lie_outside_a_prefix() {
        for instance in ["personal", "printers2"] {
            assert_eq!(
                mapping("help/printers")
                    .unwrap()
                    .path_for(&instance.parse().unwrap()),
                None
            );
        }
    }

    #[test]
    fn a_class_that_cannot_carry_messages_is_refused() {
        for remote in ["/", "ZEPHYR_CTL", "Login/alice", &"x".repeat(129)] {
            assert!(mapping(remote).is_err(), "{remote}");
        }
    }
}
