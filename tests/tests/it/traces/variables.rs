//! What the `OTEL_*` variables do to a running operator.

use hearken_tests::{Lab, Result};

use super::{exporting, receiver::Receiver, stop};

#[tokio::test]
async fn the_variables_choose_the_way_to_the_collector() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let receiver = Receiver::with_tls(lab.dir()).await?;
    let launch = exporting(lab.operator().standalone(), &receiver)
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{}/intake", receiver.url))
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", lab.dir().join("cert.pem"))
        .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", lab.dir().join("cert.pem"))
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", lab.dir().join("late.pem"))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hunter2, tenant=shop")
        .env("OTEL_SERVICE_NAME", "widgets")
        .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=other,team=a%2Cb")
        .env("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "7")
        .env("OTEL_PROPAGATORS", "b3")
        .env("OTEL_METRICS_EXPORTER", "otlp");
    let operator = launch.arg("--debug").start().await?;
    for name in ["OTEL_EXPORTER_OTLP_CLIENT_KEY", "OTEL_PROPAGATORS", "OTEL_METRICS_EXPORTER"] {
        operator.logged(&["WARN", name]).await?;
    }
    std::fs::rename(lab.dir().join("key.pem"), lab.dir().join("late.pem"))?;
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await?;
    let spans = stop(&operator, &receiver).await?;

    let head = receiver.head()?;
    assert_eq!(head.uri.path(), "/intake");
    assert_eq!(
        ["content-type", "content-encoding", "authorization", "tenant"].map(|it| &head.headers[it]),
        ["application/json", "gzip", "Bearer hunter2", "shop"]
    );
    let root = spans.parent(spans.calls("created", "a")[0])?;
    assert_eq!([&root.resource["service.name"], &root.resource["team"]], ["widgets", "a,b"]);
    assert_eq!(root.get("kind"), "widgets");
    assert!(lab.balancer().requests().iter().all(|it| it.header("traceparent").is_none()));
    assert!(!operator.log().concat().contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn nothing_is_exported_unless_the_variables_ask_for_it() -> Result<()> {
    let (lab, receiver) = (Lab::builder().balancer().start().await?, Receiver::start().await?);
    let with = |name, value| exporting(lab.operator().standalone(), &receiver).env(name, value);
    // Each with the flags that end its `traceparent`, and with a warning.
    let cases = [
        (lab.operator().standalone(), None, None),
        (with("OTEL_SDK_DISABLED", "true"), None, None),
        (with("OTEL_TRACES_EXPORTER", "none"), None, None),
        (with("OTEL_TRACES_SAMPLER", "always_off"), Some("00"), None),
        (with("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), None, Some("OTEL_EXPORTER_OTLP_PROTOCOL")),
    ];
    for (number, (launch, flags, warning)) in cases.into_iter().enumerate() {
        let (operator, name) = (launch.start().await?, format!("w{number}"));
        lab.widgets().create(&name, 1).await?;
        lab.widgets().handled(&name, 1).await?;
        operator.stop().await?;

        let requests = lab.balancer().take_requests();
        let write =
            requests.iter().find(|request| request.subresource() == Some("status")).unwrap();
        let sent = write.header("traceparent").and_then(|header| header.rsplit('-').next());
        assert_eq!((sent, receiver.connections()), (flags, 0), "case {number}");
        let warnings = operator.warnings().concat();
        assert!(
            warning.map_or(!warnings.contains("OTEL"), |it| warnings.contains(it)),
            "{warnings}"
        );
    }
    Ok(())
}
