//! Starting the gateway, and stopping it on a signal.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use windrose_console::Invitations;
use windrose_core::Gateway;
use windrose_http::{Routes, Server};
use windrose_store::Sqlite;

use crate::settings::Settings;
use crate::{logging, monitoring, trial};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Configured,
    /// With the built-in settings, for someone who has just arrived.
    Trial,
}

pub(crate) fn run(settings: Settings, mode: Mode) -> anyhow::Result<()> {
    logging::install(&settings.log);
    let store = Arc::new(Sqlite::open(&settings.data_dir)?);
    if mode == Mode::Trial {
        trial::ensure_token(&settings.data_dir)?;
    }
    let runtime = Runtime::new()?;
    let outcome = runtime.block_on(serve(settings, store, mode));
    // A call to a KDC or a resolver cannot be cancelled, and is not worth waiting for.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}

async fn serve(settings: Settings, store: Arc<Sqlite>, mode: Mode) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let Settings { data_dir, http, metrics, site, mut adapters, .. } = settings;
    let recorder = monitoring::install_recorder()?;
    let gateway = Arc::new(Gateway::open(site, store).await?);

    let invitations = if mode == Mode::Trial { Invitations::Taken } else { Invitations::Refused };
    let mut routes = windrose_console::routes(gateway.office(), &http, invitations);
    for (name, adapter) in &mut adapters {
        routes = adapter.mount(gateway.port(name)?, &http).into_iter().fold(routes, Routes::merge);
    }
    let (api, monitor) = (bind("http", http.listen).await?, bind("metrics", metrics.listen).await?);
    let (api_server, monitor_server) = (Server::new(http).await?, Server::new(Default::default()).await?);
    for (name, adapter) in adapters {
        adapter.start(&gateway, &name).await.with_context(|| format!("adapter.{name}"))?;
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "ready");
    if mode == Mode::Trial {
        trial::print_welcome(&data_dir, api.local_addr()?, monitor.local_addr()?, &trial::invite(&gateway).await?);
    }

    let (servers, stop) = (TaskTracker::new(), CancellationToken::new());
    servers.spawn(api_server.serve(api, routes.finish(), stop.clone()));
    servers.spawn(monitor_server.serve(monitor, monitoring::routes(Arc::clone(&gateway), recorder), stop.clone()));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    stop.cancel();
    servers.close();
    servers.wait().await;
    gateway.stop().await;
    tracing::info!("stopped");
    Ok(())
}

async fn bind(table: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        let variable = format!("WINDROSE_{}__LISTEN", table.to_uppercase());
        anyhow!("cannot listen on {address}: {error}; choose another address with `{table}.listen` or {variable}")
    })?;
    tracing::info!(server = table, address = %listener.local_addr()?, "listening");
    Ok(listener)
}
