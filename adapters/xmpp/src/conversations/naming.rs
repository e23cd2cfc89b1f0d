//! Finding the message that an id stands for.

use windrose_core::ingest::Refusal;
use windrose_core::model::MessageName;

/// Tries each name in turn, and gives the verdict on the first that is known.
pub(crate) async fn with_first_known<T, F>(
    names: Vec<MessageName>,
    attempt: impl Fn(MessageName) -> F,
) -> Result<T, Refusal>
where
    F: Future<Output = Result<T, Refusal>>,
{
    for name in names {
        match attempt(name).await {
            Err(Refusal::UnknownMessage) => {}
            verdict => return verdict,
        }
    }
    Err(Refusal::UnknownMessage)
}
