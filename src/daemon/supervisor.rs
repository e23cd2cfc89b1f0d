//! Keeping the adapters and routes in step with the settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use metrics_exporter_prometheus::PrometheusHandle;
use serde_json::{Value, json};
use tokio::net::UdpSocket;
use tokio::time::sleep;
use windrose_console::Invitations;
use windrose_core::adapter::Listening;
use windrose_core::gateway::{Gateway, read_token_files};
use windrose_core::model::{Digest, Name};
use windrose_core::policy::TokenFiles;
use windrose_http::{Routes, Server, ServerState, Settings as Http, listen};

use crate::adapters::{Configured, Relinker};
use crate::document::Document;
use crate::logging::Logs;
use crate::settings::{Adapters, Files, RawSettings, Settings};
use crate::{monitoring, process_metrics};

/// Adapters with routes use these keys of `[http]` too, so a change restarts them.
const SHARED_HTTP_KEYS: [&str; 3] = ["public_url", "allow_outbound", "max_outbound_per_host"];

const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Runs the adapters and routes that the settings name.
///
/// A reload is checked in full before anything changes, and is never undone after that. What then
/// fails to start is tried again: await [`Self::falls_behind`], and call [`Self::catch_up`].
pub(crate) struct Supervisor {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) api: Arc<Server>,
    pub(crate) monitor: Arc<Server>,
    invitations: Invitations,
    logs: Logs,
    recorder: PrometheusHandle,
    /// These settings are in effect.
    document: Document,
    /// The keys that only a restart can change had these values at the start.
    fixed: Vec<(&'static str, String)>,
    running: BTreeMap<Name, Running>,
    /// The files held this when those settings were taken.
    files: Files,
    tokens: TokenFiles,
    /// The last try to catch up failed.
    is_behind: bool,
}

struct Running {
    fingerprints: Fingerprints,
    routes: Option<Routes>,
    listens: Vec<Listening>,
    /// Only an adapter that was started has this. An adapter without routes is started only on the
    /// gateway that holds it.
    relinker: Option<Relinker>,
}

#[derive(Clone, Copy)]
struct Fingerprints {
    /// A change needs the adapter restarted.
    own: Digest,
    links: Digest,
}

/// The settings less the core's part, with their files read.
pub(crate) struct Plan {
    pub(crate) http: Http,
    pub(crate) adapters: Adapters,
    pub(crate) raw: RawSettings,
    pub(crate) files: Files,
}

impl Supervisor {
    /// The supervisor serves no routes until a plan is carried out.
    pub(crate) async fn new(
        gateway: Gateway,
        document: Document,
        invitations: Invitations,
        logs: Logs,
        recorder: PrometheusHandle,
    ) -> anyhow::Result<Self> {
        let server = async || {
            ServerState::new(Http::default(), axum::Router::new())
                .await
                .map(Server::new)
        };
        let api = server().await?;
        let monitor = server().await?;
        let mut settings = Settings::of(&document)?;
        let fixed = fixed_at_start(&settings);
        let tokens = read_token_files(&mut settings.site).await?;
        let gateway = Arc::new(gateway);
        let running = BTreeMap::new();
        Ok(Self {
            gateway,
            api,
            monitor,
            invitations,
            logs,
            recorder,
            document,
            fixed,
            running,
            files: Files::default(),
            tokens,
            is_behind: false,
        })
    }

    /// Returns the keys whose change waits for a restart. After an error nothing has changed.
    pub(crate) async fn reload(&mut self, document: Document) -> anyhow::Result<Vec<&'static str>> {
        let settings = Settings::of(&document)?;
        let files = Files::read(&settings.raw).await?;
        let changed = fixed_at_start(&settings)
            .into_iter()
            .filter(|now| !self.fixed.contains(now))
            .map(|(key, _)| key)
            .collect();
        self.tokens = self.validate(settings).await?;
        // There is no way back from here: events may already have gone where the new settings send
        // them.
        self.document = document;
        self.files = files;
        self.is_behind = false;
        self.catch_up().await;
        Ok(changed)
    }

    async fn validate(&self, settings: Settings) -> anyhow::Result<TokenFiles> {
        let Settings {
            mut site,
            http,
            adapters,
            ..
        } = settings;
        let tokens = read_token_files(&mut site).await?;
        ServerState::new(http, axum::Router::new()).await?;
        let ours: Vec<&Listening> = self
            .running
            .values()
            .flat_map(|running| &running.listens)
            .collect();
        for (name, adapter) in &adapters {
            for wanted in adapter.listens() {
                // An address that a running adapter holds cannot be tried.
                if ours.iter().any(|held| held.may_clash_with(&wanted)) {
                    continue;
                }
                let (address, outcome) = match wanted {
                    Listening::Tcp(address) => (address, listen::tcp(address).await.map(drop)),
                    Listening::Udp(address) => (address, UdpSocket::bind(address).await.map(drop)),
                };
                outcome.with_context(|| {
                    format!("adapter.{name}: cannot listen on {address}; choose another address")
                })?;
            }
        }
        Ok(tokens)
    }

    /// Waits until there is something to catch up with. The wait may be cancelled and begun again.
    pub(crate) async fn falls_behind(&self) {
        if self.is_behind {
            sleep(RETRY_AFTER).await
        } else {
            self.gateway.ownership_changed().await
        }
    }

    /// Restarts the adapters whose settings have changed, or whose work has come to this gateway or
    /// left it.
    pub(crate) async fn catch_up(&mut self) {
        let outcome = self.apply().await;
        if let Err(error) = &outcome
            && !self.is_behind
        {
            tracing::error!(
                error = format!("{error:#}"),
                "part of the settings is not in effect; it keeps trying"
            );
        }
        self.is_behind = outcome.is_err();
        if self.is_behind {
            let misplaced = self.gateway.misplaced_adapters();
            self.gateway.leave_to_others(|name| {
                self.running.contains_key(name) && !misplaced.contains(name)
            });
        }
    }

    async fn apply(&mut self) -> anyhow::Result<()> {
        let Settings {
            http,
            log,
            site,
            adapters,
            raw,
            ..
        } = Settings::of(&self.document)?;
        let plan = Plan {
            http,
            adapters,
            raw,
            files: self.files.clone(),
        };
        let misplaced = self.gateway.misplaced_adapters();
        let goes_on = |name: &Name| {
            let (Some(running), Some(wanted)) = (self.running.get(name), plan.adapters.get(name))
            else {
                return false;
            };
            !misplaced.contains(name)
                && running.fingerprints.own == plan.fingerprints(name, &**wanted).own
        };
        let restarting: Vec<Name> = plan
            .adapters
            .keys()
            .chain(self.running.keys())
            .filter(|name| !goes_on(name))
            .cloned()
            .collect();
        self.running.retain(|name, _| !restarting.contains(name));
        self.gateway
            .reconfigure(site, &self.tokens, &restarting)
            .await?;
        self.logs.set_level(&log);
        self.apply_plan(plan).await
    }

    /// Starts the adapters that do not run, and gives the others their links. One that fails holds
    /// up no other.
    pub(crate) async fn apply_plan(&mut self, mut plan: Plan) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        for (name, adapter) in std::mem::take(&mut plan.adapters) {
            let started = self.start_or_relink(&name, adapter, &plan).await;
            outcome = outcome.and(started.with_context(|| format!("adapter.{name}")));
        }
        self.serve(&plan).await?;
        self.files = plan.files;
        outcome
    }

    async fn start_or_relink(
        &mut self,
        name: &Name,
        mut adapter: Box<dyn Configured>,
        plan: &Plan,
    ) -> anyhow::Result<()> {
        let fingerprints = plan.fingerprints(name, &*adapter);
        if let Some(running) = self.running.get_mut(name) {
            if let Some(relink) = &running.relinker
                && running.fingerprints.links != fingerprints.links
            {
                relink(&self.document, name)?;
            }
            running.fingerprints = fingerprints;
            return Ok(());
        }
        let port = self.gateway.port(name)?;
        let is_started = port.is_holder() || adapter.is_mounted();
        let routes = adapter.mount(port, &plan.http).await?;
        let listens = adapter.listens();
        let relinker = if is_started { adapter.relinker() } else { None };
        if is_started {
            adapter.start(&self.gateway, name).await?;
            tracing::info!(adapter = %name, "adapter started");
        }
        let running = Running {
            fingerprints,
            routes,
            listens,
            relinker,
        };
        self.running.insert(name.clone(), running);
        Ok(())
    }

    async fn serve(&self, plan: &Plan) -> anyhow::Result<()> {
        let Plan {
            http, raw, files, ..
        } = plan;
        let console = windrose_console::routes(self.gateway.control(), http, self.invitations);
        let routes = self
            .running
            .values()
            .filter_map(|running| running.routes.clone())
            .fold(console, Routes::merge)
            .merge(windrose_http::file_routes(self.gateway.control()));
        let routes = routes.finish(self.gateway.control());
        self.api
            .replace(ServerState::new(http.clone(), routes).await?);

        for (key, end) in &files.expiries {
            process_metrics::note_certificate(key, *end);
        }
        let mut labels: Vec<String> = raw.adapters.keys().map(Name::to_string).collect();
        labels.extend(files.expiries.iter().map(|(key, _)| key.clone()));
        let routes = monitoring::routes(Arc::clone(&self.gateway), self.recorder.clone(), labels);
        self.monitor
            .replace(ServerState::new(Http::default(), routes).await?);
        Ok(())
    }
}

impl Plan {
    fn fingerprints(&self, name: &Name, adapter: &dyn Configured) -> Fingerprints {
        let tables = self.raw.adapters.get(name);
        let own_table = tables.map(|(own, _)| own);
        let mut link_names = Vec::new();
        let mut link_tables = Vec::new();
        if let Some((_, links)) = tables {
            link_names.extend(links.keys());
            link_tables.extend(links.values());
        }
        let links = json!([link_names, self.files.fingerprint(link_tables)]);
        let http = if adapter.is_mounted() {
            SHARED_HTTP_KEYS.map(|key| self.raw.http.keys.get(key))
        } else {
            [None; SHARED_HTTP_KEYS.len()]
        };
        // An adapter that cannot take new links while it runs must restart when they change.
        let fixed_links = adapter.relinker().is_none().then_some(&links);
        let hooks = adapter.serves_hooks().then(|| {
            let names: Vec<_> = self.raw.hooks.keys().collect();
            json!([names, self.files.fingerprint(self.raw.hooks.values())])
        });
        let own = json!([self.files.fingerprint(own_table), http, fixed_links, hooks]);
        let digest = |json: Value| Digest::of(&[json.to_string().as_bytes()]);
        Fingerprints {
            own: digest(own),
            links: digest(links),
        }
    }
}

fn fixed_at_start(settings: &Settings) -> Vec<(&'static str, String)> {
    let Settings {
        data_dir,
        http,
        metrics,
        log,
        raw,
        ..
    } = settings;
    let store: Vec<_> = raw
        .store
        .keys
        .iter()
        .filter(|(key, _)| !["max_size", "max_file_size"].contains(&key.as_str()))
        .collect();
    vec![
        ("data_dir", data_dir.display().to_string()),
        ("store", json!(store).to_string()),
        ("http.listen", http.listen.to_string()),
        (
            "http.max_connections",
            json!(raw.http.keys.get("max_connections")).to_string(),
        ),
        ("metrics.listen", metrics.listen.to_string()),
        ("log.format", log.format.as_str().into()),
    ]
}
