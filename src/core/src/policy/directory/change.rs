//! Whether a directory's new answer may take the place of the last one.

use super::copy::DirectoryCopy;
use crate::model::PrincipalName;

/// No more than this many may leave at once, unless they are no more than a tenth.
const FEW: usize = 10;

/// What replacing one copy by another would do.
#[derive(Debug)]
pub(crate) struct DirectoryChange {
    pub(crate) leavers: Vec<PrincipalName>,
    /// The leavers, and the groups that vanish.
    pub(crate) removals: usize,
    /// It is set if the change looks like a fault of the directory.
    pub(crate) alarm: Option<Alarm>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Alarm {
    #[error("it has nobody; check `directory.people`, its filter, and what the bind may read")]
    NoPeople,
    #[error("it would remove {removed} of {all} people")]
    ManyLeavers { removed: usize, all: usize },
    #[error("it would remove {removed} of {all} groups")]
    ManyGroups { removed: usize, all: usize },
    #[error("it suddenly has no mail addresses")]
    NoAddresses,
    #[error("it suddenly has no groups, or nobody in any")]
    NoGroups,
}

impl DirectoryChange {
    /// The first copy has no `old` one.
    pub(crate) fn between(old: Option<&DirectoryCopy>, new: &DirectoryCopy) -> Self {
        let empty = DirectoryCopy::default();
        let old = old.unwrap_or(&empty);
        let leavers: Vec<PrincipalName> =
            old.names().filter(|name| !new.has_person(name)).collect();
        let (removed, all) = (leavers.len(), old.people_count());
        let has_lost_groups = old.group_count() > 0 && new.group_count() == 0;
        let has_lost_members = old.membership_count() > FEW && new.membership_count() == 0;
        let lost_groups = old
            .group_names()
            .filter(|name| new.count_groups_called(name) == 0)
            .count();
        let are_many = |removed: usize, all: usize| removed > FEW && removed * 10 > all;
        let alarm = if new.people_count() == 0 {
            Some(Alarm::NoPeople)
        } else if are_many(removed, all) {
            Some(Alarm::ManyLeavers { removed, all })
        } else if has_lost_groups || has_lost_members {
            Some(Alarm::NoGroups)
        } else if are_many(lost_groups, old.group_count()) {
            Some(Alarm::ManyGroups {
                removed: lost_groups,
                all: old.group_count(),
            })
        } else {
            (old.address_count() > FEW && new.address_count() == 0).then_some(Alarm::NoAddresses)
        };
        Self {
            leavers,
            removals: removed + lost_groups,
            alarm,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{DirectoryEntries, GroupEntry, PersonEntry};

    fn copy(people: u32, members: Option<u32>) -> DirectoryCopy {
        let person = |number| PersonEntry {
            name: format!("p{number}"),
            addresses: Vec::new(),
        };
        let group = |members| GroupEntry {
            name: "staff".into(),
            people: (0..members).collect(),
            groups: Vec::new(),
        };
        DirectoryCopy::new(DirectoryEntries {
            people: (0..people).map(person).collect(),
            groups: members.map(group).into_iter().collect(),
        })
    }

    fn alarm(old: DirectoryCopy, new: DirectoryCopy) -> Option<Alarm> {
        DirectoryChange::between(Some(&old), &new).alarm
    }

    #[test]
    fn only_over_a_tenth_and_over_ten_is_too_many() {
        let leaving = |all, removed| alarm(copy(all, None), copy(all - removed, None));
        assert_eq!(leaving(11, 10), None);
        assert_eq!(leaving(110, 11), None);
        assert_eq!(
            leaving(109, 11),
            Some(Alarm::ManyLeavers {
                removed: 11,
                all: 109
            })
        );
        assert_eq!(leaving(3, 3), Some(Alarm::NoPeople));
    }

    #[test]
    fn a_small_group_may_empty_but_not_all_groups_at_once() {
        assert_eq!(alarm(copy(20, Some(2)), copy(20, Some(0))), None);
        assert_eq!(
            alarm(copy(20, Some(11)), copy(20, Some(0))),
            Some(Alarm::NoGroups)
        );
        assert_eq!(
            alarm(copy(20, Some(2)), copy(20, None)),
            Some(Alarm::NoGroups)
        );
    }
}
