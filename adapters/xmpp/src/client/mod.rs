//! `xmpp-client`: an ordinary account that sits in rooms and follows pubsub nodes.

mod access;
mod bookmark;
mod chat_message;
mod chats;
mod connect;
mod conversation;
mod dns;
mod driver;
mod examine;
mod exchange;
#[cfg(test)]
mod harness;
mod journal;
mod messages;
mod node;
mod pacing;
mod remote;
mod room;
mod session;
mod settings;
mod unconfirmed;

use std::sync::Arc;

use futures::FutureExt;
use windrose_core::adapter::{Adapter, Port, Successors, Task};
use windrose_core::delivery::Outbox;
use windrose_core::model::{DoctorContext, Finding, Leg, SettingError};
use windrose_core::policy::{Abilities, Locations, Reach, Site};
use windrose_core::runtime::StartError;

use self::connect::Connector;
use self::driver::Driver;
use self::remote::Remotes;
use self::session::Profile;
use self::settings::{Account, LinkSettings, Settings};

pub struct Client {
    account: Account,
    remotes: Remotes,
    successors: Successors<Self>,
}

impl Adapter for Client {
    const TYPE: &'static str = "xmpp-client";
    const PROTOCOL: &'static str = "XMPP";
    const AMENDS: bool = true;
    const CHECKS_AUDIENCE: bool = true;
    type Settings = Settings;
    type LinkSettings = LinkSettings;

    fn new(settings: Settings) -> Result<Self, SettingError> {
        Ok(Self {
            account: settings.check()?,
            remotes: Remotes::default(),
            successors: Successors::default(),
        })
    }

    fn add_leg(&mut self, leg: Arc<Leg>, settings: &LinkSettings) -> Result<(), SettingError> {
        self.remotes.add(
            leg,
            settings.nick.as_deref(),
            settings.password()?,
            &self.account.user,
        )
    }

    fn abilities(destination: &str) -> Abilities {
        if remote::is_node(destination) {
            node::ABILITIES
        } else {
            Abilities::CHAT
        }
    }

    fn account(&self) -> Option<String> {
        Some(self.account.jid.to_string())
    }

    fn successors(&self) -> Option<Successors<Self>> {
        Some(self.successors.clone())
    }

    fn reach(&self) -> Option<Reach> {
        Some(Reach::new(crate::SCHEME, chats::parse_endpoint).taking_chat())
    }

    fn locations(&self) -> Locations {
        self.remotes.locations()
    }

    async fn examine_for(self, site: &Site, _: DoctorContext) -> Vec<Finding> {
        examine::examine(self.account, &self.remotes.0, site).await
    }

    async fn start(self, port: Port, outbox: Outbox) -> Result<Task, StartError> {
        // The resource is the same after a restart, so that our new session replaces the one that
        // was cut off.
        let resource = format!("windrose-{}-{}", port.gateway_id(), port.adapter_id());
        let profile = Profile {
            jid: self.account.jid.clone(),
            gateway: port.gateway_id(),
            max_stanza_bytes: self.account.max_stanza_bytes,
        };
        for remote in &self.remotes.0 {
            if let Some(password) = &remote.password {
                password.read().await?;
            }
        }
        let connector = Connector::new(self.account, resource).await?;
        let driver = Driver::new(
            connector,
            profile,
            self.remotes.0,
            self.successors,
            port,
            outbox,
        );
        Ok(driver.run().boxed())
    }
}
