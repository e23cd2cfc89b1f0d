//! Asking the rules why.

use super::error::{ControlResult, Objection};
use super::session::Desk;
use crate::policy::{Explanation, Question};

/// Answers by today's rules, with the grants and the channels made at run time.
pub fn ask(desk: &Desk, question: &Question) -> ControlResult<Explanation> {
    desk.require_admin()?;
    let state = desk.services.policy.read();
    question.answer(&state.directory, &state.rules, &state.setup.legs).map_err(Objection::Invalid)
}
