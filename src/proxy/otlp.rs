//! Records as OpenTelemetry logs, in OTLP's JSON encoding.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::ledger::Row;

/// The fields that become attributes. The body is the whole record, byte for byte, so its chain can be checked.
const ATTRIBUTES: [&str; 13] = [
    "seq",
    "record",
    "state_view_id",
    "view_version",
    "receipt",
    "agent",
    "decision",
    "code",
    "mode",
    "operation",
    "reach",
    "outcome",
    "connection",
];

pub(super) fn logs(rows: &[Row]) -> Vec<u8> {
    let scope = json!({ "name": "viewgate", "version": env!("CARGO_PKG_VERSION") });
    let logs = json!({ "resourceLogs": [{
        "resource": { "attributes": [{ "key": "service.name", "value": { "stringValue": "viewgate" } }] },
        "scopeLogs": [{ "scope": scope, "logRecords": rows.iter().map(log).collect::<Value>() }],
    }] });
    logs.to_string().into()
}

fn log(row: &Row) -> Value {
    let record: Value = serde_json::from_str(&row.line).unwrap_or_default();
    let at = record["at"].as_str().and_then(|at| at.parse::<Timestamp>().ok()).unwrap_or_default();
    let attributes = ATTRIBUTES.into_iter().filter_map(|name| {
        // OTLP writes 64-bit numbers as strings.
        let value = match &record[name] {
            Value::String(text) => json!({ "stringValue": text }),
            Value::Number(number) => json!({ "intValue": number.to_string() }),
            _ => return None,
        };
        Some(json!({ "key": format!("viewgate.{name}"), "value": value }))
    });
    let (number, severity) = if record["code"].is_string() { (13, "WARN") } else { (9, "INFO") };
    json!({
        "timeUnixNano": at.as_nanosecond().to_string(),
        "severityNumber": number,
        "severityText": severity,
        "body": { "stringValue": row.line },
        "attributes": attributes.collect::<Value>(),
    })
}
