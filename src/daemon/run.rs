//! Starting the gateway, and reloading or stopping it on a signal.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures::future::OptionFuture;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use windrose_console::Invitations;
use windrose_core::gateway::Gateway;
use windrose_core::log::store::Store;
use windrose_http::listen;
use windrose_store::{Nats, Sqlite, SqliteSearch};

use crate::document::Document;
use crate::logging::Logs;
use crate::settings::{self, Files, Settings};
use crate::supervisor::{Plan, Supervisor};
use crate::systemd::StartExtension;
use crate::{monitoring, process_metrics, reload_socket, systemd, trial};

/// Without a file, it runs the built-in settings for someone who has just arrived.
pub(crate) fn run(file: Option<&Path>) -> anyhow::Result<()> {
    let document = settings::load(file)?;
    let settings = Settings::of(&document)?;
    listen::inherit();
    let logs = Logs::install(&settings.log);
    if let Err(error) = raise_file_limit() {
        tracing::warn!(%error, "cannot raise the limit on open files, so connections may be refused");
    }
    let runtime = Runtime::new()?;
    runtime.spawn(crate::allocator::keep_returning_memory());
    if file.is_none() {
        trial::ensure_token(&settings.data_dir)?;
    }
    // The files are read before the store is opened, so that bad settings leave no folder behind
    // that is the wrong user's.
    let files = runtime.block_on(Files::read(&settings.raw))?;
    let opening = StartExtension::begin();
    let cluster = match &settings.store.nats {
        Some(nats) => Some(Arc::new(runtime.block_on(Nats::open(nats))?)),
        None => None,
    };
    ensure!(
        !(cluster.as_ref().is_some_and(|nats| nats.is_empty())
            && Sqlite::file_in(&settings.data_dir).exists()),
        "the cluster is empty, and {} holds a store; run `windrose store copy --to nats`, or move that folder away",
        settings.data_dir.display()
    );
    let store: Arc<dyn Store> = match cluster.clone() {
        Some(nats) => nats,
        None => Arc::new(Sqlite::open(&settings.data_dir, settings.store.min_free)?),
    };
    drop(opening);
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = serve(file, document, settings, files, store, logs) => outcome,
            Some(error) = OptionFuture::from(cluster.as_deref().map(Nats::lost)) => Err(error.into()),
        }
    });
    // A call to a KDC or a resolver cannot be cancelled, and is not worth waiting for.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}

/// The usual soft limit of 1,024 is for programs that call `select`, and is far below `http.max_connections`.
fn raise_file_limit() -> nix::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)
}

async fn serve(
    file: Option<&Path>,
    document: Document,
    Settings {
        data_dir,
        store: store_settings,
        http,
        metrics,
        site,
        adapters,
        raw,
        ..
    }: Settings,
    files: Files,
    store: Arc<dyn Store>,
    logs: Logs,
) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let reloads = reload_socket::listen()?;
    let recorder = monitoring::install_recorder()?;
    let api = bind("http", http.listen).await?;
    let monitor = bind("metrics", metrics.listen).await?;
    let invitations = if file.is_none() {
        Invitations::Accepted
    } else {
        Invitations::Refused
    };
    // The first start after an upgrade reads through the log.
    let opening = StartExtension::begin();
    let gateway = Gateway::open(site, store).await?;
    drop(opening);
    gateway.start_indexing(Box::new(SqliteSearch::new(
        &data_dir,
        store_settings.min_free,
    )));
    let mut supervisor = Supervisor::new(gateway, document, invitations, logs, recorder).await?;
    supervisor
        .apply_plan(Plan {
            http,
            adapters,
            raw,
            files,
        })
        .await?;
    let gateway = Arc::clone(&supervisor.gateway);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "ready");
    if file.is_none() {
        trial::print_welcome(
            &data_dir,
            api.local_addr()?,
            monitor.local_addr()?,
            &trial::invite(&gateway).await?,
        );
    }

    let servers = TaskTracker::new();
    let stop = CancellationToken::new();
    let remark = watch::Sender::default();
    servers.spawn(Arc::clone(&supervisor.api).serve(api, stop.clone()));
    servers.spawn(Arc::clone(&supervisor.monitor).serve(monitor, stop.clone()));
    let reporting = systemd::report_status(Arc::clone(&gateway), remark.subscribe());
    tokio::spawn(stop.clone().run_until_cancelled_owned(reporting));
    systemd::ready();
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => {
                let _ = reload(&mut supervisor, file, &remark).await;
            }
            Some(Ok((caller, _))) = OptionFuture::from(reloads.as_ref().map(UnixListener::accept)) => {
                let outcome = reload(&mut supervisor, file, &remark).await;
                reload_socket::answer(caller, &outcome).await;
            }
            () = supervisor.falls_behind() => supervisor.catch_up().await,
        }
    }

    tracing::info!("stopping");
    systemd::stopping();
    stop.cancel();
    servers.close();
    servers.wait().await;
    gateway.stop().await;
    tracing::info!("stopped");
    Ok(())
}

/// `status_line` is given what the operator should still know of it.
async fn reload(
    supervisor: &mut Supervisor,
    file: Option<&Path>,
    status_line: &watch::Sender<String>,
) -> reload_socket::Outcome {
    systemd::reloading();
    let outcome = match block_in_place(|| settings::load(file)) {
        Ok(document) => supervisor.reload(document).await,
        Err(error) => Err(error.into()),
    };
    let outcome = outcome.map_err(|error| format!("{error:#}"));
    process_metrics::note_reload(outcome.is_ok());
    supervisor
        .gateway
        .note_reload(outcome.as_ref().err().cloned());
    systemd::ready();
    match outcome {
        Ok(waiting) => {
            process_metrics::note_restart_needed(!waiting.is_empty());
            let remark = (!waiting.is_empty())
                .then(|| format!("Restart to put {} into effect.", waiting.join(", ")));
            if let Some(remark) = &remark {
                tracing::warn!("{remark}");
            }
            tracing::info!("reloaded");
            status_line.send_replace(remark.clone().unwrap_or_default());
            Ok(remark)
        }
        Err(error) => {
            tracing::error!(
                error,
                "reload failed, and the earlier settings stay in effect"
            );
            status_line.send_replace(format!("The last reload failed: {error}"));
            Err(error)
        }
    }
}

async fn bind(table: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = listen::tcp(address).await.map_err(|error| {
        let variable = format!("WINDROSE_{}__LISTEN", table.to_uppercase());
        anyhow!("cannot listen on {address}: {error}; choose another address with `{table}.listen` or {variable}")
    })?;
    tracing::info!(server = table, address = %listener.local_addr()?, "listening");
    Ok(listener)
}
