//! Nothing here connects anywhere.

use super::*;

const ON: &str = "EXPORTER_OTLP_ENDPOINT=http://collector.invalid";

/// Each word is an assignment, without its `OTEL_`.
fn read(line: &str) -> (Option<Settings>, String) {
    let assignments = line.split(' ').filter_map(|word| word.split_once('='));
    let mut variables = Variables::new(
        assignments.map(|(name, value)| (format!("OTEL_{name}").into(), value.into())),
    );
    (Settings::read(&mut variables), variables.warnings.join("\n"))
}

#[test]
fn the_endpoint_is_the_one_that_the_specification_gives() {
    for (line, endpoint) in [
        ("", None),
        ("EXPORTER_OTLP_ENDPOINT= METRICS_EXPORTER=none", None),
        ("TRACES_EXPORTER=OTLP", Some(DEFAULT_ENDPOINT)),
        ("EXPORTER_OTLP_ENDPOINT=http://a:1", Some("http://a:1/v1/traces")),
        ("EXPORTER_OTLP_ENDPOINT=https://a/b/\n", Some("https://a/b/v1/traces")),
        (&format!("{ON} EXPORTER_OTLP_TRACES_ENDPOINT=http://a/b"), Some("http://a/b")),
        (&format!("{ON} SDK_DISABLED=False"), Some("http://collector.invalid/v1/traces")),
        (&format!("{ON} SDK_DISABLED=TRUE"), None),
        (&format!("{ON} TRACES_EXPORTER=none"), None),
    ] {
        let (settings, warnings) = read(line);
        let found = settings.map(|it| it.destination.endpoint.to_string());
        assert_eq!((found.as_deref(), warnings.as_str()), (endpoint, ""), "{line}");
    }
}

#[test]
fn what_cannot_be_honoured_is_named_and_not_quoted() {
    for (assignment, still_exports) in [
        ("EXPORTER_OTLP_ENDPOINT=hunter2:4318", false),
        ("EXPORTER_OTLP_TRACES_PROTOCOL=grpc", false),
        ("TRACES_EXPORTER=zipkin", false),
        ("TRACES_EXPORTER=zipkin,otlp", true),
        ("SDK_DISABLED=1", true),
        ("EXPORTER_OTLP_PROTOCOL=hunter2", true),
        ("EXPORTER_OTLP_HEADERS=hunter2", true),
        ("EXPORTER_OTLP_HEADERS=key=hunter2%0A", true),
        ("EXPORTER_OTLP_COMPRESSION=zstd", true),
        ("EXPORTER_OTLP_TIMEOUT=10s", true),
        ("EXPORTER_OTLP_CLIENT_KEY=hunter2", true),
        ("RESOURCE_ATTRIBUTES=a=1,hunter2", true),
        ("TRACES_SAMPLER=jaeger_remote", true),
        ("TRACES_SAMPLER_ARG=NaN", true),
        ("BSP_MAX_QUEUE_SIZE=99999999999", true),
        ("BSP_SCHEDULE_DELAY=0", true),
        ("PROPAGATORS=b3", true),
        ("METRICS_EXPORTER=otlp", true),
        ("SERVICENAME=misspelt", true),
    ] {
        let (settings, warnings) = read(&format!("{ON} {assignment}"));
        let (name, _) = assignment.split_once('=').unwrap();
        assert!(warnings.contains(&format!("OTEL_{name}")), "{assignment}: {warnings}");
        assert!(!warnings.contains("hunter2"), "{warnings}");
        assert_eq!(settings.is_some(), still_exports, "{assignment}");
    }
    assert!(read("SERVICE_NAME=a").1.ends_with("names no collector: OTEL_SERVICE_NAME"));
}

#[test]
fn the_specific_variable_wins_unless_it_is_empty() {
    let (settings, warnings) = read(&format!(
        "{ON} SERVICE_NAME=ours RESOURCE_ATTRIBUTES=service.name=theirs,team=a%2Cb \
         EXPORTER_OTLP_HEADERS=key=1 EXPORTER_OTLP_TRACES_HEADERS= \
         EXPORTER_OTLP_TIMEOUT=1 EXPORTER_OTLP_TRACES_TIMEOUT=2 \
         TRACES_SAMPLER=TraceIdRatio TRACES_SAMPLER_ARG=0.25 PROPAGATORS=none"
    ));
    let Settings { destination, resource, sampler, propagates, .. } = settings.unwrap();
    let attribute = |key: &'static str| resource.get(&key.into()).unwrap().to_string();
    assert_eq!([attribute("service.name"), attribute("team")], ["ours", "a,b"]);
    assert_eq!((&*destination.headers["key"], destination.timeout.as_millis()), ("1", 2));
    assert!(matches!(sampler, Sampler::TraceIdRatioBased(0.25)));
    assert_eq!((propagates, warnings.as_str()), (false, ""));
}
