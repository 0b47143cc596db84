use std::time::Duration;

use http::header::{ACCEPT, ACCEPT_ENCODING};
use kube_client::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{cursor::Request, settings::Scope};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

const JSON: &str = "application/json";
// An aggregated API may not offer the metadata forms, so both name the full one as well.
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// `window` is how long a watch or a streamed list may last.
pub(super) fn build(
    scope: &Scope,
    request: &Request,
    window: Duration,
) -> http::Result<http::Request<Body>> {
    let mut query = form_urlencoded::Serializer::new(String::new());
    let mut add = |name: &str, value: &str| {
        if !value.is_empty() {
            query.append_pair(name, value);
        }
    };
    if *request != Request::Head {
        add("labelSelector", &scope.labels);
        add("fieldSelector", &scope.fields);
    } else if scope.fields.contains("metadata.name=") {
        // A selector makes the server search, but RBAC may grant nothing beyond this name.
        add("fieldSelector", &scope.fields);
    }
    let accept = match request {
        // With no resourceVersion, a list is a consistent read. Even a server that answers it from
        // its cache first asks etcd for the current version, and waits for the cache to reach that.
        Request::List { token, limit } | Request::Audit { token, limit } => {
            add("limit", &limit.to_string());
            add("continue", token);
            let whole = matches!(request, Request::List { .. }) && !scope.metadata_only;
            if whole { JSON } else { METADATA_LIST }
        }
        Request::Head => {
            add("limit", "1");
            // A server that has lost its storage would hold a seat for each of these for a minute.
            add("timeout", "20s");
            METADATA_LIST
        }
        Request::Watch { .. } | Request::StreamedList => {
            add("watch", "true");
            add("timeoutSeconds", &window.as_secs().to_string());
            add("allowWatchBookmarks", "true");
            if let Request::Watch { from, .. } = request {
                add("resourceVersion", from);
            } else {
                add("sendInitialEvents", "true");
                add("resourceVersionMatch", "NotOlderThan");
            }
            if scope.metadata_only { METADATA } else { JSON }
        }
    };
    let mut builder = http::Request::get(format!("{}?{}", path(scope), query.finish()));
    if request.is_streamed() {
        // A compressor holds events back, and tower-http reads only the first gzip member.
        builder = builder.header(ACCEPT_ENCODING, "identity");
    }
    builder.header(ACCEPT, accept).body(Body::empty())
}

fn path(scope: &Scope) -> String {
    let resource = &scope.resource;
    let mut segments = match resource.group.as_str() {
        "" => vec!["api", &resource.version],
        group => vec!["apis", group, &resource.version],
    };
    segments.extend(scope.namespace.iter().flat_map(|namespace| ["namespaces", namespace]));
    segments.push(&resource.plural);
    segments.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, SEGMENT))).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use kube_core::ApiResource;

    use super::*;

    #[test]
    fn names_and_selectors_stay_text() {
        let scope = Scope {
            resource: ApiResource::erase::<Secret>(&()),
            namespace: Some("a/../b?c".into()),
            labels: "x in (1)&watch=true".into(),
            fields: "type=#".into(),
            metadata_only: false,
            managed_fields: false,
        };
        let list = Request::List { token: "a+b=".into(), limit: 2 };
        assert_eq!(
            build(&scope, &list, Duration::ZERO).unwrap().uri(),
            "/api/v1/namespaces/a%2F..%2Fb%3Fc/secrets?labelSelector=x+in+%281%29%26watch%3Dtrue\
             &fieldSelector=type%3D%23&limit=2&continue=a%2Bb%3D"
        );
    }
}
