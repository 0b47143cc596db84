use std::{
    collections::BTreeSet,
    fmt,
    net::{Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use hearken_registry::Conversions;
use http::Extensions;
use serde::de::DeserializeOwned;

use crate::{
    Address, Certificates, Handler, Outcome, Scope, SelfSigned, address::Place,
    certificates::Source, handler::Hook, phase::Phase,
};

/// Admission handlers and conversions, and how they are served.
///
/// By default they listen on port 9443 behind a Service, with a self-signed certificate in a
/// Secret, and manage their own webhook configurations. For `widgets.example.com` the Service is
/// `widgets-example-com-webhook`, and the Secret `widgets-example-com-webhook-tls`.
///
/// The server speaks HTTP/1.1. Each handler is a webhook named `<id>.<name>`, at `/validate/<id>`
/// or `/mutate/<id>`.
///
/// | Limit | Value | Past it |
/// |---|---|---|
/// | Body (`max_body_bytes`) | 8 MiB | 413 |
/// | All large bodies together | 8 times that | 503 |
/// | Nesting of an object | 127 levels | A denial |
/// | Connections (`max_connections`) | 512 | A waiting one is closed, or else the new one |
/// | Receiving a body | The handler's timeout | 408 |
/// | TLS handshake | 10 s | Closed |
/// | Idle connection | 120 s | Closed |
#[derive(Clone)]
#[must_use]
pub struct Webhooks {
    pub(crate) name: String,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) conversions: Vec<Conversions>,
    pub(crate) state: Extensions,
    pub(crate) namespace: Option<String>,
    pub(crate) scope: Option<Scope>,
    pub(crate) accounts: BTreeSet<String>,
    pub(crate) address: Place,
    pub(crate) listen: SocketAddr,
    pub(crate) source: Source,
    pub(crate) client_ca: Option<PathBuf>,
    pub(crate) managed: bool,
    pub(crate) interval: Duration,
    pub(crate) max_body_bytes: usize,
    pub(crate) max_connections: usize,
    pub(crate) stop_delay: Option<Duration>,
}

impl Webhooks {
    /// `name` is a domain, such as `widgets.example.com`. It names both webhook configurations.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        let service = format!("{}-webhook", name.replace('.', "-"));
        Self {
            name,
            hooks: Vec::new(),
            conversions: Vec::new(),
            state: Extensions::new(),
            namespace: None,
            scope: None,
            accounts: BTreeSet::new(),
            source: Source::SelfSigned(SelfSigned::new(format!("{service}-tls"))),
            address: Place::Service(service),
            listen: (Ipv6Addr::UNSPECIFIED, 9443).into(),
            client_ca: None,
            managed: true,
            interval: Duration::from_secs(10),
            // The API server takes 3 MiB, and an update carries the object twice.
            max_body_bytes: 8 << 20,
            max_connections: 512,
            stop_delay: None,
        }
    }

    /// Adds a [`Validate`](crate::Validate) or a [`Mutate`](crate::Mutate).
    pub fn on<K, R>(mut self, handler: Handler<K, R>) -> Self
    where
        K: DeserializeOwned + Send + Sync + 'static,
        R: Outcome,
    {
        self.hooks.push(handler.erase());
        self
    }

    /// Converts between the [`Versions`](crate::Versions) of a kind, and keeps the CA in its CRD.
    pub fn versions(mut self, versions: impl Into<Conversions>) -> Self {
        self.conversions.push(versions.into());
        self
    }

    /// What [`versions`](Self::versions) has been given.
    pub fn conversions(&self) -> &[Conversions] {
        &self.conversions
    }

    /// Shares one value of each type with the handlers, through [`Review::state`](crate::Review::state).
    ///
    /// The value may be cloned, so put what changes behind an `Arc`.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, state: T) -> Self {
        self.state.insert(state);
        self
    }

    /// Sets the namespace of the Service and the Secret. The default is the client's or, under
    /// an `Operator`, the one that it is installed in.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Sets the [namespace](Self::namespace), unless it has been set. `None` changes nothing.
    ///
    /// Code that runs webhooks which others have described can supply its own default in this way.
    pub fn or_namespace(self, namespace: Option<String>) -> Self {
        Self { namespace: self.namespace.or(namespace), ..self }
    }

    /// Sets the namespaces whose objects are reviewed. The default is all of them or, under an
    /// `Operator`, those that it serves.
    pub fn scope(self, scope: Scope) -> Self {
        Self { scope: Some(scope), ..self }
    }

    /// Sets the [scope](Self::scope), unless it has been set.
    pub fn or_scope(self, scope: Scope) -> Self {
        Self { scope: self.scope.or(Some(scope)), ..self }
    }

    /// Names a service account that the replicas run as. Its Pods are not reviewed, so that they
    /// can start while no replica answers. Calls add up.
    ///
    /// A replica in a Pod finds its own, and an `Operator` adds the one in its manifests.
    pub fn service_account(mut self, name: impl Into<String>) -> Self {
        self.accounts.insert(name.into());
        self
    }

    /// Sets where the API server finds the webhooks.
    pub fn address(mut self, address: Address) -> Self {
        self.address = address.0;
        self
    }

    /// Sets where to listen. The default is `[::]:9443`. That and `0.0.0.0` take IPv4 and IPv6 alike.
    pub fn listen(mut self, address: impl Into<SocketAddr>) -> Self {
        self.listen = address.into();
        self
    }

    /// Sets where the certificate comes from: [`SelfSigned`] or [`Files`](crate::Files).
    pub fn certificates(mut self, certificates: impl Into<Certificates>) -> Self {
        self.source = certificates.into().0;
        self
    }

    /// Accepts only callers with a certificate from a CA in this PEM file, which is reloaded.
    pub fn client_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.client_ca = Some(path.into());
        self
    }

    /// Sets whether to create and repair the webhook configurations. The default is to do so.
    ///
    /// Otherwise you apply them, and only the CA of a self-signed certificate is written to them.
    pub fn manage_configurations(mut self, manage: bool) -> Self {
        self.managed = manage;
        self
    }

    /// Sets how often the certificate and the configurations are checked. The default is 10 s.
    pub fn check_interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// Sets the size past which a request is refused. The default is 8 MiB.
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.max_body_bytes = bytes;
        self
    }

    /// Sets how many connections may be open, and so how many handlers run. The default is 512.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.max_connections = connections;
        self
    }

    /// Sets how long to go on serving after the stop, while the Pod is taken out of its Service.
    ///
    /// The default is 5 s behind a Service, and none behind a URL.
    pub fn stop_delay(mut self, delay: Duration) -> Self {
        self.stop_delay = Some(delay);
        self
    }

    pub(crate) fn has(&self, phase: Phase) -> bool {
        self.hooks.iter().any(|hook| hook.spec.phase == phase)
    }

    /// The configurations that a running replica writes to.
    pub(crate) fn tended(&self) -> impl Iterator<Item = Phase> {
        let self_signed = matches!(self.source, Source::SelfSigned(_));
        // Even one without handlers: an earlier version may have left webhooks in it.
        Phase::ALL
            .into_iter()
            .filter(move |&phase| self.managed || (self_signed && self.has(phase)))
    }
}

impl fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths: Vec<_> = self.hooks.iter().map(|hook| hook.spec.path()).collect();
        f.debug_struct("Webhooks")
            .field("name", &self.name)
            .field("handlers", &paths)
            .finish_non_exhaustive()
    }
}
