//! The forms of an event that more than one protocol uses.

pub mod atom;
pub mod chat;
pub mod fallback;
pub mod files;
pub mod pages;
pub mod quotations;
pub(crate) mod variables;
