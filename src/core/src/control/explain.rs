//! Asking the rules why.

use super::error::{ControlError, ControlResult};
use super::session::Session;
use crate::policy::{Explanation, Question};

/// Answers by today's rules, with the grants and the channels made at run time.
pub fn ask(session: &Session, question: &Question) -> ControlResult<Explanation> {
    session.require_admin()?;
    let state = session.services.policy.read();
    question
        .answer(
            &state.directory,
            &state.rules,
            &state.setup.legs,
            &state.setup.on_demand,
        )
        .map_err(ControlError::invalid)
}
