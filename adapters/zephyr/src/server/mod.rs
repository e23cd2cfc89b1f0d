//! `zephyr-server`: stands in for zephyrd.

mod authenticator;
mod clients;
mod control;
mod delivery;
mod driver;
mod hosts;
mod locations;
mod logins;
mod outlet;
mod outsiders;
mod posting;
mod presence;
mod request;
mod retransmitter;
mod router;
mod service;
mod settings;
mod shown;
mod socket;

use std::net::SocketAddrV4;
use std::sync::Arc;

use futures::FutureExt;
use windrose_core::adapter::{Adapter, Listening, Port, Task};
use windrose_core::delivery::Outbox;
use windrose_core::model::{Channel, DoctorContext, Finding, Leg, NoKeys, SettingError};
use windrose_core::policy::{Locations, PersonalTable, Reach};
use windrose_core::runtime::StartError;

use self::authenticator::Authenticator;
use self::driver::Driver;
use self::service::Service;
use self::settings::{Realm, Settings};
use self::socket::Socket;
use crate::SCHEME;
use crate::class_mapping::ClassMapping;

pub struct Server(Realm);

impl Adapter for Server {
    const TYPE: &'static str = "zephyr-server";
    const PROTOCOL: &'static str = "Zephyr";
    const HARD_WRAPS: bool = true;
    const STAYS: bool = true;
    const HAS_SECRET_NAMES: bool = true;
    const PERSONAL_TABLES: &'static [PersonalTable] = &[
        PersonalTable {
            prefix: locations::LOCATIONS.prefix(),
            noun: "Zephyr location",
            person: "/user",
            secrets: &[],
        },
        PersonalTable {
            prefix: clients::CLIENTS.prefix(),
            noun: "Zephyr port",
            person: "/owner",
            secrets: &["key"],
        },
    ];
    type Settings = Settings;
    type LinkSettings = NoKeys;

    fn new(settings: Settings) -> Result<Self, SettingError> {
        settings.check().map(Self)
    }

    fn add_leg(&mut self, _: Arc<Leg>, _: &NoKeys) -> Result<(), SettingError> {
        let why = "a server serves every channel with no link; to reach a class elsewhere, name a `zephyr-client`";
        Err(SettingError::new("adapter", why))
    }

    fn reach(&self) -> Option<Reach> {
        Some(Reach::new(SCHEME, outlet::parse).hosted())
    }

    fn locations(&self) -> Locations {
        Locations::new(|query| match ClassMapping::of(query.channel) {
            Ok(mapping) => vec![mapping.location(&Channel::root())],
            Err(_) => Vec::new(),
        })
    }

    async fn examine(self, situation: DoctorContext) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Some(keytab) = self.0.keytab.clone() {
            let opened = Authenticator::open(keytab, self.0.name.clone()).await;
            findings.push(Finding::of(
                "keytab",
                opened.map(|_| "it holds the service's key"),
            ));
        }
        if situation == DoctorContext::Stopped {
            findings.push(Finding::of(
                "listen",
                bind(self.0.listen).await.map(|_| "the port is free"),
            ));
        }
        findings
    }

    fn listens(&self) -> Vec<Listening> {
        vec![Listening::Udp(self.0.listen.into())]
    }

    async fn start(self, port: Port, outbox: Outbox) -> Result<Task, StartError> {
        let listen = self.0.listen;
        let mut service = Service::open(self.0, port).await?;
        hosts::recall_hosts(&mut service)
            .await
            .map_err(StartError::new)?;
        let socket = bind(listen).await?;
        Ok(Driver::new(socket, service).run(outbox).boxed())
    }
}

async fn bind(listen: SocketAddrV4) -> Result<Socket, StartError> {
    let advice = |error| {
        StartError::new(format!(
            "cannot listen on {listen}: {error}; stop zephyrd, or change `listen`"
        ))
    };
    Socket::bind(listen).await.map_err(advice)
}
