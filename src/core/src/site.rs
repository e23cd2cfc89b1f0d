//! All that the settings tell the core.

use std::sync::Arc;

use crate::{Directory, Leg, Name, Rules};

/// One site's principals, rules, adapters and links.
#[derive(Debug, Default)]
pub struct Site {
    pub directory: Directory,
    pub rules: Rules,
    pub adapters: Vec<Name>,
    pub legs: Vec<Arc<Leg>>,
}
