//! Turns the chosen cluster and user into a `kube::Config`.

use std::collections::HashMap;

use kube_client::{
    Config,
    config::{AuthInfo, AuthProviderConfig, ExecAuthCluster, ExecConfig, ExecInteractiveMode},
};

use super::Entry;
use crate::{
    Credentials, Error,
    environment::Environment,
    login::{Recipe, decode},
    transport::{Proxy, server_url},
};

const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

pub(super) fn recipe(
    cluster: &Entry,
    user: Option<&Entry>,
    env: &Environment,
) -> Result<Recipe, Error> {
    let node = &cluster.node;
    let at =
        |field: &'static str| move |error: Error| error.at(format!("{}{field}", node.prefix()));
    cluster.at_most_one("certificate-authority", "certificate-authority-data")?;
    let roots_file = cluster.path("certificate-authority")?;
    let roots_data = node.text("certificate-authority-data")?;
    let has_roots = roots_data.is_some() || roots_file.is_some();
    let insecure = node.flag("insecure-skip-tls-verify")?;
    let auth = user.map(|user| user.auth_info(cluster)).transpose()?.unwrap_or_default();

    let mut server = node.required("server")?.trim().to_owned();
    if !server.contains("://") {
        let scheme = if has_roots || insecure || has_certificate(&auth) { "https" } else { "http" };
        server = format!("{scheme}://{server}");
    }
    let server = server_url(&server).map_err(at("server"))?;
    let proxy = match node.text("proxy-url")? {
        Some(url) => Some(Proxy::parse(&url).map_err(at("proxy-url"))?),
        None => Proxy::from_environment(env, &server)?,
    };

    let mut config = Config::new(server);
    if config.cluster_url.scheme_str() == Some("https") {
        if insecure && has_roots {
            let field = node.get("insecure-skip-tls-verify")?;
            return Err(field.error("cannot be combined with a certificate authority"));
        }
        let roots = roots_data.map(|data| decode::roots(&decode::base64(&data)?));
        config.root_cert = roots.transpose().map_err(at("certificate-authority-data"))?;
        config.root_cert_file = roots_file.map(Into::into);
        config.accept_invalid_certs = insecure;
        config.tls_server_name = node.text("tls-server-name")?;
        config.auth_info = auth;
    } else {
        // Without TLS kubectl sends no credentials, not even to loopback. It still impersonates.
        config.auth_info = AuthInfo {
            impersonate: auth.impersonate,
            impersonate_uid: auth.impersonate_uid,
            impersonate_groups: auth.impersonate_groups,
            impersonate_user_extra: auth.impersonate_user_extra,
            ..AuthInfo::default()
        };
    }
    Ok(Recipe {
        proxy,
        cluster_at: node.prefix().to_owned(),
        user_at: user.map(|user| user.node.prefix().to_owned()).unwrap_or_default(),
        ..Credentials::new(config).into()
    })
}

fn has_certificate(auth: &AuthInfo) -> bool {
    auth.client_certificate.is_some() || auth.client_certificate_data.is_some()
}

impl Entry<'_> {
    fn path(&self, key: &str) -> Result<Option<String>, Error> {
        Ok(self.node.text(key)?.map(|path| self.anchored(&path)))
    }

    /// A relative path starts at the file that holds it.
    fn anchored(&self, path: &str) -> String {
        self.file.parent().unwrap_or(self.file).join(path).to_string_lossy().into_owned()
    }

    fn at_most_one(&self, one: &str, other: &str) -> Result<(), Error> {
        if self.node.get(one)?.is_set() && self.node.get(other)?.is_set() {
            return Err(self.node.error(format!("{one} and {other} are both set; remove one")));
        }
        Ok(())
    }

    fn auth_info(&self, cluster: &Entry) -> Result<AuthInfo, Error> {
        self.at_most_one("client-certificate", "client-certificate-data")?;
        self.at_most_one("token", "username")?;
        self.at_most_one("token", "password")?;
        self.at_most_one("tokenFile", "username")?;
        self.at_most_one("exec", "auth-provider")?;
        let node = &self.node;
        let extra = node.get("as-user-extra")?.entries()?;
        let extra = extra.into_iter().map(|(key, values)| Ok((key, values.strings()?)));
        let auth = AuthInfo {
            username: node.text("username")?,
            password: node.text("password")?.map(Into::into),
            token: node.text("token")?.map(Into::into),
            token_file: self.path("tokenFile")?,
            client_certificate: self.path("client-certificate")?,
            client_certificate_data: node.text("client-certificate-data")?,
            client_key: self.path("client-key")?,
            client_key_data: node.text("client-key-data")?.map(Into::into),
            impersonate: node.text("as")?,
            impersonate_uid: node.text("as-uid")?,
            impersonate_groups: Some(node.get("as-groups")?.strings()?),
            impersonate_user_extra: Some(extra.collect::<Result<_, Error>>()?),
            auth_provider: self.auth_provider()?,
            exec: self.exec(cluster)?,
            ..AuthInfo::default()
        };
        if has_certificate(&auth) {
            self.at_most_one("client-key", "client-key-data")?;
        }
        let describes_somebody = auth.impersonate_uid.is_some()
            || auth.impersonate_groups.as_ref().is_some_and(|groups| !groups.is_empty())
            || auth.impersonate_user_extra.as_ref().is_some_and(|extra| !extra.is_empty());
        if describes_somebody && auth.impersonate.is_none() {
            return Err(node
                .get("as")?
                .error("must be set with as-uid, as-groups or as-user-extra"));
        }
        Ok(auth)
    }

    fn auth_provider(&self) -> Result<Option<AuthProviderConfig>, Error> {
        let node = self.node.get("auth-provider")?;
        if !node.is_set() {
            return Ok(None);
        }
        let mut config = HashMap::new();
        for (key, value) in node.get("config")?.entries()? {
            config.insert(key, value.string()?.to_owned());
        }
        Ok(Some(AuthProviderConfig { name: node.required("name")?, config, other: <_>::default() }))
    }

    fn exec(&self, cluster: &Entry) -> Result<Option<ExecConfig>, Error> {
        let node = self.node.get("exec")?;
        if !node.is_set() {
            return Ok(None);
        }
        let command = node.required("command")?;
        let mut env = Vec::new();
        for variable in node.get("env")?.items()? {
            let (name, value) = (variable.required("name")?, variable.text("value")?);
            env.push([("name".into(), name), ("value".into(), value.unwrap_or_default())].into());
        }
        let extensions = cluster.node.get("extensions")?.items()?;
        let extension = extensions.iter().find(|item| item.value()["name"] == EXEC_EXTENSION);
        let mode = node.get("interactiveMode")?;
        let mode = match mode.string()? {
            "Never" => ExecInteractiveMode::Never,
            "IfAvailable" | "" => ExecInteractiveMode::IfAvailable,
            "Always" => ExecInteractiveMode::Always,
            _ => return Err(mode.error("must be Never, IfAvailable or Always")),
        };
        Ok(Some(ExecConfig {
            api_version: Some(node.required("apiVersion")?),
            // A bare name is looked up in PATH.
            command: Some(if command.contains(std::path::is_separator) {
                self.anchored(&command)
            } else {
                command
            }),
            args: Some(node.get("args")?.strings()?),
            env: Some(env),
            drop_env: None,
            install_hint: node.text("installHint")?,
            interactive_mode: Some(mode),
            provide_cluster_info: node.flag("provideClusterInfo")?,
            cluster: Some(ExecAuthCluster {
                proxy_url: cluster.node.text("proxy-url")?,
                config: extension.map(|item| item.value()["extension"].clone()),
                ..ExecAuthCluster::default()
            }),
            other: <_>::default(),
        }))
    }
}
