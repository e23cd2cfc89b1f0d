//! Somewhere for a store to be, which is gone after the test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;
use windrose_core::log::store::Store;
use windrose_core::testing::MemoryStore;
use windrose_store::{Existing, Import, Nats, NatsSettings, Sqlite, copy};

/// Runs each of some functions on each kind of store.
macro_rules! for_each_store {
    ($($test:ident),* $(,)?) => {
        mod memory {
            $(#[tokio::test] async fn $test() { super::$test(super::TestStore::memory()).await })*
        }
        mod sqlite {
            $(#[tokio::test] async fn $test() { super::$test(super::TestStore::sqlite()).await })*
        }
        mod nats {
            $(#[tokio::test] async fn $test() { super::$test(super::TestStore::nats()).await })*
        }
    };
}

pub(crate) struct TestStore {
    folder: TempDir,
    kind: Kind,
}

enum Kind {
    Memory(Arc<MemoryStore>),
    Sqlite,
    Nats(Child, Box<NatsSettings>),
}

impl TestStore {
    pub(crate) fn memory() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            kind: Kind::Memory(Arc::default()),
        }
    }

    pub(crate) fn sqlite() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            kind: Kind::Sqlite,
        }
    }

    pub(crate) fn nats() -> Self {
        let folder = TempDir::new().unwrap();
        let settings = format!(
            "listen: \"127.0.0.1:-1\"\nmax_payload: 16MB\njetstream {{ store_dir: {:?} }}",
            folder.path()
        );
        std::fs::write(folder.path().join("nats.conf"), settings).unwrap();
        let mut command = Command::new("/usr/sbin/nats-server");
        command
            .arg("-c")
            .arg(folder.path().join("nats.conf"))
            .stderr(Stdio::piped());
        let mut server = command.spawn().expect("Debian's nats-server is installed");
        let mut log = BufReader::new(server.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let address = log
            .find_map(|line| Some(line.split_once("client connections on ")?.1.to_owned()))
            .unwrap();
        std::thread::spawn(move || log.count());
        let settings = NatsSettings {
            servers: vec![address],
            name: "windrose".into(),
            ..NatsSettings::default()
        };
        Self {
            folder,
            kind: Kind::Nats(server, Box::new(settings)),
        }
    }

    pub(crate) async fn open(&self) -> Arc<dyn Store> {
        match &self.kind {
            Kind::Memory(store) => store.clone(),
            Kind::Sqlite => Arc::new(Sqlite::open(self.folder.path(), None).unwrap()),
            Kind::Nats(_, settings) => Arc::new(Nats::open(settings).await.unwrap()),
        }
    }

    pub(crate) async fn copy_from(&self, from: &dyn Store) -> usize {
        let to: Box<dyn Import> = match &self.kind {
            Kind::Memory(_) => panic!("a store in memory takes no copy"),
            Kind::Sqlite => Box::new(Sqlite::open(self.folder.path(), None).unwrap()),
            Kind::Nats(_, settings) => {
                Box::new(Nats::open_empty(settings, Existing::Refuse).await.unwrap())
            }
        };
        copy(from, &*to, |_, _| (), |_, _| ()).await.unwrap().events
    }

    pub(crate) fn files_hold(&self, text: &str) -> bool {
        let status = Command::new("grep")
            .args(["-rqaF", text])
            .arg(self.folder.path())
            .status();
        status.unwrap().success()
    }
}

impl Drop for TestStore {
    fn drop(&mut self) {
        if let Kind::Nats(server, _) = &mut self.kind {
            let _ = server.kill().and_then(|()| server.wait());
        }
    }
}
