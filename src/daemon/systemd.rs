//! Telling a service manager how the gateway is. Without one, all of this does nothing.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::sync::watch;
use tokio::time::timeout;
use windrose_core::gateway::Gateway;
use windrose_core::log::store::StoreError;
use windrose_core::model::Name;
use windrose_core::text::one_line;

const STATUS_EVERY: Duration = Duration::from_secs(5);

pub(crate) fn ready() {
    notify(&[NotifyState::Ready]);
}

/// Keeps the start from timing out until it is dropped, since upgrading a large store takes minutes.
pub(crate) struct StartExtension {
    _running: mpsc::Sender<()>,
}

impl StartExtension {
    pub(crate) fn begin() -> Self {
        const EXTENSION_MICROS: u32 = 60_000_000;
        let extend = || {
            notify(&[
                NotifyState::ExtendTimeoutUsec(EXTENSION_MICROS),
                NotifyState::Status("Opening the store"),
            ]);
        };
        extend();
        let (running, ended) = mpsc::channel();
        thread::spawn(move || {
            while ended.recv_timeout(STATUS_EVERY) == Err(RecvTimeoutError::Timeout) {
                extend();
            }
        });
        Self { _running: running }
    }
}

pub(crate) fn reloading() {
    notify(&Vec::from_iter(
        [NotifyState::Reloading]
            .into_iter()
            .chain(NotifyState::monotonic_usec_now()),
    ));
}

pub(crate) fn stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("Stopping")]);
}

/// Feeds the watchdog each time that a write reaches the store. `remark` is about the last reload.
pub(crate) async fn report_status(gateway: Arc<Gateway>, mut remark: watch::Receiver<String>) {
    let every =
        sd_notify::watchdog_enabled().map_or(STATUS_EVERY, |within| STATUS_EVERY.min(within / 3));
    while std::env::var_os("NOTIFY_SOCKET").is_some() {
        let store = gateway.probe_store().await;
        // A restart mends neither a full disk nor other machines, and would stop the deliveries
        // that go on.
        if !matches!(store, Err(StoreError::Failed(_))) {
            notify(&[NotifyState::Watchdog]);
        }
        let not_up = gateway.ailing_adapters();
        let state = match store {
            Err(error) => format!("Refusing events: {error}"),
            Ok(()) if not_up.is_empty() => "All adapters are up".into(),
            Ok(()) => format!(
                "Not up: {}",
                Vec::from_iter(not_up.iter().map(Name::as_str)).join(", ")
            ),
        };
        notify(&[NotifyState::Status(&one_line(
            format!("{state}. {}", *remark.borrow_and_update()).trim_end(),
        ))]);
        let _ = timeout(every, remark.changed()).await;
    }
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!(%error, "cannot reach the service manager");
    }
}
