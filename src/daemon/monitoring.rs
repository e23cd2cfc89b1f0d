//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::task::spawn_blocking;
use tokio::time::{interval, timeout};
use windrose_core::gateway::Gateway;
use windrose_core::log::store::StoreError;
use windrose_http::Problem;

use crate::process_metrics;

/// The buckets run from a delivery on loopback to one that waited out a day's outage.
const SECONDS: [f64; 14] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, 3600.0, 86400.0,
];
/// Samples pile up in memory between rounds of upkeep.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);
const WRITE_WITHIN: Duration = Duration::from_secs(5);

/// This must come before any metric is made: one made earlier records nothing.
pub(crate) fn install_recorder() -> Result<PrometheusHandle, BuildError> {
    let builder = PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &SECONDS)?;
    let recorder = builder.install_recorder()?;
    process_metrics::describe();
    let kept = recorder.clone();
    tokio::spawn(async move {
        let mut rounds = interval(UPKEEP_EVERY);
        loop {
            rounds.tick().await;
            kept.run_upkeep();
        }
    });
    Ok(recorder)
}

/// `labels` are those of the adapters and certificates in the settings.
pub(crate) fn routes(
    gateway: Arc<Gateway>,
    recorder: PrometheusHandle,
    labels: Vec<String>,
) -> Router {
    let scrape = Arc::new(Scrape {
        gateway: Arc::clone(&gateway),
        recorder,
        labels,
    });
    Router::new()
        .route("/metrics", get(metrics).with_state(scrape))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness).with_state(gateway))
}

struct Scrape {
    gateway: Arc<Gateway>,
    recorder: PrometheusHandle,
    labels: Vec<String>,
}

async fn metrics(State(scrape): State<Arc<Scrape>>) -> impl IntoResponse {
    scrape.gateway.refresh_metrics().await;
    // The other metrics are still worth serving if `/proc` cannot be read.
    let _ = spawn_blocking(process_metrics::measure_process).await;
    // The recorder never forgets, and an adapter that a reload has removed must not raise an alert.
    let is_current = |line: &&str| {
        let label = line
            .split_once("{adapter=\"")
            .or_else(|| line.split_once("{key=\""))
            .and_then(|(_, rest)| rest.split_once('"'));
        label.is_none_or(|(value, _)| {
            value == "console" || scrape.labels.iter().any(|known| known == value)
        })
    };
    let rendered = scrape.recorder.render();
    let lines: String = rendered.split_inclusive('\n').filter(is_current).collect();
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        lines,
    )
}

/// Nothing is served until every listener is bound, so only the store is in question.
async fn readiness(State(gateway): State<Arc<Gateway>>) -> Result<&'static str, Problem> {
    let probe = timeout(WRITE_WITHIN, gateway.probe_store())
        .await
        .unwrap_or(Err(StoreError::Busy));
    match probe {
        Ok(()) => Ok("ready\n"),
        Err(error) => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, error)),
    }
}
