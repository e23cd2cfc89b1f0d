//! `xmpp-component`: a domain of an XMPP server (XEP-0114) that hosts nodes, rooms, people and a
//! bot.

mod address;
mod bot;
mod chat;
mod consent;
mod contacts;
mod context;
mod dedupe;
mod delivery;
mod disco;
mod driver;
mod entity_info;
mod event_stanzas;
mod form;
mod handshake;
mod job_queues;
mod listing;
mod message_ids;
mod occupant_ids;
mod occupant_presence;
mod occupants;
mod paging;
mod people;
mod presence;
mod pubsub;
mod room;
mod router;
mod saying;
mod service;
mod settings;
mod task;
mod unconfirmed;
mod watchers;
mod wire;

use std::sync::Arc;

use futures::FutureExt;
use windrose_core::adapter::{Adapter, Port, Task};
use windrose_core::delivery::Outbox;
use windrose_core::model::{DoctorContext, Finding, Leg, NoKeys, SettingError};
use windrose_core::policy::{Abilities, Credential, Locations, PersonalTable, Reach};
use windrose_core::runtime::StartError;

use self::address::Outlet;
use self::driver::Driver;
use self::handshake::Handshake;
use self::service::Service;
use self::settings::{Config, Settings};
use crate::connect_error::ConnectError;
use crate::timing::with_connect_timeout;
use crate::{localpart, locations};

pub struct Component(Config);

impl Adapter for Component {
    const TYPE: &'static str = "xmpp-component";
    const PROTOCOL: &'static str = "XMPP";
    const AMENDS: bool = true;
    /// The window is large, because the ping that confirms it waits behind all else that the server
    /// has to do.
    const WINDOW: usize = 128;
    const CREDENTIALS: &'static [Credential] = &[Credential {
        prefix: consent::VISIBLE_PREFIX,
        noun: "consent to be seen",
    }];
    const PERSONAL_TABLES: &'static [PersonalTable] = &[
        PersonalTable {
            prefix: contacts::FOLLOWED.prefix(),
            noun: "XMPP presence subscription",
            person: "",
            secrets: &[],
        },
        PersonalTable {
            prefix: consent::VISIBLE_PREFIX,
            noun: "consent to be seen",
            person: "/jid",
            secrets: &[],
        },
        PersonalTable {
            prefix: watchers::WATCHES.prefix(),
            noun: "XMPP contact",
            person: "/jid",
            secrets: &[],
        },
    ];
    type Settings = Settings;
    type LinkSettings = NoKeys;

    fn new(settings: Settings) -> Result<Self, SettingError> {
        settings.check().map(Self)
    }

    fn add_leg(&mut self, _: Arc<Leg>, _: &NoKeys) -> Result<(), SettingError> {
        let why = "a component serves every channel with no link; to reach a room or node elsewhere, name an `xmpp-client`";
        Err(SettingError::new("adapter", why))
    }

    fn abilities(endpoint: &str) -> Abilities {
        Outlet::parse(endpoint).map_or(Abilities::CHAT, |outlet| delivery::abilities(&outlet.form))
    }

    fn reach(&self) -> Option<Reach> {
        Some(
            Reach::new(crate::SCHEME, Outlet::parse_endpoint)
                .hosted()
                .heeding_presence(contacts::key_of_followed)
                .taking_chat(),
        )
    }

    fn locations(&self) -> Locations {
        let domain = self.0.domain.clone();
        Locations::new(move |query| {
            if query.channel.is_root() {
                return Vec::new();
            }
            let path = query.channel.to_foreign();
            let room = format!("#{}@{domain}", localpart::escape(&path));
            vec![
                locations::of_room(&room),
                locations::of_node(&domain, &path),
            ]
        })
    }

    /// A second connection under the same domain would take stanzas away from the gateway's.
    async fn examine(self, situation: DoctorContext) -> Vec<Finding> {
        let Config {
            domain,
            server,
            secret,
            ..
        } = self.0;
        let attach = async {
            let handshake = Handshake {
                domain,
                server,
                secret: secret.read().await?,
            };
            let connection = with_connect_timeout(handshake.connect()).await?;
            connection.close().await;
            Ok::<_, ConnectError>(format!("it takes us as {}", handshake.domain))
        };
        if situation == DoctorContext::Running {
            Vec::new()
        } else {
            vec![Finding::of("server", attach.await)]
        }
    }

    async fn start(self, port: Port, outbox: Outbox) -> Result<Task, StartError> {
        let Config {
            domain,
            server,
            secret,
            max_stanza_bytes,
        } = self.0;
        let handshake = Handshake {
            domain: domain.clone(),
            server,
            secret: secret.read().await?,
        };
        let service = Service::open(port, domain, max_stanza_bytes).await?;
        Ok(Driver::new(handshake, service, outbox).run().boxed())
    }
}
