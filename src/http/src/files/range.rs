//! Which part of a file a request asks for (RFC 9110, 13 and 14).

use std::ops::Range;

use axum::http::HeaderMap;
use axum::http::header::{IF_MATCH, IF_NONE_MATCH, IF_RANGE, RANGE};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Selection {
    Whole,
    Part(Range<u64>),
    NotModified,
    PreconditionFailed,
    Unsatisfiable,
}

impl Selection {
    /// `etag` has its quotes.
    pub(super) fn of(headers: &HeaderMap, etag: &str, size: u64) -> Self {
        let listed = |name| {
            let lines = headers.get_all(name).into_iter();
            lines
                .flat_map(|line| line.to_str().unwrap_or_default().split(','))
                .map(str::trim)
        };
        let is_ours = |tag: &str| tag == "*" || tag == etag;
        if headers.contains_key(IF_MATCH) && !listed(IF_MATCH).any(is_ours) {
            return Self::PreconditionFailed;
        }
        if listed(IF_NONE_MATCH).any(|tag| is_ours(tag.trim_start_matches("W/"))) {
            return Self::NotModified;
        }
        if size == 0 || headers.get(IF_RANGE).is_some_and(|tag| tag != etag) {
            return Self::Whole;
        }
        // A server may answer with the whole where it is asked for several ranges, or for what it does not understand.
        match headers
            .get(RANGE)
            .and_then(|range| one_range(range.to_str().ok()?, size))
        {
            None => Self::Whole,
            Some(range) if range.is_empty() => Self::Unsatisfiable,
            Some(range) => Self::Part(range),
        }
    }
}

fn one_range(header: &str, size: u64) -> Option<Range<u64>> {
    let (unit, range) = header.split_once('=')?;
    if !unit.eq_ignore_ascii_case("bytes") {
        return None;
    }
    match range.trim().split_once('-')? {
        ("", length) => Some(size.saturating_sub(length.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => {
            let first: u64 = first.parse().ok()?;
            let last: u64 = last.parse().ok()?;
            (first <= last).then_some(first..last.saturating_add(1).min(size))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(headers: &[(&'static str, &str)]) -> Selection {
        let header =
            |(name, value): &(&'static str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        Selection::of(&headers.iter().map(header).collect(), "\"a\"", 100)
    }

    #[test]
    fn one_range_is_cut_to_the_file() {
        for (range, expected) in [
            ("bytes=0-0", Selection::Part(0..1)),
            ("bytes=90-", Selection::Part(90..100)),
            ("bytes=90-18446744073709551615", Selection::Part(90..100)),
            ("bytes=-10", Selection::Part(90..100)),
            ("bytes=-1000", Selection::Part(0..100)),
            ("bytes=100-", Selection::Unsatisfiable),
            ("bytes=-0", Selection::Unsatisfiable),
            ("bytes=5-4", Selection::Whole),
            ("bytes=0-1,5-6", Selection::Whole),
            ("pages=1-2", Selection::Whole),
        ] {
            assert_eq!(selected(&[("range", range)]), expected, "{range}");
        }
    }

    #[test]
    fn conditions_come_before_the_range() {
        let with_range = |name, value| selected(&[("range", "bytes=1-"), (name, value)]);
        assert_eq!(
            with_range("if-none-match", "\"b\", W/\"a\""),
            Selection::NotModified
        );
        assert_eq!(
            with_range("if-none-match", "\"b\""),
            Selection::Part(1..100)
        );
        assert_eq!(with_range("if-range", "\"a\""), Selection::Part(1..100));
        assert_eq!(with_range("if-range", "W/\"a\""), Selection::Whole);
        assert_eq!(
            with_range("if-match", "\"b\""),
            Selection::PreconditionFailed
        );
    }
}
