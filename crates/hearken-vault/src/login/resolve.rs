//! Carries out a configuration: reads the files that it names, and asks its plugin or issuer.

use std::path::Path;

use http::header::AUTHORIZATION;
use kube_client::{Config, config::AuthInfo};
use secrecy::{ExposeSecret, SecretString};

use super::{
    Access, Login, Reader, Recipe, decode, expiry,
    headers::{authorization, bearer, extra_headers},
};
use crate::{
    Error,
    transport::{Dialer, Identity, Proxy, Route, server_url},
};

/// Puts the name of a field before an error.
fn at(prefix: &str, field: &str) -> impl Fn(Error) -> Error + use<> {
    let place = format!("{prefix}{field}");
    move |error| error.at(&place)
}

impl Reader {
    pub(super) async fn resolve(&mut self, recipe: Recipe, reuse: bool) -> Result<Login, Error> {
        let Recipe { config, mut expires_at, proxy, cluster_at, user_at, user_entry } = recipe;
        let auth = &config.auth_info;
        let mut route = route(&config, proxy, &cluster_at)?;
        let stale_roots = self.roots(&config, &mut route, &cluster_at).await?;
        route.identity = self.identity(auth, &user_at).await?;

        let mut token = self.token(auth, &user_at).await?;
        // As in kubectl, a credential that is given outright comes before a plugin's.
        let given = token.is_some() || auth.username.is_some();
        if let Some(exec) = auth.exec.as_ref().filter(|_| !given && route.identity.is_none()) {
            let issued = self.exec(exec, &route, reuse).await.map_err(at(&user_at, "exec"))?;
            (token, route.identity) = (issued.token, issued.identity);
            expires_at = expires_at.into_iter().chain(issued.expires_at).min();
        } else if let Some(provider) = auth.auth_provider.as_ref().filter(|_| !given) {
            let issued = self.oidc(provider, user_entry.as_ref(), reuse).await;
            token = Some(issued.map_err(at(&user_at, "auth-provider"))?);
        }

        let mut headers = extra_headers(&config).map_err(at(&user_at, "as"))?;
        if let Some(value) = authorization(token.as_ref(), auth).map_err(at(&user_at, "token"))? {
            headers.insert(AUTHORIZATION, value);
        }
        let stated = [
            expires_at,
            token.and_then(|token| expiry::of_token(token.expose_secret().trim())),
            route.identity.as_ref().and_then(|identity| identity.expires_at),
        ];
        let dialer = Dialer::new(route.clone(), self.timeouts.connect);
        Ok(Login {
            dialer: dialer.map_err(at(&cluster_at, "certificate-authority"))?,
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
        let last_good = self.last_good_roots.clone().filter(|(from, _)| from == path);
        let last_good = last_good.map(|(_, roots)| roots);
        let read = self.files.read(path).await.and_then(|pem| {
            let in_file = |error: Error| error.at(format!("{path:?}"));
            let roots = decode::roots(&pem).map_err(in_file)?;
            // kubectl takes what there is. But a file that is being written may lack our root.
            if decode::is_cut_short(&pem) && last_good.as_ref().is_some_and(|last| *last != roots) {
                return Err(in_file(Error::config("is cut short")));
            }
            Ok(roots)
        });
        let (roots, stale) = match read.map_err(at(cluster_at, "certificate-authority")) {
            Ok(roots) => (roots, None),
            Err(error) => (last_good.ok_or_else(|| error.clone())?, Some(error)),
        };
        self.last_good_roots = Some((path.clone(), roots.clone()));
        route.roots = Some(roots);
        Ok(stale)
    }

    /// As in kubectl, a key without a certificate is ignored.
    async fn identity(
        &mut self,
        auth: &AuthInfo,
        user_at: &str,
    ) -> Result<Option<Identity>, Error> {
        let (data, file) = (auth.client_certificate_data.as_deref(), &auth.client_certificate);
        let place = format!("{user_at}client-certificate");
        let Some(chain) = self.pem(data, file, &place, decode::certificates).await? else {
            return Ok(None);
        };
        let data = auth.client_key_data.as_ref().map(|key| key.expose_secret());
        let place = format!("{user_at}client-key");
        let key = self.pem(data, &auth.client_key, &place, decode::private_key).await?;
        key.ok_or_else(|| Error::config("must be set with a client certificate"))
            .and_then(|key| Identity::new(chain, key).map(Some))
            .map_err(|error| error.at(place))
    }

    async fn pem<T>(
        &mut self,
        data: Option<&str>,
        file: &Option<String>,
        place: &str,
        parse: fn(&[u8]) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let parsed = match (data, file) {
            (Some(data), _) => {
                decode::base64(data).and_then(|pem| parse(&pem)).map_err(at(place, "-data"))
            }
            (None, Some(file)) => {
                let pem = self.files.read(Path::new(file)).await.map_err(at(place, ""))?;
                parse(&pem).map_err(|error| error.at(format!("{place}: {file:?}")))
            }
            (None, None) => return Ok(None),
        };
        parsed.map(Some)
    }

    /// As in kubectl, the file comes first, and an inline token stands in if it is unusable.
    async fn token(
        &mut self,
        auth: &AuthInfo,
        user_at: &str,
    ) -> Result<Option<SecretString>, Error> {
        let Some(file) = &auth.token_file else { return Ok(auth.token.clone()) };
        let read = self.files.read(Path::new(file)).await.and_then(|bytes| {
            let token = decode::text(&bytes).and_then(|text| bearer(&text).map(|_| text.into()));
            token.map_err(|error| error.at(format!("{file:?}")))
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
