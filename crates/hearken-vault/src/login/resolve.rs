//! Carries out a configuration: reads the files that it names, and asks its plugin or issuer.

use std::{convert::Infallible, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, Request, header::AUTHORIZATION};
use kube_client::{Config, client::ConfigExt, config::AuthInfo};
use secrecy::{ExposeSecret, SecretString};
use tower::{Layer, ServiceExt, service_fn};

use super::{Access, Login, Reader, Recipe, expiry, pem};
use crate::{
    Error,
    limits::TOKEN_BYTES,
    transport::{Dialer, Identity, Proxy, Route, server_url},
};

/// Puts the name of a field before an error.
fn at(prefix: &str, field: &str) -> impl Fn(Error) -> Error + use<> {
    let place = format!("{prefix}{field}");
    move |error| error.at(&place)
}

impl Reader {
    pub(super) async fn resolve(&mut self, recipe: Recipe, reuse: bool) -> Result<Login, Error> {
        let Recipe { config, mut expires_at, proxy, cluster_at, user_at } = recipe;
        let auth = &config.auth_info;
        let mut route = route(&config, proxy, &cluster_at)?;
        let stale_roots = self.roots(&config, &mut route, &cluster_at).await?;
        route.identity = self.identity(auth, &user_at).await?;

        let mut token = self.token(auth, &user_at).await?;
        // As in kubectl, a credential that is given outright comes before a plugin's.
        let given = token.is_some() || auth.username.is_some();
        let mut identity_field = "client-key";
        if let Some(exec) = auth.exec.as_ref().filter(|_| !given && route.identity.is_none()) {
            let issued = self.exec(exec, &route, reuse).await.map_err(at(&user_at, "exec"))?;
            (token, route.identity, identity_field) = (issued.token, issued.identity, "exec");
            expires_at = expires_at.into_iter().chain(issued.expires_at).min();
        } else if let Some(provider) = auth.auth_provider.as_ref().filter(|_| !given) {
            token = Some(self.oidc(provider, reuse).await.map_err(at(&user_at, "auth-provider"))?);
        }

        let mut headers = extra_headers(&config).await.map_err(at(&user_at, "as"))?;
        if let Some(value) = authorization(token.as_ref(), auth).map_err(at(&user_at, "token"))? {
            headers.insert(AUTHORIZATION, value);
        }
        let stated = [
            expires_at,
            token.and_then(|token| expiry::of_token(token.expose_secret().trim())),
            route.identity.as_ref().and_then(|it| expiry::of_certificate(&it.certificate)),
        ];
        let blame = match route.identity {
            Some(_) => at(&user_at, identity_field),
            None => at(&cluster_at, "certificate-authority"),
        };
        Ok(Login {
            dialer: Dialer::new(route.clone(), self.timeouts.connect).map_err(blame)?,
            access: Access { route, headers },
            namespace: config.default_namespace,
            expires_at: stated.into_iter().flatten().min(),
            stale_roots,
        })
    }

    /// Reads the CA file into the route. If the last good roots had to stand in, returns why: a
    /// broken CA file must not hold up a new token.
    async fn roots(
        &mut self,
        config: &Config,
        route: &mut Route,
        cluster_at: &str,
    ) -> Result<Option<Error>, Error> {
        let Some(path) = config.root_cert_file.as_ref().filter(|_| !route.insecure) else {
            return Ok(None);
        };
        let read = self.files.read(path).await;
        let read = read.and_then(|pem| pem::roots(&pem).map_err(|e| e.at(format!("{path:?}"))));
        match (read.map_err(at(cluster_at, "certificate-authority")), &self.last_good_roots) {
            (Ok(roots), _) => {
                self.last_good_roots = Some((path.clone(), roots.clone()));
                route.roots = Some(roots);
                Ok(None)
            }
            (Err(error), Some((from, roots))) if from == path => {
                route.roots = Some(roots.clone());
                Ok(Some(error))
            }
            (Err(error), _) => Err(error),
        }
    }

    async fn identity(
        &mut self,
        auth: &AuthInfo,
        user_at: &str,
    ) -> Result<Option<Identity>, Error> {
        let (data, file) = (auth.client_certificate_data.as_deref(), &auth.client_certificate);
        let place = format!("{user_at}client-certificate");
        let certificate =
            self.pem(data, file, &place, |pem| pem::certificates(pem).map(drop)).await;
        let (data, file) = (auth.client_key_data.as_ref(), &auth.client_key);
        let place = format!("{user_at}client-key");
        let key = self.pem(data.map(|key| key.expose_secret()), file, &place, pem::check_key).await;
        match (certificate?, key?) {
            (Some(certificate), Some(key)) => Ok(Some(Identity { certificate, key: key.into() })),
            (Some(_), None) => {
                Err(Error::config("must be set with a client certificate").at(place))
            }
            (None, _) => Ok(None),
        }
    }

    async fn pem(
        &mut self,
        data: Option<&str>,
        file: &Option<String>,
        place: &str,
        check: fn(&str) -> Result<(), Error>,
    ) -> Result<Option<String>, Error> {
        let (pem, place) = match (data, file) {
            (Some(data), _) => {
                (pem::from_base64(data).map_err(at(place, "-data"))?, format!("{place}-data"))
            }
            (None, Some(file)) => {
                let pem = self.files.read(Path::new(file)).await.map_err(at(place, ""))?;
                (pem, format!("{place}: {file:?}"))
            }
            (None, None) => return Ok(None),
        };
        check(&pem).map_err(|error| error.at(place))?;
        Ok(Some(pem))
    }

    /// As in kubectl, the file comes first, and an inline token stands in if it is unusable.
    async fn token(
        &mut self,
        auth: &AuthInfo,
        user_at: &str,
    ) -> Result<Option<SecretString>, Error> {
        let Some(file) = &auth.token_file else { return Ok(auth.token.clone()) };
        let read = self.files.read(Path::new(file)).await.and_then(|text| {
            bearer(&text).map_err(|error| error.at(format!("{file:?}")))?;
            Ok(text.into())
        });
        read.or_else(|error| auth.token.clone().ok_or(error))
            .map(Some)
            .map_err(at(user_at, "tokenFile"))
    }
}

fn route(config: &Config, proxy: Option<Proxy>, cluster_at: &str) -> Result<Route, Error> {
    let named = config.proxy_url.as_ref().map(|url| Proxy::parse(&url.to_string()));
    let server_name = config.tls_server_name.clone().map(|name| {
        name.try_into().map_err(|_| Error::config("is neither a DNS name nor an IP address"))
    });
    Ok(Route {
        server: server_url(&config.cluster_url.to_string()).map_err(at(cluster_at, "server"))?,
        server_name: server_name.transpose().map_err(at(cluster_at, "tls-server-name"))?,
        proxy: proxy.or(named.transpose().map_err(at(cluster_at, "proxy-url"))?),
        roots: config.root_cert.clone(),
        insecure: config.accept_invalid_certs,
        identity: None,
    })
}

/// The impersonation headers and the user's own, as kube's layer would add them.
async fn extra_headers(config: &Config) -> Result<HeaderMap, Error> {
    let unfit = |_| Error::config("an impersonated name, group or extra cannot go in a header");
    let echo = service_fn(|request: Request<()>| {
        std::future::ready(Ok::<_, Infallible>(request.into_parts().0.headers))
    });
    let service = config.extra_headers_layer().map_err(unfit)?.layer(echo);
    let Ok(headers) = service.oneshot(Request::new(())).await;
    Ok(headers)
}

fn authorization(
    token: Option<&SecretString>,
    auth: &AuthInfo,
) -> Result<Option<HeaderValue>, Error> {
    match (token, &auth.username) {
        (Some(token), _) => bearer(token.expose_secret()).map(Some),
        (None, Some(user)) => {
            let password = auth.password.as_ref().map_or("", |password| password.expose_secret());
            basic(user, password).map(Some)
        }
        (None, None) => Ok(None),
    }
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue, Error> {
    match token.trim() {
        "" => Err(Error::config("the token is empty")),
        token if token.len() > TOKEN_BYTES => {
            Err(Error::config(format!("the token is longer than {} KiB", TOKEN_BYTES >> 10)))
        }
        token => sensitive(format!("Bearer {token}")),
    }
}

pub(super) fn basic(user: &str, password: &str) -> Result<HeaderValue, Error> {
    sensitive(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

fn sensitive(text: String) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| Error::config("the token holds a line break or is not printable ASCII"))?;
    value.set_sensitive(true);
    Ok(value)
}
