//! The `queue` adapter: events over HTTP, by the native API, Zaqar's, ntfy's, hooks, webhooks and links
//! to queues elsewhere.

mod alertmanager;
mod attachments;
mod authorization;
mod cloudevents;
mod dispatcher;
mod event_fields;
mod hooks;
mod jws;
mod link;
mod link_settings;
mod message;
mod native;
mod ntfy;
mod overload;
mod plain_webhook;
mod webhook;
mod zaqar;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join, join_all};
use windrose_core::adapter::{Adapter, Links, Port, Successors, Task};
use windrose_core::delivery::{Outbox, Parcel, send_one_by_one};
use windrose_core::format::pages::Pages;
use windrose_core::log::SigningKey;
use windrose_core::model::{DoctorContext, Finding, Leg, Name, NoKeys, SettingError};
use windrose_core::policy::{
    Abilities, Credential, Location, Locations, PersonalTable, Reach, Site,
};
use windrose_core::runtime::StartError;
use windrose_core::text::template::TemplateError;
use windrose_http::{Mount, Outbound, Routes, Settings};

pub use self::attachments::attachments_in;
use self::dispatcher::{Dispatcher, OpenLink};
pub use self::event_fields::FieldsError;
use self::hooks::Hooks;
pub use self::hooks::{ConfiguredHook, FormatError, HookSettings, WeakSecret, check_hook_secret};
pub use self::jws::{Jwks, JwsError, KeyError, PublisherKey, VerifyError};
use self::link::Remote;
pub use self::link_settings::LinkSettings;
use self::plain_webhook::{Body, WebhookSettings};
use self::zaqar::Queues;

#[derive(Default)]
pub struct Queue {
    remotes: Vec<Remote>,
    webhooks: Vec<WebhookSettings>,
    configured_hooks: Vec<(Name, ConfiguredHook)>,
    shared: Option<Arc<Shared>>,
    successors: Successors<Self>,
}

/// What the routes and the adapter's task share.
struct Shared {
    port: Port,
    guarded: Outbound,
    public_url: Option<String>,
    hooks: Arc<Hooks>,
    queues: Queues,
    signing_key: SigningKey,
}

impl Queue {
    /// Takes a `[hook.NAME]` table. The adapter is restarted when those change.
    pub fn add_hook(&mut self, name: Name, hook: ConfiguredHook) {
        self.configured_hooks.push((name, hook));
    }
}

impl Adapter for Queue {
    const TYPE: &'static str = "queue";
    const PROTOCOL: &'static str = "HTTP";
    const CREDENTIALS: &'static [Credential] = hooks::CREDENTIALS;
    const PERSONAL_TABLES: &'static [PersonalTable] = hooks::PERSONAL_TABLES;
    type Settings = NoKeys;
    type LinkSettings = LinkSettings;

    fn new(_: NoKeys) -> Result<Self, SettingError> {
        Ok(Self::default())
    }

    fn add_leg(&mut self, leg: Arc<Leg>, settings: &LinkSettings) -> Result<(), SettingError> {
        match Self::webhook(settings) {
            Some(_) => self.webhooks.push(WebhookSettings::of(leg, settings)?),
            None => self.remotes.push(Remote::of(leg, settings)?),
        }
        Ok(())
    }

    fn webhook(settings: &LinkSettings) -> Option<Abilities> {
        Body::abilities(settings)
    }

    fn preview(
        &self,
        leg: &Leg,
        parcel: &Parcel,
        pages: &Pages,
    ) -> Option<Result<String, TemplateError>> {
        let webhook = self.webhooks.iter().find(|it| it.leg.id() == leg.id())?;
        let written = webhook.body.write(parcel, pages);
        Some(written.map(|(_, body)| String::from_utf8_lossy(&body).into_owned()))
    }

    /// Only another gateway can be told of a change that is no event.
    fn abilities(destination: &str) -> Abilities {
        if link::names_gateway(destination) {
            link::GATEWAY_ABILITIES
        } else {
            Abilities::EVENTS
        }
    }

    fn successors(&self) -> Option<Successors<Self>> {
        Some(self.successors.clone())
    }

    fn reach(&self) -> Option<Reach> {
        Some(Reach::new("https", webhook::parse).and("http"))
    }

    fn locations(&self) -> Locations {
        Locations::new(|query| {
            let native = Location {
                label: "HTTP API",
                address: format!(
                    "{}/api/v1/events/{}",
                    query.base_url,
                    windrose_http::path_of(query.channel)
                ),
            };
            [native]
                .into_iter()
                .chain(zaqar::locations(query))
                .collect()
        })
    }

    async fn examine_for(self, site: &Site, _: DoctorContext) -> Vec<Finding> {
        let hooks = self.configured_hooks.iter();
        hooks
            .filter_map(|(name, hook)| hook.examine(name, site))
            .collect()
    }

    async fn start(self, port: Port, outbox: Outbox) -> Result<Task, StartError> {
        let shared = self
            .shared
            .ok_or_else(|| StartError::new("a queue adapter needs the HTTP server"))?;
        shared.queues.restore().await?;
        shared.hooks.load(self.configured_hooks).await?;
        port.offer_hooks(Arc::<Hooks>::downgrade(&shared.hooks));
        let guard = shared.guarded.clone();
        port.vet_endpoints(move |address| webhook::vet(&guard, address));

        let dispatcher = Dispatcher {
            shared,
            links: Links::new(OpenLink::open_all(self.remotes, self.webhooks, &port).await?),
        };
        port.connected();
        let work = async move {
            let watching = dispatcher.watch_links(&self.successors);
            port.until_stopped(join(send_one_by_one(outbox, &dispatcher), watching))
                .await;
        };
        Ok(work.boxed())
    }
}

impl Mount for Queue {
    fn examine_links<'a>(&'a self, _: &'a Settings) -> LocalBoxFuture<'a, Vec<Finding>> {
        Box::pin(async {
            let queues = join_all(self.remotes.iter().map(link::examine)).await;
            let webhooks = join_all(self.webhooks.iter().map(WebhookSettings::examine)).await;
            [queues, webhooks].concat()
        })
    }

    fn mount(&mut self, port: Port, signing_key: SigningKey, settings: &Settings) -> Routes {
        let shared = Arc::new(Shared {
            port: port.clone(),
            guarded: settings.guarded_client(),
            public_url: settings.public_url().map(str::to_owned),
            hooks: Arc::new(Hooks::new(port.clone(), signing_key.clone(), settings)),
            queues: Queues::new(port.clone()),
            signing_key,
        });
        self.shared = Some(Arc::clone(&shared));
        native::routes()
            .with_state(port.clone())
            .merge(hooks::routes(Arc::clone(&shared.hooks)))
            .merge(ntfy::routes(port.clone()))
            .merge(alertmanager::routes(port))
            .merge(zaqar::routes(shared))
    }
}
