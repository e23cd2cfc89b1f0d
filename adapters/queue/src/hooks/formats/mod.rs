//! What each tool sends, as something that a person can read.

mod activity;
pub(super) mod alerts;
mod fields;
pub(super) mod github;
pub(super) mod gitlab;
pub(super) mod slack;
pub(super) mod template;
#[cfg(test)]
mod tests;
