//! `xmpp-client`: an ordinary account that sits in rooms and follows pubsub nodes.

#[cfg(test)]
mod bench;
mod bookmark;
mod connect;
mod connection;
mod driver;
mod exchange;
mod journal;
mod ledger;
mod managed;
mod node;
mod remote;
mod room;
mod session;
mod settings;

use std::sync::Arc;

use futures::FutureExt;
use windrose_core::{Adapter, Leg, Outbox, Port, SettingError, StartError, Task};

use self::connect::Connector;
use self::driver::Driver;
use self::remote::Remotes;
use self::settings::{Account, LinkSettings, Settings};

pub struct Client {
    account: Account,
    remotes: Remotes,
}

impl Adapter for Client {
    const TYPE: &'static str = "xmpp-client";
    type Settings = Settings;
    type LinkSettings = LinkSettings;

    fn new(settings: Settings) -> Result<Self, SettingError> {
        Ok(Self { account: settings.check()?, remotes: Remotes::default() })
    }

    fn add_leg(&mut self, leg: Arc<Leg>, settings: &LinkSettings) -> Result<(), SettingError> {
        self.remotes.add(leg, settings.nick.as_deref(), &self.account.user)
    }

    async fn start(self, port: Port, outbox: Outbox) -> Result<Task, StartError> {
        // The same after a restart, so that our new session replaces the one that was cut off.
        let resource = format!("windrose-{}-{}", port.gateway_id(), port.adapter_name());
        let connector = Connector::new(self.account, resource).await?;
        Ok(Driver::new(connector, self.remotes.0, port, outbox).run().boxed())
    }
}
