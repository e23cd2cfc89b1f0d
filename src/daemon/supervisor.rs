//! Keeping the adapters and routes in step with the settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use metrics_exporter_prometheus::PrometheusHandle;
use serde_json::json;
use windrose_console::Invitations;
use windrose_core::{Digest, Gateway, Name};
use windrose_http::{Front, Routes, Server, Settings as Http};

use crate::adapters::Configured;
use crate::logging::Logs;
use crate::settings::{Adapters, Document, Files, Settings, Written};
use crate::{meters, monitoring};

/// The keys of `[http]` that adapters with routes use too.
const SHARED_HTTP_KEYS: [&str; 3] = ["public_url", "allow_outbound", "max_outbound_per_host"];

pub(crate) struct Supervisor {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) api: Arc<Server>,
    pub(crate) monitor: Arc<Server>,
    invitations: Invitations,
    logs: Logs,
    recorder: PrometheusHandle,
    /// The settings that are in effect.
    document: Document,
    /// As they were at the start.
    fixed: Vec<(&'static str, String)>,
    running: BTreeMap<Name, Running>,
}

struct Running {
    fingerprints: Fingerprints,
    routes: Option<Routes>,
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
    pub(crate) written: Written,
    pub(crate) files: Files,
}

impl Supervisor {
    /// It serves no routes until a plan is carried out.
    pub(crate) async fn new(
        gateway: Gateway,
        document: Document,
        invitations: Invitations,
        logs: Logs,
        recorder: PrometheusHandle,
    ) -> anyhow::Result<Self> {
        let server = async || Front::new(Http::default(), axum::Router::new()).await.map(Server::new);
        let (api, monitor, fixed) = (server().await?, server().await?, fixed_at_start(&Settings::of(&document)?));
        let (gateway, running) = (Arc::new(gateway), BTreeMap::new());
        Ok(Self { gateway, api, monitor, invitations, logs, recorder, document, fixed, running })
    }

    /// Returns the keys whose change waits for a restart. After an error the earlier settings are in effect.
    pub(crate) async fn reload(&mut self, document: Document) -> anyhow::Result<Vec<&'static str>> {
        let settings = Settings::of(&document)?;
        let files = Files::read(&settings.written).await?;
        let changed =
            fixed_at_start(&settings).into_iter().filter(|now| !self.fixed.contains(now)).map(|(key, _)| key).collect();
        if let Err(error) = self.apply(settings, files).await {
            let earlier = Settings::of(&self.document)?;
            let files = Files::read(&earlier.written).await?;
            self.apply(earlier, files)
                .await
                .with_context(|| format!("{error:#}; nor can the earlier settings be put back"))?;
            return Err(error);
        }
        self.document = document;
        Ok(changed)
    }

    async fn apply(&mut self, settings: Settings, files: Files) -> anyhow::Result<()> {
        let Settings { http, log, site, adapters, written, .. } = settings;
        let plan = Plan { http, adapters, written, files };
        let goes_on = |name: &Name| {
            let (running, wanted) = (self.running.get(name), plan.adapters.get(name));
            running
                .zip(wanted)
                .is_some_and(|(it, wanted)| it.fingerprints.own == plan.fingerprints(name, &**wanted).own)
        };
        let restarting: Vec<Name> =
            plan.adapters.keys().chain(self.running.keys()).filter(|name| !goes_on(name)).cloned().collect();
        self.running.retain(|name, _| !restarting.contains(name));
        self.gateway.reconfigure(site, &restarting).await?;
        self.logs.set_level(&log);
        self.carry_out(plan).await
    }

    /// Starts the adapters that do not run, and gives the others their links.
    pub(crate) async fn carry_out(&mut self, mut plan: Plan) -> anyhow::Result<()> {
        for (name, mut adapter) in std::mem::take(&mut plan.adapters) {
            let fingerprints = plan.fingerprints(&name, &*adapter);
            match self.running.get_mut(&name) {
                Some(running) if running.fingerprints.links == fingerprints.links => {}
                Some(running) => {
                    adapter.relink(&self.gateway, &name)?;
                    running.fingerprints = fingerprints;
                }
                None => {
                    let routes = adapter.mount(self.gateway.port(&name)?, &plan.http);
                    adapter.start(&self.gateway, &name).await.with_context(|| format!("adapter.{name}"))?;
                    tracing::info!(adapter = %name, "adapter started");
                    self.running.insert(name, Running { fingerprints, routes });
                }
            }
        }
        self.serve(plan).await
    }

    async fn serve(&self, Plan { http, written, files, .. }: Plan) -> anyhow::Result<()> {
        let console = windrose_console::routes(self.gateway.office(), &http, self.invitations);
        let routes = self.running.values().filter_map(|running| running.routes.clone()).fold(console, Routes::merge);
        self.api.replace(Front::new(http, routes.finish()).await?);

        files.expiries.iter().for_each(|(key, end)| meters::note_certificate(key, *end));
        let labels = written.adapters.keys().map(Name::to_string).chain(files.expiries.into_iter().map(|(key, _)| key));
        let routes = monitoring::routes(Arc::clone(&self.gateway), self.recorder.clone(), labels.collect());
        self.monitor.replace(Front::new(Http::default(), routes).await?);
        Ok(())
    }
}

impl Plan {
    fn fingerprints(&self, name: &Name, adapter: &dyn Configured) -> Fingerprints {
        let (own, links) = self.written.adapters.get(name).map(|(own, links)| (own, links)).unzip();
        let names = Vec::from_iter(links.into_iter().flat_map(BTreeMap::keys));
        let links = json!([names, self.files.fingerprint(links.into_iter().flat_map(BTreeMap::values))]);
        let http = SHARED_HTTP_KEYS.map(|key| self.written.http.keys.get(key).filter(|_| adapter.is_mounted()));
        let own = json!([self.files.fingerprint(own), http, (!adapter.relinks()).then_some(&links)]);
        let [own, links] = [own, links].map(|all| Digest::of(&[all.to_string().as_bytes()]));
        Fingerprints { own, links }
    }
}

fn fixed_at_start(Settings { data_dir, http, metrics, log, written, .. }: &Settings) -> Vec<(&'static str, String)> {
    let store = written.store.keys.iter().filter(|(key, _)| *key != "max_size");
    vec![
        ("data_dir", data_dir.display().to_string()),
        ("store", json!(Vec::from_iter(store)).to_string()),
        ("http.listen", http.listen.to_string()),
        ("http.max_connections", json!(written.http.keys.get("max_connections")).to_string()),
        ("metrics.listen", metrics.listen.to_string()),
        ("log.format", format!("{:?}", log.format)),
    ]
}
