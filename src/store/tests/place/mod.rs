//! Somewhere for a store to be, which is gone after the test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;
use windrose_core::log::store::Store;
use windrose_store::{Existing, Nats, NatsSettings, Sqlite, copy};

pub(crate) struct TestStore {
    folder: TempDir,
    nats: Option<(Child, NatsSettings)>,
}

impl TestStore {
    pub(crate) fn sqlite() -> Self {
        Self { folder: TempDir::new().unwrap(), nats: None }
    }

    pub(crate) fn nats() -> Self {
        let folder = TempDir::new().unwrap();
        let settings =
            format!("listen: \"127.0.0.1:-1\"\nmax_payload: 16MB\njetstream {{ store_dir: {:?} }}", folder.path());
        std::fs::write(folder.path().join("nats.conf"), settings).unwrap();
        let mut command = Command::new("/usr/sbin/nats-server");
        command.arg("-c").arg(folder.path().join("nats.conf")).stderr(Stdio::piped());
        let mut server = command.spawn().expect("Debian's nats-server is installed");
        let mut log = BufReader::new(server.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = log.find_map(|line| Some(line.split_once("client connections on ")?.1.to_owned())).unwrap();
        std::thread::spawn(move || log.count());
        let settings = NatsSettings { servers: vec![address], name: "windrose".into(), ..NatsSettings::default() };
        Self { folder, nats: Some((server, settings)) }
    }

    pub(crate) async fn open(&self) -> Arc<dyn Store> {
        match &self.nats {
            Some((_, settings)) => Arc::new(Nats::open(settings).await.unwrap()),
            None => Arc::new(Sqlite::open(self.folder.path(), None).unwrap()),
        }
    }

    pub(crate) async fn copy_from(&self, from: &dyn Store) -> usize {
        let copied = match &self.nats {
            Some((_, settings)) => {
                copy(from, &Nats::open_empty(settings, Existing::Refuse).await.unwrap(), |_, _| ()).await
            }
            None => copy(from, &Sqlite::open(self.folder.path(), None).unwrap(), |_, _| ()).await,
        };
        copied.unwrap()
    }
}

impl Drop for TestStore {
    fn drop(&mut self) {
        self.nats.iter_mut().for_each(|(server, _)| drop(server.kill().and_then(|()| server.wait())));
    }
}
