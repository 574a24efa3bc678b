//! Metrics for Prometheus.

use std::time::Duration;

use axum::extract::{MatchedPath, State};
use axum::http::{Method, StatusCode, header};
use axum::response::IntoResponse;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};

use super::Shared;
use crate::Stats;

const BUCKET_SECONDS: [f64; 11] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];
const VALID: &str = "the names and buckets of the metrics are valid constants";

/// The HTTP metrics of one server. They are in no global registry, so two servers in a process count apart.
pub struct Metrics {
    requests: IntCounterVec,
    durations: HistogramVec,
}

impl Default for Metrics {
    fn default() -> Self {
        let requests = Opts::new("http_requests_total", "HTTP requests answered.");
        let durations = HistogramOpts::new("http_request_duration_seconds", "Time until an answer's headers.");
        Self {
            requests: IntCounterVec::new(requests, &["route", "status"]).expect(VALID),
            durations: HistogramVec::new(durations.buckets(BUCKET_SECONDS.to_vec()), &["route"]).expect(VALID),
        }
    }
}

impl Metrics {
    /// Writes these metrics and the coordinator's in the text format.
    fn encode(&self, stats: &Stats) -> prometheus::Result<String> {
        let registry = Registry::new_custom(Some("dormouse".to_owned()), None)?;
        registry.register(Box::new(self.requests.clone()))?;
        registry.register(Box::new(self.durations.clone()))?;
        register_stats(&registry, stats)?;
        TextEncoder.encode_to_string(&registry.gather())
    }

    /// Counts a request under its route's pattern, so that callers cannot add series.
    pub fn count(&self, method: &Method, pattern: Option<&MatchedPath>, status: StatusCode, taken: Duration) {
        let (route, seconds) = (pattern.map_or("unmatched", MatchedPath::as_str), taken.as_secs_f64());
        tracing::debug!(%method, route, status = status.as_u16(), seconds, "answered");
        self.requests.with_label_values(&[route, status.as_str()]).inc();
        self.durations.with_label_values(&[route]).observe(seconds);
    }
}

/// Read the metrics
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "Prometheus's text format", content_type = "text/plain", body = String),
))]
pub async fn get_metrics(State(shared): State<Shared>) -> impl IntoResponse {
    let text = shared.metrics.encode(&shared.coordinator.stats()).expect(VALID);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

fn register_stats(registry: &Registry, stats: &Stats) -> prometheus::Result<()> {
    let series = [
        ("runs_started_total", "Runs started.", stats.runs_started),
        ("runs_done_total", "Runs that ended well.", stats.runs_done),
        ("runs_failed_total", "Runs that failed.", stats.runs_failed),
        ("runs_cancelled_total", "Runs that were cancelled.", stats.runs_cancelled),
        ("runs_awake", "Runs held in memory.", stats.awake),
        ("steps_total", "Steps taken.", stats.steps),
        ("commits_total", "Commits to the store.", stats.commits),
        ("syncs_total", "Groups of commits synced together.", stats.syncs),
        ("calls_in_flight", "Model and tool calls under way.", stats.calls_in_flight),
        ("model_calls_total", "Model calls finished.", stats.model_calls),
        ("input_tokens_total", "Tokens sent to models.", stats.input_tokens),
        ("output_tokens_total", "Tokens that models wrote.", stats.output_tokens),
        ("restarts_total", "Run actors restarted after a panic.", stats.restarts),
        ("refused_busy_total", "Inputs that the coordinator refused as busy.", stats.refused_busy),
    ];
    for (name, help, value) in series {
        if name.ends_with("_total") {
            let counter = IntCounter::new(name, help)?;
            counter.inc_by(value);
            registry.register(Box::new(counter))?;
        } else {
            let gauge = IntGauge::new(name, help)?;
            gauge.set(value.cast_signed());
            registry.register(Box::new(gauge))?;
        }
    }
    Ok(())
}
