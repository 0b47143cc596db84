//! What the variables ask for.
//!
//! The SDK reads most of them too, but it passes over a bad value in silence, and it departs from the
//! specification on empty values, on case, on percent-encoding and on which service name wins.

use std::{collections::HashMap, time::Duration};

use http::{HeaderName, HeaderValue, Uri};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{Compression, Protocol};
use opentelemetry_sdk::{
    Resource,
    resource::{SdkProvidedResourceDetector, TelemetryResourceDetector},
    trace::{BatchConfig, BatchConfigBuilder, Sampler},
};
use percent_encoding::percent_decode_str;

use crate::{
    tls::{File, TlsFiles},
    variables::{Variables, pairs},
};

const DEFAULT_ENDPOINT: &str = "http://localhost:4318/v1/traces";
const HOUR_MS: u32 = 3_600_000;
/// The queue is allocated whole at the start.
const MOST_SPANS: u32 = 1 << 20;

pub(crate) struct Settings {
    pub(crate) destination: Destination,
    pub(crate) resource: Resource,
    pub(crate) sampler: Sampler,
    pub(crate) batches: BatchConfig,
    pub(crate) limits: Limits,
    /// Requests carry `traceparent`.
    pub(crate) propagates: bool,
}

pub(crate) struct Destination {
    pub(crate) endpoint: Uri,
    pub(crate) protocol: Protocol,
    pub(crate) compression: Option<Compression>,
    /// The values are percent-encoded.
    pub(crate) headers: HashMap<String, String>,
    pub(crate) timeout: Duration,
    pub(crate) tls: TlsFiles,
}

#[derive(Debug)]
pub(crate) struct Limits {
    pub(crate) attributes: usize,
    /// In characters. The specification's default is no limit, which would leave the queue with none.
    pub(crate) value_length: usize,
}

impl Settings {
    /// `None` if nothing is to be exported.
    pub(crate) fn read(variables: &mut Variables) -> Option<Self> {
        let disabled =
            variables.choice(&["OTEL_SDK_DISABLED"], &[("true", true), ("false", false)]);
        let wants_otlp = variables.lists("OTEL_TRACES_EXPORTER", "otlp", &["none"]);
        if disabled == Some(true) || wants_otlp == Some(false) {
            return None;
        }
        let default = || wants_otlp.map(|_| Uri::from_static(DEFAULT_ENDPOINT));
        let Some(endpoint) = endpoint(variables).or_else(default) else {
            variables.ignore_rest("since OTEL_EXPORTER_OTLP_ENDPOINT names no collector");
            return None;
        };
        let settings = Self {
            destination: destination(variables, endpoint)?,
            resource: resource(variables),
            sampler: sampler(variables),
            batches: batches(variables),
            limits: limits(variables),
            // A trace begins in the operator, so there is never any baggage to pass on.
            propagates: variables
                .lists("OTEL_PROPAGATORS", "tracecontext", &["baggage", "none"])
                .unwrap_or(true),
        };
        variables.ignore_rest("since Hearken does not support them");
        Some(settings)
    }
}

/// The variable for traces alone, and the one for all signals, which it overrides.
fn otlp(setting: &str) -> [String; 2] {
    ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{setting}"))
}

fn endpoint(variables: &mut Variables) -> Option<Uri> {
    variables.first(&otlp("ENDPOINT"), "a URL that begins with http:// or https://", |name, url| {
        let is_whole = name.contains("TRACES");
        let url = if is_whole { url } else { &format!("{}/v1/traces", url.trim_end_matches('/')) };
        let url: Uri = url.parse().ok()?;
        matches!(url.scheme_str(), Some("http" | "https")).then_some(url)
    })
}

fn destination(variables: &mut Variables, endpoint: Uri) -> Option<Destination> {
    let expected = "http/protobuf or http/json";
    let protocol = variables.first(&otlp("PROTOCOL"), expected, |name, protocol| {
        match protocol.to_lowercase().as_str() {
            "http/protobuf" => Some(Ok(Protocol::HttpBinary)),
            "http/json" => Some(Ok(Protocol::HttpJson)),
            // The endpoint is then a port that would not understand us.
            "grpc" => Some(Err(format!(
                "no traces are exported: {name} asks for grpc, which is not supported; set it to \
                 http/protobuf, and name the collector's HTTP port, which is usually 4318"
            ))),
            _ => None,
        }
    });
    let protocol = protocol.transpose().map_err(|warning| variables.warnings.push(warning)).ok()?;
    let compressions = [("gzip", Some(Compression::Gzip)), ("none", None)];
    let request = variables.number(&otlp("TIMEOUT"), 1..=HOUR_MS).unwrap_or(10_000);
    let batch = variables.number(&["OTEL_BSP_EXPORT_TIMEOUT"], 1..=HOUR_MS).unwrap_or(HOUR_MS);
    Some(Destination {
        endpoint,
        protocol: protocol.unwrap_or(Protocol::HttpBinary),
        compression: variables.choice(&otlp("COMPRESSION"), &compressions).flatten(),
        headers: headers(variables).unwrap_or_default(),
        timeout: Duration::from_millis(request.min(batch).into()),
        tls: tls(variables),
    })
}

fn headers(variables: &mut Variables) -> Option<HashMap<String, String>> {
    variables.first(&otlp("HEADERS"), "a list of HTTP headers such as a=1,b=2", |_, list| {
        let headers = pairs(list)?.into_iter().map(|(name, value)| {
            HeaderName::try_from(name).ok()?;
            HeaderValue::try_from(decoded(value)?).ok()?;
            Some((name.to_owned(), value.to_owned()))
        });
        headers.collect()
    })
}

fn tls(variables: &mut Variables) -> TlsFiles {
    let [roots, chain, key] = ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|setting| {
        variables.first(&otlp(setting), "a path", |variable, path| {
            Some(File { variable: variable.to_owned(), path: path.to_owned() })
        })
    });
    if let (Some(File { variable, .. }), None) | (None, Some(File { variable, .. })) =
        (&chain, &key)
    {
        let warning = format!("{variable} is ignored: a client needs a certificate and its key");
        variables.warnings.push(warning);
    }
    TlsFiles { roots, identity: chain.zip(key) }
}

fn resource(variables: &mut Variables) -> Resource {
    let attributes =
        variables.first(&["OTEL_RESOURCE_ATTRIBUTES"], "a list such as a=1,b=2", |_, list| {
            let pairs = pairs(list)?.into_iter();
            let pairs =
                pairs.map(|(key, value)| Some(KeyValue::new(decoded(key)?, decoded(value)?)));
            pairs.collect::<Option<Vec<_>>>()
        });
    let service = variables.first(&["OTEL_SERVICE_NAME"], "a name", |_, name| {
        Some(KeyValue::new("service.name", name.to_owned()))
    });
    Resource::builder_empty()
        .with_detectors(&[
            Box::new(SdkProvidedResourceDetector),
            Box::new(TelemetryResourceDetector),
        ])
        .with_attributes(attributes.unwrap_or_default())
        .with_attributes(service)
        .build()
}

fn decoded(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(Into::into)
}

fn sampler(variables: &mut Variables) -> Sampler {
    let ratio =
        variables.first(&["OTEL_TRACES_SAMPLER_ARG"], "a number from 0 to 1", |_, ratio| {
            ratio.parse().ok().filter(|ratio: &f64| (0.0..=1.0).contains(ratio))
        });
    let by_ratio = Sampler::TraceIdRatioBased(ratio.unwrap_or(1.0));
    let by_parent = |root: Sampler| Sampler::ParentBased(Box::new(root));
    let samplers = [
        ("always_on", Sampler::AlwaysOn),
        ("always_off", Sampler::AlwaysOff),
        ("traceidratio", by_ratio.clone()),
        ("parentbased_always_on", by_parent(Sampler::AlwaysOn)),
        ("parentbased_always_off", by_parent(Sampler::AlwaysOff)),
        ("parentbased_traceidratio", by_parent(by_ratio)),
    ];
    let chosen = variables.choice(&["OTEL_TRACES_SAMPLER"], &samplers);
    chosen.unwrap_or_else(|| by_parent(Sampler::AlwaysOn))
}

fn batches(variables: &mut Variables) -> BatchConfig {
    let delay = variables.number(&["OTEL_BSP_SCHEDULE_DELAY"], 1..=HOUR_MS).unwrap_or(5000);
    let queue = variables.number(&["OTEL_BSP_MAX_QUEUE_SIZE"], 1..=MOST_SPANS).unwrap_or(2048);
    let batch =
        variables.number(&["OTEL_BSP_MAX_EXPORT_BATCH_SIZE"], 1..=MOST_SPANS).unwrap_or(512);
    BatchConfigBuilder::default()
        .with_scheduled_delay(Duration::from_millis(delay.into()))
        .with_max_queue_size(queue as usize)
        .with_max_export_batch_size(batch as usize)
        .build()
}

fn limits(variables: &mut Variables) -> Limits {
    let mut limit = |setting: &str, default| {
        let names = ["SPAN_", ""].map(|scope| format!("OTEL_{scope}ATTRIBUTE_{setting}_LIMIT"));
        variables.number(&names, 0..=u32::MAX).unwrap_or(default) as usize
    };
    Limits { attributes: limit("COUNT", 128), value_length: limit("VALUE_LENGTH", 2048) }
}

#[cfg(test)]
mod tests;
