//! A gateway with the test as its one adapter.

use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::oneshot;
use windrose_core::adapter::{Adapter, Port, Task};
use windrose_core::delivery::Outbox;
use windrose_core::gateway::Gateway;
use windrose_core::log::store::Store;
use windrose_core::model::{Leg, Name, NoKeys, SettingError};
use windrose_core::policy::{Abilities, Directory, ParsedEndpoint, Reach, Scheme, Site};
use windrose_core::runtime::StartError;

/// Hands its outbox to the test.
struct TestAdapter(oneshot::Sender<Outbox>);

impl Adapter for TestAdapter {
    const TYPE: &'static str = "test";
    const AMENDS: bool = true;
    type Settings = NoKeys;
    type LinkSettings = NoKeys;

    fn new(_: NoKeys) -> Result<Self, SettingError> {
        Err(SettingError::new("type", "only a test makes one"))
    }

    fn add_leg(&mut self, _: Arc<Leg>, _: &NoKeys) -> Result<(), SettingError> {
        Ok(())
    }

    fn abilities(destination: &str) -> Abilities {
        match destination {
            "plain" => Abilities::PLAIN_TEXT,
            "events" => Abilities::EVENTS,
            _ => Abilities::CHAT,
        }
    }

    fn reach(&self) -> Option<Reach> {
        let parse = |name: &str| {
            Ok(ParsedEndpoint {
                person: name.split_once('?').map(|(person, _)| person.into()),
                ..ParsedEndpoint::plain(name)
            })
        };
        Some(Reach::new("chat", parse).hosted())
    }

    async fn start(self, _: Port, outbox: Outbox) -> Result<Task, StartError> {
        self.0.send(outbox).unwrap();
        Ok(async {}.boxed())
    }
}

/// `chat:NAME@here` is the principal NAME, and the test adapter delivers to it. `tables` holds the
/// channels' rules in TOML.
pub(crate) fn site(tables: &str, legs: Vec<Arc<Leg>>) -> Site {
    let mut site = Site {
        directory: Directory::new(vec![Scheme {
            name: "chat",
            ignores_case: true,
            is_private: true,
            tag_mark: None,
            home: Some("here".into()),
        }]),
        adapters: vec![windrose_core::adapter::describe(
            TestAdapter::TYPE.parse().unwrap(),
            &TestAdapter(oneshot::channel().0),
        )],
        legs,
        ..Site::default()
    };
    site.directory
        .add(
            "admin".parse().unwrap(),
            toml::from_str("admin = true").unwrap(),
        )
        .unwrap();
    for (channel, table) in tables.parse::<toml::Table>().unwrap() {
        site.rules
            .add(
                channel.parse().unwrap(),
                table.try_into().unwrap(),
                &site.directory,
                &[],
                str::to_owned,
            )
            .unwrap();
    }
    site
}

pub(crate) async fn start(store: Arc<dyn Store>, site: Site) -> (Gateway, Port, Outbox) {
    let name: Name = TestAdapter::TYPE.parse().unwrap();
    let (give, outbox) = oneshot::channel();
    let gateway = Gateway::open(site, store).await.unwrap();
    gateway.start(&name, TestAdapter(give)).await.unwrap();
    let port = gateway.port(&name).unwrap();
    (gateway, port, outbox.await.unwrap())
}
