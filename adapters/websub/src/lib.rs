//! The `websub` adapter: channels as Atom feeds, a hub for them and for others' topics, and links
//! that follow feeds.

mod announce;
mod document;
mod follow;
mod hub;
mod links;
mod opml;
mod own_feed;
mod signature;
mod topic;
mod urls;

use std::sync::Arc;

use axum::Router;
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::routing::{get, post};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all, join3};
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Url, form_urlencoded};
use windrose_core::adapter::{Adapter, Links, Port, Successors, Task};
use windrose_core::control::Control;
use windrose_core::delivery::{Outbox, Outcome, Parcel, SendOne, send_one_by_one};
use windrose_core::log::SigningKey;
use windrose_core::model::{Channel, Direction, Finding, Leg, SettingError, Target};
use windrose_core::policy::{Abilities, Location, Locations, Reach};
use windrose_core::runtime::StartError;
use windrose_http::{HttpResponse, Mount, Outbound, RequestError, Routes};

use self::follow::Follower;
pub use self::follow::LinkSettings;
use self::hub::Hub;
pub use self::opml::{OpmlError, import_opml};
use self::signature::Hash;
use self::urls::web_url;

/// This limit is for an answer that holds no more than a challenge or a reason.
const SHORT_ANSWER_BYTES: usize = 16 * 1024;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    foreign_hosts: Vec<String>,
    signature: Hash,
    only_new_entries: bool,
}

pub struct WebSub {
    settings: Settings,
    remotes: Vec<(Remote, LinkSettings)>,
    shared: Option<Service>,
    successors: Successors<Self>,
}

/// A feed to follow, or a hub to ping.
#[derive(Clone)]
struct Remote {
    leg: Arc<Leg>,
    url: Url,
}

/// What the routes and the adapter's task share.
struct Shared {
    port: Port,
    signing_key: SigningKey,
    client: Outbound,
    public_url: Option<String>,
    settings: Settings,
    hub: Hub,
    other_hubs: Links<Remote>,
    followers: Links<Follower>,
}

#[derive(Clone)]
struct Service(Arc<Shared>);

impl std::ops::Deref for Service {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl AsRef<Control> for Service {
    fn as_ref(&self) -> &Control {
        self.port.control()
    }
}

impl Adapter for WebSub {
    const TYPE: &'static str = "websub";
    const PROTOCOL: &'static str = "WebSub";
    const DIRECTION: Direction = Direction::In;
    type Settings = Settings;
    type LinkSettings = LinkSettings;

    fn new(mut settings: Settings) -> Result<Self, SettingError> {
        for host in &mut settings.foreign_hosts {
            if host == "*" {
                continue;
            }
            match url::Host::parse(host) {
                Ok(parsed) if !host.contains('*') => *host = parsed.to_string(),
                _ => {
                    let why =
                        "list bare host names, such as \"blog.example.org\", or \"*\" for all";
                    return Err(SettingError::new("foreign_hosts", why));
                }
            }
        }
        Ok(Self {
            settings,
            remotes: Vec::new(),
            shared: None,
            successors: Successors::default(),
        })
    }

    fn add_leg(&mut self, leg: Arc<Leg>, settings: &LinkSettings) -> Result<(), SettingError> {
        if leg.direction() == Direction::Both {
            return Err(SettingError::new(
                "direction",
                "set \"in\" to follow a feed, or \"out\" to ping a hub",
            ));
        }
        let url = web_url(&leg.remote(windrose_http::path_of))
            .map_err(|why| SettingError::new("remote", why))?;
        settings.check()?;
        self.remotes.push((Remote { leg, url }, settings.clone()));
        Ok(())
    }

    fn abilities(_destination: &str) -> Abilities {
        own_feed::ABILITIES
    }

    fn successors(&self) -> Option<Successors<Self>> {
        Some(self.successors.clone())
    }

    fn reach(&self) -> Option<Reach> {
        Some(hub::reach())
    }

    fn relay_channel(&self) -> Option<Channel> {
        if self.settings.foreign_hosts.is_empty() {
            return None;
        }
        hub::topics::FOREIGN.parse().ok()
    }

    fn locations(&self) -> Locations {
        Locations::new(|query| {
            vec![Location {
                label: "Atom feed and WebSub",
                address: urls::topic_url(query.base_url, query.channel),
            }]
        })
    }

    async fn start(self, port: Port, outbox: Outbox) -> Result<Task, StartError> {
        let service = self
            .shared
            .ok_or_else(|| StartError::new("a websub adapter needs the HTTP server"))?;
        service
            .followers
            .replace(links::take_links(&service, self.remotes).await?);
        hub::restore(&service).await?;
        port.connected();
        let work = async move {
            let following = links::follow_all(&service, &self.successors);
            let sending = send_one_by_one(outbox, &service);
            let all = join3(sending, hub::run_cleanup(&service), following);
            port.until_stopped(all).await;
        };
        Ok(work.boxed())
    }
}

impl Mount for WebSub {
    fn examine_links<'a>(
        &'a self,
        http: &'a windrose_http::Settings,
    ) -> LocalBoxFuture<'a, Vec<Finding>> {
        Box::pin(join_all(self.remotes.iter().map(|(remote, settings)| {
            links::examine(remote, settings, http)
        })))
    }

    fn mount(
        &mut self,
        port: Port,
        signing_key: SigningKey,
        http: &windrose_http::Settings,
    ) -> Routes {
        let service = Service(Arc::new(Shared {
            hub: Hub::new(&port),
            port,
            signing_key,
            client: http.guarded_client(),
            public_url: http.public_url().map(str::to_owned),
            settings: self.settings.clone(),

            other_hubs: Links::new(Vec::new()),
            followers: Links::new(Vec::new()),
        }));
        self.shared = Some(service.clone());
        let mut router = Router::new();
        for rest in ["", "/", "/{*channel}"] {
            router = router.route(&format!("{}{rest}", urls::TOPICS), get(topic::serve));
        }
        router
            .route(urls::HUB, post(hub::receive))
            .route(
                &format!("{}/{{token}}", urls::CALLBACKS),
                get(follow::verify).post(follow::receive),
            )
            .with_state(service)
            .into()
    }
}

impl SendOne for Service {
    async fn send(&self, to: &Target, parcel: &Parcel) -> Outcome {
        match to {
            Target::Endpoint(address) => hub::deliver(self, address, parcel).await,
            Target::Leg(leg) => announce::ping(self, leg, parcel).await,
        }
    }
}

impl Shared {
    /// Returns the URL at which a caller reaches the gateway.
    fn base_for(&self, headers: &HeaderMap) -> String {
        if let Some(public_url) = &self.public_url {
            return public_url.clone();
        }
        let host = headers
            .get(HOST)
            .and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.as_ref().map_or("localhost", Authority::as_str);
        format!("http://{host}")
    }

    async fn post_form(
        &self,
        to: Url,
        mut headers: HeaderMap,
        fields: &[(&str, &str)],
    ) -> Result<HttpResponse, RequestError> {
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/x-www-form-urlencoded"),
        );
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        self.client
            .send(Method::POST, to, headers, form, SHORT_ANSWER_BYTES)
            .await
    }
}
