//! Everything that can be found wrong before the first request.

use std::{collections::HashSet, net::IpAddr, time::Duration};

use kube_core::{Expression, Selector};

use crate::{Scope, SelfSigned, Webhooks, address::Place, certificates::Source, handler::Spec};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const NAME_RULE: &str = "use lowercase letters, digits and inner `-`";

#[derive(Default)]
struct Mistakes(Vec<String>);

impl Mistakes {
    fn unless(&mut self, fine: bool, mistake: impl ToString) {
        if !fine {
            self.0.push(mistake.to_string());
        }
    }
}

impl Webhooks {
    /// Lists every mistake in the set-up. [`bind`](Self::bind) fails unless there is none.
    pub fn mistakes(&self) -> Vec<String> {
        let mut found = Mistakes::default();
        let name = &self.name;
        found.unless(
            is_domain(name) && name.contains('.'),
            format!("the webhooks' name {name:?} is not a domain such as \"widgets.example.com\""),
        );
        if let Some(namespace) = &self.namespace {
            found.unless(is_label(namespace), format!("bad namespace {namespace:?}: {NAME_RULE}"));
        }
        self.scope.iter().for_each(|served| scope(served, &mut found));
        for account in &self.accounts {
            found.unless(
                is_domain(account),
                format!("bad service account {account:?}: {NAME_RULE}"),
            );
        }
        match &self.address {
            Place::Service(service) => found.unless(
                is_label(service) && service.starts_with(|c: char| c.is_ascii_lowercase()),
                format!(
                    "bad webhook Service name {service:?}: {NAME_RULE}, start with a letter and \
                     stay within 63 characters; `address` sets it"
                ),
            ),
            // The URL is not quoted: it may be wrong for holding a password.
            Place::Url(_) => found.unless(
                self.address.host("").is_some_and(|host| is_host(&host)),
                "the webhooks' URL must be https://host or https://host:port, and nothing more",
            ),
        }
        found.unless(
            (Duration::from_millis(10)..=DAY).contains(&self.interval),
            "the webhooks' check interval must be between 10 ms and a day",
        );
        found.unless(
            (1..=256 << 20).contains(&self.max_body_bytes),
            "the webhooks' body limit must be between 1 byte and 256 MiB",
        );
        found.unless(self.max_connections > 0, "the webhooks' connection limit must not be 0");
        match &self.source {
            Source::SelfSigned(settings) => self_signed(settings, self.interval, &mut found),
            Source::Plain => found.unless(self.client_ca.is_none(), "a client CA needs TLS"),
            Source::Files(_) => {}
        }
        let mut crds = HashSet::new();
        for kind in &self.conversions {
            let crd = kind.name();
            found.unless(crds.insert(crd), format!("the versions of {crd} are given twice"));
            found.0.extend(kind.mistakes());
        }
        let mut paths = HashSet::new();
        for spec in self.hooks.iter().map(|hook| &hook.spec) {
            let mut own = Mistakes::default();
            own.unless(paths.insert(spec.path()), "the id is used twice");
            handler(spec, name, &mut own);
            let (verb, id) = (spec.phase.verb(), &spec.id);
            found.0.extend(own.0.iter().map(|mistake| format!("{verb} {id:?}: {mistake}")));
        }
        found.0
    }
}

fn scope(scope: &Scope, found: &mut Mistakes) {
    scope.labels().into_iter().for_each(|labels| selector(labels, found));
    let Some(globs) = scope.globs() else { return };
    found.unless(!globs.is_empty(), "the webhooks' scope has no namespace");
    for glob in globs {
        let fine = is_label(&glob.replace(['*', '?'], "x"));
        found.unless(fine, format!("bad namespace {glob:?} in the webhooks' scope: {NAME_RULE}"));
    }
}

fn self_signed(settings: &SelfSigned, interval: Duration, found: &mut Mistakes) {
    let SelfSigned { secret, extra_names, lifetime, renew_after, overlap } = settings;
    found.unless(is_domain(secret), format!("bad webhook Secret name {secret:?}: {NAME_RULE}"));
    for name in extra_names {
        found.unless(is_host(name), format!("{name:?} is neither a host name nor an IP address"));
    }
    found.unless(*lifetime <= 36_500 * DAY, "a certificate's lifetime must be within 100 years");
    found.unless(
        *lifetime / 3 >= overlap.saturating_add(interval.saturating_mul(4)),
        "a third of the certificate's lifetime must hold the overlap and four check intervals",
    );
    found.unless(
        renew_after.is_none_or(|age| age > *overlap),
        "a certificate's `renew_after` must be longer than its overlap",
    );
}

fn handler(spec: &Spec, name: &str, found: &mut Mistakes) {
    found.unless(
        is_domain(&spec.id) && spec.id.len() + 1 + name.len() <= 253,
        format!("bad id: {NAME_RULE} or `.`, within 252 characters together with {name:?}"),
    );
    found.unless(!spec.operations.is_empty(), "it has no operations");
    found.unless(!spec.subresources.is_empty(), "its list of subresources is empty");
    for name in &spec.subresources {
        let fine = name.is_empty() || name == "*" || is_label(name);
        found.unless(fine, format!("bad subresource {name:?}"));
    }
    let resource = &spec.resource;
    let part = |part: &str| part == "*" || is_domain(part);
    found.unless(
        (resource.group.is_empty() || part(&resource.group))
            && part(&resource.version)
            && part(&resource.plural),
        format!("bad resource {:?} of {:?}", resource.plural, resource.api_version),
    );
    found.unless(
        (1..=30).contains(&spec.timeout.as_secs()) && spec.timeout.subsec_nanos() == 0,
        "the timeout must be whole seconds from 1 to 30",
    );
    selector(&spec.labels, found);
    selector(&spec.namespaces, found);
    let mut names = HashSet::new();
    for (name, cel) in &spec.conditions {
        found.unless(
            is_key(name) && names.insert(name) && !cel.trim().is_empty(),
            format!("the match condition {name:?} needs a unique, plain name and an expression"),
        );
    }
}

fn selector(selector: &Selector, found: &mut Mistakes) {
    for expression in selector.clone() {
        let value = |value: &String| value.is_empty() || is_word(value);
        let fine = match &expression {
            Expression::In(key, values) | Expression::NotIn(key, values) => {
                is_key(key) && !values.is_empty() && values.iter().all(value)
            }
            Expression::Equal(key, one) | Expression::NotEqual(key, one) => {
                is_key(key) && value(one)
            }
            Expression::Exists(key) | Expression::DoesNotExist(key) => is_key(key),
        };
        found.unless(fine, format!("bad label selector {:?}", expression.to_string()));
    }
}

/// What a label's value, or the last part of its key, may be.
fn is_word(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

fn is_key(text: &str) -> bool {
    text.split_once('/').map_or(is_word(text), |(prefix, name)| is_domain(prefix) && is_word(name))
}

fn is_label(text: &str) -> bool {
    is_word(text) && !text.contains(|c: char| c.is_ascii_uppercase() || "_.".contains(c))
}

fn is_domain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_label)
}

fn is_host(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok() || is_domain(&text.to_ascii_lowercase())
}
