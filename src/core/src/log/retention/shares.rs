//! Choosing the channels that give way under `store.max_size`.

use std::cmp::Reverse;

use crate::model::Channel;

/// A number of bytes on one channel.
pub(super) type Share = (Channel, u64);

/// Divides `excess` among the channels that take the most, and gives the largest cut first.
///
/// A subtree counts as one at each level. So a sender gains nothing by spreading events over many channels below one.
pub(super) fn divide(mut sizes: Vec<Share>, excess: u64) -> Vec<Share> {
    sizes.sort();
    let mut cuts = Vec::new();
    divide_below(&sizes, 0, excess, &mut cuts);
    cuts.sort_by_key(|(_, bytes)| Reverse(*bytes));
    cuts
}

/// `sizes` are sorted, and share their first `depth` segments. The recursion ends with the longest name.
fn divide_below(sizes: &[Share], depth: usize, excess: u64, cuts: &mut Vec<Share>) {
    if let [(channel, bytes)] = sizes {
        cuts.push((channel.clone(), excess.min(*bytes)));
        return;
    }
    let is_same_child =
        |one: &Share, next: &Share| one.0.folded_segment(depth) == next.0.folded_segment(depth);
    let children: Vec<&[Share]> = sizes.chunk_by(is_same_child).collect();
    let totals: Vec<u64> = children.iter().map(|child| total_of(child)).collect();
    let cap = cap_that_frees(&totals, excess);
    for (child, total) in children.into_iter().zip(totals) {
        if total > cap {
            divide_below(child, depth + 1, total - cap, cuts);
        }
    }
}

pub(super) fn total_of(sizes: &[Share]) -> u64 {
    sizes.iter().map(|(_, bytes)| bytes).sum()
}

/// The largest size to which all can be cut so that `excess` is freed.
fn cap_that_frees(totals: &[u64], excess: u64) -> u64 {
    let mut largest_first = totals.to_vec();
    largest_first.sort_by_key(|total| Reverse(*total));
    let mut sum = 0;
    let mut cap = 0;
    for (count, total) in (1..).zip(largest_first) {
        if count > 1 && cap >= total {
            break;
        }
        sum += total;
        cap = sum.saturating_sub(excess) / count;
    }
    cap
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cuts(sizes: &[(&str, u64)], excess: u64) -> Vec<String> {
        let sizes = sizes
            .iter()
            .map(|(name, bytes)| (name.parse().unwrap(), *bytes));
        let cuts = divide(sizes.collect(), excess);
        cuts.iter()
            .map(|(channel, bytes)| format!("{channel} {bytes}"))
            .collect()
    }

    #[test]
    fn the_largest_give_way_until_they_are_no_larger_than_the_next() {
        let sizes = [("small", 10), ("large", 100), ("middle", 60)];
        assert_eq!(cuts(&sizes, 30), ["large 30"]);
        assert_eq!(cuts(&sizes, 60), ["large 50", "middle 10"]);
        assert_eq!(cuts(&sizes, 999), ["large 100", "middle 60", "small 10"]);
        assert!(cuts(&[], 999).is_empty());
    }

    #[test]
    fn many_small_channels_below_one_count_together() {
        let sizes = [
            ("help", 50),
            ("bulk", 10),
            ("bulk/1", 40),
            ("bulk/2", 40),
            ("/", 5),
        ];
        assert_eq!(cuts(&sizes, 20), ["bulk/1 10", "bulk/2 10"]);
    }
}
