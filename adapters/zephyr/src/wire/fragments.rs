//! Cutting a notice into datagrams that fit.

use std::time::Duration;

use jiff::Timestamp;
use windrose_core::model::{Digest, EventId};

use super::{MAX_BODY, MAX_DATAGRAM, MAX_HEADER, Notice, Part, Uid};

/// The server's checksum adds at most this much to a header.
const SERVER_CHECKSUM: usize = 32;
/// Sizes are multiples of this, so that a repeat is cut as the first try was.
const SIZE_STEP: usize = 32;
const SAME_UIDS_FOR: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TooLarge {
    #[error("Zephyr carries {MAX_BODY} bytes at most")]
    Body,
    #[error("the class and instance are too long for a Zephyr header")]
    Header,
}

/// This yields the fragments of one notice, in order. There is always at least one.
#[derive(Debug)]
pub(crate) struct Fragments {
    header: Notice,
    body: Vec<u8>,
    size: usize,
    first_uid: Uid,
    index: usize,
}

impl Fragments {
    /// Cuts a notice for a client, leaving room in each datagram for the `overhead` of signing it.
    pub(crate) fn new(notice: Notice, overhead: usize) -> Result<Self, TooLarge> {
        let uid = notice.uid;
        let cut = Self::cut(notice, SERVER_CHECKSUM, |room| {
            room.saturating_sub(overhead) / SIZE_STEP * SIZE_STEP
        })?;
        Ok(Self {
            first_uid: uid.of_fragment(cut.size, 0),
            ..cut
        })
    }

    /// libzephyr forgets part of a notice after 30 s, but goes on dropping its uids as repeats. So
    /// a client's long notice has new ones for each stretch of its `age`: better shown twice than
    /// never.
    pub(crate) fn at_age(mut self, age: Duration) -> Self {
        let stretch = (age.as_secs() / SAME_UIDS_FOR.as_secs()) as usize;
        if stretch > 0 && self.body.len() > self.size {
            self.header.uid = self.header.uid.of_fragment(0, stretch);
            self.first_uid = self.header.uid.of_fragment(self.size, 0);
        }
        self
    }

    /// Cuts a notice for a server. The notice keeps its uid.
    pub(crate) fn of_delivery(notice: Notice) -> Result<Self, TooLarge> {
        let checksum = if notice.claims_authentic {
            SERVER_CHECKSUM
        } else {
            0
        };
        Self::cut(notice, checksum, |room| room.saturating_sub(checksum))
    }

    /// Gives the later fragments uids that only one who receives them can acknowledge.
    pub(crate) fn unguessable(mut self) -> Self {
        self.header.uid = Uid::derived(
            Digest::of(&[EventId::generate().as_bytes()]),
            Timestamp::now(),
        );
        self
    }

    fn cut(
        mut notice: Notice,
        checksum: usize,
        size_in: impl FnOnce(usize) -> usize,
    ) -> Result<Self, TooLarge> {
        let body = std::mem::take(&mut notice.body);
        if body.len() > MAX_BODY {
            return Err(TooLarge::Body);
        }
        notice.part = Some(Part {
            offset: body.len(),
            total: body.len(),
        });
        let longest_header = notice.header_len();
        let size = size_in(MAX_DATAGRAM.saturating_sub(longest_header));
        if size == 0 || longest_header + checksum >= MAX_HEADER {
            return Err(TooLarge::Header);
        }
        Ok(Self {
            first_uid: notice.uid,
            header: notice,
            body,
            size,
            index: 0,
        })
    }
}

impl Iterator for Fragments {
    type Item = Notice;

    fn next(&mut self) -> Option<Notice> {
        let body = match self.body.chunks(self.size).nth(self.index) {
            Some(chunk) => chunk,
            None if self.index == 0 => &[],
            None => return None,
        };
        let fragment = Notice {
            uid: if self.index == 0 {
                self.first_uid
            } else {
                self.header.uid.of_fragment(self.size, self.index)
            },
            multiuid: self.first_uid,
            part: Some(Part {
                offset: self.index * self.size,
                total: self.body.len(),
            }),
            body: body.into(),
            ..self.header.clone()
        };
        self.index += 1;
        Some(fragment)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn cut(instance: usize, body: usize, overhead: usize) -> Result<Vec<Notice>, TooLarge> {
        let notice = Notice {
            instance: vec![b'i'; instance],
            body: vec![b'x'; body],
            ..Notice::default()
        };
        Fragments::new(notice, overhead).map(Iterator::collect)
    }

    #[test]
    fn every_fragment_fits_once_signed_and_has_its_own_uid() {
        for body in [0, 1, 5000, MAX_BODY] {
            let fragments = cut(100, body, 480).unwrap();
            assert!(
                fragments
                    .iter()
                    .all(|fragment| fragment.encode().len() + 480 <= MAX_DATAGRAM)
            );
            assert!(
                fragments
                    .iter()
                    .all(|fragment| fragment.multiuid == fragments[0].uid)
            );
            assert_eq!(
                fragments
                    .iter()
                    .map(|fragment| fragment.body.len())
                    .sum::<usize>(),
                body
            );
            assert_eq!(
                fragments
                    .iter()
                    .map(|fragment| fragment.uid)
                    .collect::<HashSet<_>>()
                    .len(),
                fragments.len()
            );
        }
    }

    #[test]
    fn a_repeat_has_the_same_uids_unless_it_is_cut_differently() {
        assert_eq!(cut(5, 5000, 480), cut(5, 5000, 480));
        assert_ne!(
            cut(5, 5000, 480).unwrap()[0].uid,
            cut(5, 5000, 0).unwrap()[0].uid
        );
    }

    #[test]
    fn a_late_repeat_has_new_uids_only_if_it_is_long() {
        let uids = |body, age| {
            let fragments = Fragments::new(
                Notice {
                    body: vec![b'x'; body],
                    ..Notice::default()
                },
                480,
            )
            .unwrap();

            fragments
                .at_age(Duration::from_secs(age))
                .map(|fragment| fragment.uid)
                .collect::<HashSet<Uid>>()
        };
        assert_eq!((uids(5, 0), uids(5000, 0)), (uids(5, 3600), uids(5000, 14)));
        assert!(
            uids(5000, 0).is_disjoint(&uids(5000, 30))
                && uids(5000, 30).is_disjoint(&uids(5000, 60))
        );
    }

    #[test]
    fn what_receivers_would_silently_drop_is_refused() {
        assert_eq!(cut(5, MAX_BODY + 1, 0), Err(TooLarge::Body));
        assert_eq!(cut(700, 5, 0), Err(TooLarge::Header));
        assert_eq!(cut(400, 5, 480), Err(TooLarge::Header));
    }
}
