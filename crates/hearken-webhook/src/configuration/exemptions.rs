//! What a replica needs in order to start, as CEL that keeps it away from the webhooks.
//!
//! Leaving out the whole namespace would do that too, but it is often the one that is served.

use serde_json::json;

use crate::{Webhooks, address::Place, certificates::Source, handler::Spec, site::Site};

/// A deletion has only the old object.
const OBJECT: &str = "(object != null ? object : oldObject)";
const NAME: &str = "request.?name.orValue('')";
/// `hearken-lease` puts this label on every Lease.
const LEASE_LABEL: &str = "hearken-operator";
/// The API server cuts a `generateName` to this length.
const MAX_PREFIX_CHARS: usize = 58;

/// The requests about one resource for which `test` holds.
struct Exemption {
    group: &'static str,
    plural: &'static str,
    test: String,
}

/// Holds unless a request is exempt. `None` if none that the handler takes can be.
pub(super) fn condition(webhooks: &Webhooks, site: &Site, spec: &Spec) -> Option<String> {
    let (group, plural) = (&spec.resource.group, &spec.resource.plural);
    let fits = |ours: &str, theirs: &str| ours == "*" || ours == theirs;
    let exemptions = all(webhooks, site).into_iter();
    let taken = exemptions.filter(|it| fits(group, it.group) && fits(plural, it.plural));
    let unless = taken.map(|it| match group == "*" || plural == "*" {
        false => format!("!({})", it.test),
        true => format!(
            "!(request.resource.group == '{}' && request.resource.resource == '{}' && {})",
            it.group, it.plural, it.test
        ),
    });
    Some(Vec::from_iter(unless).join(" && ")).filter(|cel| !cel.is_empty())
}

fn all(webhooks: &Webhooks, site: &Site) -> Vec<Exemption> {
    let at_home = format!("request.?namespace.orValue('') == {}", json!(site.namespace));
    let mut all = Vec::new();
    let mut exempt = |group, plural, test: &str| {
        all.push(Exemption { group, plural, test: format!("{at_home} && {test}") });
    };
    let named = |name: &str| format!("{NAME} == {}", json!(name));
    let label = |key: &str| format!("{OBJECT}.?metadata.?labels[?{}]", json!(key));
    let labelled =
        |key: &str, value: &str| format!("{}.orValue('') == {}", label(key), json!(value));
    let workloads = ["deployments", "replicasets", "statefulsets", "daemonsets"];

    // Anybody can copy a label. Whoever can run a Pod as our account has our rights already.
    for account in &site.accounts {
        let runs_as = |spec: &str| {
            format!("{OBJECT}.{spec}.?serviceAccountName.orValue('') == {}", json!(account))
        };
        exempt("", "pods", &runs_as("?spec"));
        workloads.iter().for_each(|it| exempt("apps", it, &runs_as("?spec.?template.?spec")));
        exempt("", "serviceaccounts", &named(account));

        // These carry only a name, and a Deployment is named as its account is by convention.
        let prefix = String::from_iter(account.chars().chain(['-']).take(MAX_PREFIX_CHARS));
        let scheduled = format!("{NAME}.startsWith({})", json!(prefix));
        exempt("", "pods", &format!("request.kind.kind == 'Binding' && {scheduled}"));
        exempt(
            "apps",
            "deployments",
            &format!("request.kind.kind == 'Scale' && {}", named(account)),
        );
    }
    if site.accounts.is_empty() && !site.pod_labels.is_empty() {
        let labels = site.pod_labels.iter().map(|(key, value)| labelled(key, value));
        let labels = Vec::from_iter(labels).join(" && ");
        exempt("", "pods", &labels);
        workloads.iter().for_each(|it| exempt("apps", it, &labels));
    }
    // Each Pod mounts it beside its token.
    exempt("", "configmaps", &named("kube-root-ca.crt"));

    if let Place::Service(service) = &webhooks.address {
        exempt("", "services", &named(service));
        exempt("", "endpoints", &named(service));
        let slice = labelled("kubernetes.io/service-name", service);
        exempt("discovery.k8s.io", "endpointslices", &slice);
    }
    match &webhooks.source {
        Source::SelfSigned(settings) => exempt("", "secrets", &named(&settings.secret)),
        // A mounted file does not say which Secret it came from.
        Source::Files(_) => {
            exempt("", "secrets", &format!("{OBJECT}.?type.orValue('') == 'kubernetes.io/tls'"));
        }
        Source::Plain => {}
    }

    let (group, plural) = ("coordination.k8s.io", "leases");
    exempt(group, plural, &format!("{}.hasValue()", label(LEASE_LABEL)));
    // The Leases may be in another namespace.
    all.extend(site.accounts.iter().map(|account| {
        let user = format!("system:serviceaccount:{}:{account}", site.namespace);
        let test = format!("request.userInfo.?username.orValue('') == {}", json!(user));
        Exemption { group, plural, test }
    }));
    all
}
