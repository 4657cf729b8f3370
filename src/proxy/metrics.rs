//! What Prometheus is told. No label holds text that an agent chose.

use std::{
    fmt::{self, Write},
    sync::atomic::Ordering::Relaxed,
    time::Instant,
};

use prometheus_client::{
    encoding::{EncodeLabelSet, EncodeLabelValue, LabelValueEncoder, text},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::Shared;
use crate::model::{Code, Text};

pub(super) struct Metrics {
    requests: Family<Verdict, Counter>,
    seconds: Histogram,
    is_loaded: Gauge,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Verdict {
    agent: Escaped,
    decision: &'static str,
    code: Option<Code>,
}

/// A name from the config, which may have any character.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Escaped(Text);

impl EncodeLabelValue for Escaped {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> fmt::Result {
        encoder.write_str(&self.0.replace(['\\', '"', '\n'], "_"))
    }
}

impl EncodeLabelValue for Code {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> fmt::Result {
        write!(encoder, "{self}")
    }
}

/// What a scrape has read from the ledger.
pub(super) struct Ledgered {
    pub records: u64,
    pub unsigned: u64,
    pub waiting: usize,
    /// Each export, with the last record that it has delivered.
    pub cursors: Vec<(String, u64)>,
}

impl Metrics {
    pub fn new() -> Self {
        let seconds = Histogram::new(exponential_buckets(0.001, 4.0, 9));
        Self { requests: Family::default(), seconds, is_loaded: gauge(1) }
    }

    pub fn reloaded(&self, is_loaded: bool) {
        self.is_loaded.set(is_loaded.into());
    }
}

impl Shared {
    /// `agent` is empty for a request that is nobody's.
    pub fn count(&self, agent: &str, decision: &'static str, code: Option<Code>, began: Option<Instant>) {
        let Some(metrics) = &self.metrics else { return };
        metrics.requests.get_or_create(&Verdict { agent: Escaped(agent.into()), decision, code }).inc();
        began.into_iter().for_each(|began| metrics.seconds.observe(began.elapsed().as_secs_f64()));
    }

    /// In the OpenMetrics text format. `ledger` is `None` while that doesn't answer.
    pub fn exposition(&self, ledger: Option<Ledgered>) -> String {
        let (mut registry, live, shares) =
            (Registry::with_prefix("viewgate"), self.live.load(), self.shares.all());
        if let Some(Metrics { requests, seconds, is_loaded }) = &self.metrics {
            registry.register("requests", "Requests that were answered", requests.clone());
            registry.register("response_seconds", "From a request's head to its response's", seconds.clone());
            registry.register("config_loaded", "Whether the last reload worked", is_loaded.clone());
        }
        let mut labelled = |name: &str, help: &str, label: &'static str, values: Vec<(Text, u64)>| {
            let family = Family::<[(&str, Escaped); 1], Gauge>::default();
            for (text, value) in values {
                family.get_or_create(&[(label, Escaped(text))]).set(value.cast_signed());
            }
            registry.register(name, help, family);
        };
        let of = |pick: fn(&super::share::Share) -> u64| {
            shares.iter().map(|share| (share.agent.clone(), pick(share))).collect()
        };
        labelled("connections", "Open connections", "agent", of(|share| share.connections.load(Relaxed)));
        labelled(
            "requests_under_way",
            "Open requests and streams",
            "agent",
            of(|share| share.requests.load(Relaxed)),
        );
        labelled(
            "buffered_bytes",
            "Of bodies that are held whole",
            "agent",
            of(|share| share.memory.load(Relaxed)),
        );
        labelled(
            "config",
            "The config in use",
            "policy",
            vec![(live.config.policy.digest.to_string().into(), 1)],
        );
        let behind = ledger.iter().flat_map(|ledger| {
            ledger.cursors.iter().map(|(name, after)| (name.into(), ledger.records.saturating_sub(*after)))
        });
        labelled("export_lag_records", "Records that are not yet delivered", "export", behind.collect());

        let mut plain = |name: &str, help: &str, value: i64| registry.register(name, help, gauge(value));
        plain("ca_expiry_timestamp_seconds", "When the signing CA expires", live.authority.expiry());
        plain("store_up", "Whether the ledger answers", ledger.is_some().into());
        if let Some(Ledgered { records, unsigned, waiting, .. }) = ledger {
            plain("ledger_records", "The number of the ledger's newest record", records.cast_signed());
            plain("ledger_unsigned_records", "Records that no checkpoint covers yet", unsigned.cast_signed());
            plain("approvals_waiting", "Held requests that wait for a person", waiting as i64);
        }
        let mut exposition = String::new();
        let _ = text::encode(&mut exposition, &registry);
        exposition
    }
}

fn gauge(value: i64) -> Gauge {
    let gauge = Gauge::default();
    gauge.set(value);
    gauge
}
