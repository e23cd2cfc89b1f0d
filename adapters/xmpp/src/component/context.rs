//! What a handler knows of a stanza's sender, and where it puts its reply.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use windrose_core::control::{ControlError, Session};

use super::address::Peer;
use super::job_queues::{Concurrency, Job};
use super::service::Service;
use super::task::{Reply, Task};
use crate::error_reply::ErrorReply;
use crate::xml::Element;

/// A queued job takes about this much memory, apart from its stanza.
pub(super) const JOB_BYTES: usize = 2048;

/// A handler returns the payload of an IQ's result, or an error.
pub(super) type Answer = Result<Option<Element>, ErrorReply>;

pub(super) struct StanzaContext {
    pub(super) service: Arc<Service>,
    pub(super) from: Peer,
    pub(super) session: Session,
    /// These stanzas follow the answer, if there is one.
    reply: Reply,
    before_answer: Vec<Element>,
}

impl StanzaContext {
    pub(super) fn new(service: Arc<Service>, from: Peer) -> Self {
        Self {
            session: service.session(&from),
            service,
            from,
            reply: Reply::default(),
            before_answer: Vec::new(),
        }
    }

    pub(super) fn into_reply(mut self, answer: Option<Element>) -> Reply {
        let first = self.before_answer.into_iter().chain(answer);
        self.reply.stanzas.splice(..0, first);
        self.reply
    }

    pub(super) fn send_before_answer(&mut self, stanzas: impl IntoIterator<Item = Element>) {
        self.before_answer.extend(stanzas);
    }

    pub(super) fn send(&mut self, stanzas: impl IntoIterator<Item = Element>) {
        self.reply.stanzas.extend(stanzas);
    }

    /// Has something done when the server has taken what we send.
    pub(super) fn on_confirmed<F>(
        &mut self,
        work: impl FnOnce(Arc<Service>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<(), ControlError>> + Send,
    {
        let service = Arc::clone(&self.service);
        let peer = self.from.clone();
        self.reply.on_confirmed = Some(Box::new(move || service.background_task(&peer, work)));
    }
}

/// Makes a job for work that the peer did not ask for just now. If it fails, they are told nothing.
pub(super) fn background_job<F>(service: &Arc<Service>, peer: &Peer, work: F) -> Task
where
    F: for<'a> FnOnce(&'a mut StanzaContext) -> BoxFuture<'a, Result<(), ErrorReply>>
        + Send
        + 'static,
{
    let mut context = StanzaContext::new(Arc::clone(service), peer.clone());
    let work = async move {
        let _ = work(&mut context).await;
        context.into_reply(None)
    };
    Job {
        person: peer.bare.clone(),
        concurrency: Concurrency::Exclusive,
        bytes: JOB_BYTES,
        work: work.boxed(),
    }
}
