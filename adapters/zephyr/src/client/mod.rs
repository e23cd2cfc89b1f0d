//! `zephyr-client`: joins a realm that exists, from one socket and with no host manager.

mod asker;
mod classes;
mod driver;
mod examine;
mod inbox;
mod personals;
mod presence;
mod servers;
mod settings;
mod spool;
mod subscriptions;
mod tickets;
mod uplink;

use std::sync::Arc;

use futures::FutureExt;
use windrose_core::adapter::{Adapter, Port, Successors, Task};
use windrose_core::delivery::Outbox;
use windrose_core::model::{DoctorContext, Finding, Leg, NoKeys, SettingError};
use windrose_core::policy::{Locations, PersonalTable, Reach};
use windrose_core::runtime::StartError;

use self::asker::Asker;
use self::classes::Classes;
use self::driver::Driver;
use self::presence::Locator;
use self::settings::{Realm, Settings};
use crate::class_mapping::is_ordinary_class;
use crate::{SCHEME, translate};

pub struct Client {
    realm: Realm,
    classes: Classes,
    successors: Successors<Self>,
}

impl Adapter for Client {
    const TYPE: &'static str = "zephyr-client";
    const PROTOCOL: &'static str = "Zephyr";
    const HARD_WRAPS: bool = true;
    const STAYS: bool = true;
    const ON_DEMAND: Option<fn(&str) -> bool> = Some(is_ordinary_class);
    const PERSONAL_TABLES: &'static [PersonalTable] = &[PersonalTable {
        prefix: presence::LOGINS.prefix(),
        noun: "Zephyr location",
        person: "/user",
        secrets: &[],
    }];
    type Settings = Settings;
    type LinkSettings = NoKeys;

    fn new(settings: Settings) -> Result<Self, SettingError> {
        Ok(Self {
            realm: settings.check()?,
            classes: Classes::default(),
            successors: Successors::default(),
        })
    }

    fn add_leg(&mut self, leg: Arc<Leg>, _: &NoKeys) -> Result<(), SettingError> {
        let key = if leg.is_on_demand() {
            "channels"
        } else {
            "remote"
        };
        self.classes
            .add(leg)
            .map_err(|why| SettingError::new(key, why))
    }

    fn account(&self) -> Option<String> {
        Some(self.realm.principal.clone())
    }

    fn successors(&self) -> Option<Successors<Self>> {
        Some(self.successors.clone())
    }

    fn reach(&self) -> Option<Reach> {
        Some(
            Reach::new(SCHEME, translate::parse_endpoint)
                .taking_chat()
                .missing_personals(personals::note_for_subscriber),
        )
    }

    fn locations(&self) -> Locations {
        let classes = self.classes.clone();
        Locations::new(move |query| {
            query
                .linked
                .iter()
                .filter_map(|(leg, path)| classes.place_of(leg.id(), path))
                .map(|(mapping, path)| mapping.location(&path))
                .collect()
        })
    }

    async fn examine(self, _: DoctorContext) -> Vec<Finding> {
        examine::examine(&self.realm, &self.classes).await
    }

    async fn start(self, port: Port, outbox: Outbox) -> Result<Task, StartError> {
        let (asker, questions) = Asker::new();
        let locator =
            Locator::open(port.clone(), asker.clone(), self.realm.principal.clone()).await?;
        let driver = Driver::open(self.realm, self.classes, port, asker).await?;
        Ok(driver
            .run(outbox, self.successors, locator, questions)
            .boxed())
    }
}
