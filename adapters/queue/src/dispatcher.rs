//! The adapter's links, and choosing where a parcel is posted.

use std::sync::Arc;
use windrose_http::Outbound;

use windrose_core::adapter::{Links, Port, Successors};
use windrose_core::delivery::{Outcome, Parcel, SendOne};
use windrose_core::model::{Leg, Target};
use windrose_core::monitoring::LegHealth;
use windrose_core::runtime::StartError;

use crate::link::{Link, Remote};
use crate::plain_webhook::{Webhook, WebhookSettings};
use crate::{Queue, Shared, webhook};

pub(crate) struct Dispatcher {
    pub(crate) shared: Arc<Shared>,
    pub(crate) links: Links<OpenLink>,
}

pub(crate) enum OpenLink {
    Queue(Link),
    Webhook(Webhook),
}

impl OpenLink {
    pub(crate) async fn open_all(
        queues: Vec<Remote>,
        webhooks: Vec<WebhookSettings>,
        port: &Port,
    ) -> Result<Vec<Self>, StartError> {
        let client = Outbound::unguarded();
        let mut links = Vec::new();
        for queue in queues {
            links.push(Self::Queue(Link::open(queue, port, &client).await?));
        }
        for webhook in webhooks {
            links.push(Self::Webhook(webhook.open(port, &client).await?));
        }
        Ok(links)
    }

    fn leg(&self) -> &Leg {
        match self {
            Self::Queue(link) => link.leg(),
            Self::Webhook(webhook) => webhook.leg(),
        }
    }

    async fn post(&self, parcel: &Parcel) -> Outcome {
        match self {
            Self::Queue(link) => link.post(parcel).await,
            Self::Webhook(webhook) => webhook.post(parcel).await,
        }
    }
}

impl Dispatcher {
    /// Each link goes on from its bookmark when a reload has changed the links.
    pub(crate) async fn watch_links(&self, successors: &Successors<Queue>) {
        let port = &self.shared.port;
        let watch = |link: Arc<OpenLink>| async move {
            match &*link {
                OpenLink::Queue(link) => link.watch().await,
                OpenLink::Webhook(webhook) => port.set_health(webhook.leg(), &LegHealth::Up),
            }
        };
        let reopen =
            |successor: Queue| OpenLink::open_all(successor.remotes, successor.webhooks, port);
        self.links.run_each(port, successors, watch, reopen).await;
    }
}

impl SendOne for Dispatcher {
    async fn send(&self, to: &Target, parcel: &Parcel) -> Outcome {
        match to {
            Target::Endpoint(address) => webhook::deliver(&self.shared, address, parcel).await,
            Target::Leg(leg) => match self.links.find(|link| link.leg().id() == leg) {
                Some(link) => Box::pin(link.post(parcel)).await,
                None => Outcome::Broken("its link is not in the settings".into()),
            },
        }
    }
}
