//! Sending single notices through the driver, and awaiting the server's word on them.

use tokio::sync::{mpsc, oneshot};

use super::uplink::{Answer, Proof};
use crate::wire::Notice;

const MAX_QUEUED: usize = 64;

pub(super) type Question = (Notice, Proof, oneshot::Sender<Answer>);

/// No server has answered.
pub(super) struct Unanswered;

#[derive(Clone)]
pub(super) struct Asker(mpsc::Sender<Question>);

impl Asker {
    pub(super) fn new() -> (Self, mpsc::Receiver<Question>) {
        let (sender, questions) = mpsc::channel(MAX_QUEUED);
        (Self(sender), questions)
    }

    pub(super) async fn ask(&self, notice: Notice, proof: Proof) -> Result<Answer, Unanswered> {
        let (answer, answered) = oneshot::channel();
        let question = (notice, proof, answer);
        self.0.send(question).await.map_err(|_| Unanswered)?;
        answered.await.map_err(|_| Unanswered)
    }

    /// Sends a notice whose fate does not matter, unless too many wait.
    pub(super) fn tell(&self, notice: Notice) {
        let (answer, _) = oneshot::channel();
        let _ = self.0.try_send((notice, Proof::Signed, answer));
    }
}
