//! The names by which XML carries our marks. One adapter reads what another wrote.

/// The namespace of the element that holds a trail.
pub const NAMESPACE: &str = "urn:windrose:0";
/// The scheme of a category that holds a channel's path.
pub const PATH_SCHEME: &str = "urn:windrose:path";
/// The scheme of a category that holds a tag.
pub const TAG_SCHEME: &str = "urn:windrose:tag";
