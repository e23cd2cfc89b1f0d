//! Leases. One process holds the folder, so memory is enough for them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

struct Lease {
    holder: String,
    taken: Instant,
    term: Duration,
}

#[derive(Default)]
pub(super) struct Leases(HashMap<String, Lease>);

impl Leases {
    pub(super) fn take(&mut self, name: String, holder: String, term: Duration, now: Instant) -> bool {
        self.0.retain(|_, lease| now.duration_since(lease.taken) < lease.term);
        let is_free = self.0.get(&name).is_none_or(|lease| lease.holder == holder);
        if is_free {
            self.0.insert(name, Lease { holder, taken: now, term });
        }
        is_free
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_has_one_holder_until_it_ends_or_is_given_up() {
        let (mut leases, start) = (Leases::default(), Instant::now());
        let mut take = |holder: &str, term, at| {
            leases.take("l".into(), holder.into(), Duration::from_secs(term), start + Duration::from_secs(at))
        };
        assert!(take("a", 10, 0) && !take("b", 10, 9));
        assert!(take("a", 10, 9) && !take("b", 10, 18));
        assert!(take("b", 10, 19) && !take("a", 10, 20));
        assert!(take("b", 0, 20) && take("a", 10, 20));
    }
}
