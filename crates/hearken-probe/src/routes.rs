//! Maps a request to its answer.

use bytes::Bytes;
use http::{HeaderValue, Method, Response, StatusCode, Uri, header};
use http_body_util::Full;
use percent_encoding::percent_decode_str;

use crate::{Probes, check::OneLine, guard, paths::Route};

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) struct Routes {
    pub(crate) probes: Probes,
    pub(crate) liveness_alias: Option<String>,
}

impl Routes {
    pub(crate) async fn respond(&self, method: &Method, uri: &Uri) -> Response<Full<Bytes>> {
        if !matches!(*method, Method::GET | Method::HEAD) {
            let text = "only GET and HEAD are served\n".into();
            let mut response = response(StatusCode::METHOD_NOT_ALLOWED, TEXT, text);
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let route = match self.liveness_alias.as_deref() == Some(uri.path()) {
            true => Some(Route::Live("")),
            false => Route::of(uri.path()),
        };
        let Probes { live, ready, metrics, explain, timeout } = &self.probes;
        let query = uri.query().unwrap_or_default();
        let (status, text) = match (route, metrics, explain.clone()) {
            (Some(Route::Live(group)), ..) => live.answer(&decode(group), query, *timeout).await,
            (Some(Route::Ready(group)), ..) => ready.answer(&decode(group), query, *timeout).await,
            (Some(Route::Metrics), Some(render), _) => match guard::call(&**render) {
                Ok(Ok(text)) => return response(StatusCode::OK, OPEN_METRICS, text),
                Ok(Err(error)) => failure("render the metrics", &error.to_string()),
                Err(cause) => failure("render the metrics", &cause),
            },
            (Some(Route::Explain(rest)), _, Some(explain)) => {
                let rest = decode(rest);
                let unknown = format!("nothing is known about \"{}\"\n", OneLine(&rest));
                match guard::run(*timeout, async move { explain(rest).await }).await {
                    Ok(Some(text)) => (StatusCode::OK, text),
                    Ok(None) => (StatusCode::NOT_FOUND, unknown),
                    Err(cause) => failure("explain", &cause),
                }
            }
            (Some(_), ..) => (StatusCode::NOT_FOUND, "this path is turned off\n".into()),
            (None, ..) => (StatusCode::NOT_FOUND, "no such path; try /livez or /readyz\n".into()),
        };
        response(status, TEXT, text)
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn failure(action: &str, cause: &str) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot {action}: {}\n", OneLine(cause)))
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    // Answers quote the request, so no browser may take them for HTML.
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
