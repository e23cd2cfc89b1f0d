//! Appends the events of each link to the file that its `remote` names, one line each.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use tokio::fs::OpenOptions;
use tokio::io::AsyncWriteExt;
use windrose_core::{
    Adapter, Channel, Direction, Leg, LegHealth, NoKeys, Outbox, Outcome, Parcel, Port, SendOne,
    SettingError, StartError, Target, Task, send_one_by_one,
};

#[derive(Default)]
pub struct Files(HashMap<Target, Arc<Leg>>);

impl Adapter for Files {
    const TYPE: &'static str = "files";
    const DIRECTION: Direction = Direction::Out;
    type Settings = NoKeys;
    type LinkSettings = NoKeys;

    fn new(_: NoKeys) -> Result<Self, SettingError> {
        Ok(Self::default())
    }

    fn add_leg(&mut self, leg: Arc<Leg>, _: &NoKeys) -> Result<(), SettingError> {
        if leg.direction().takes_in() {
            return Err(SettingError::new(
                "direction",
                "files are only written; leave this out",
            ));
        }
        self.0.insert(Target::Leg(leg.id().clone()), leg);
        Ok(())
    }

    async fn start(self, port: Port, outbox: Outbox) -> Result<Task, StartError> {
        port.connected();
        self.0
            .values()
            .for_each(|leg| port.set_health(leg, &LegHealth::Up));
        Ok(Box::pin(async move {
            tokio::select! {
                () = port.stopping() => {}
                () = send_one_by_one(outbox, &self) => {}
            }
        }))
    }
}

impl SendOne for Files {
    async fn send(&self, to: &Target, parcel: &Parcel) -> Outcome {
        let Some(leg) = self.0.get(to) else {
            return Outcome::Undeliverable("there is no such link".into());
        };
        // Quoted, so that no text can begin a line of its own.
        let line = format!(
            "{:?} {:?}\n",
            parcel.event.sender.label(),
            parcel.event.content.body()
        );
        match append(&leg.remote(Channel::to_string), &line).await {
            Ok(()) => Outcome::Done,
            Err(error) => Outcome::Retry(error.to_string()),
        }
    }
}

async fn append(path: &str, line: &str) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .create(true)
        .append(true)
        .open(path)
        .await?;
    file.write_all(line.as_bytes()).await?;
    file.flush().await?;
    file.sync_data().await
}
