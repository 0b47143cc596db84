//! A kubeconfig that a stranger has written. Only the fields that are listed here may be set.
//!
//! Its errors are shown to people who may not read it, so they quote no value, not even a name.
//!
//! Only the current context is read, or the only one. `extensions` and `disable-compression` are
//! ignored.
//!
//! | Refused | Reason |
//! |---|---|
//! | `exec`, `auth-provider` | They would run a program, or log in, as the operator |
//! | `tokenFile`, and the paths of certificates and keys | They would read the operator's files |
//! | `proxy-url` | It would send the tenant's bytes, without TLS, to any port that the operator can reach |
//! | `insecure-skip-tls-verify` | Anybody on the way could read what your handler sends |
//! | `as` and the other impersonation fields | Give the kubeconfig the identity that it should have |

use serde_json::Value;
use serde_saphyr::Budget;

use super::{Entry, File, entries, name_of};
use crate::{
    Error,
    environment::Environment,
    limits::{UNTRUSTED_BYTES, UNTRUSTED_TEXT, UNTRUSTED_VALUES},
    login::{Recipe, document::Node},
};

const TITLE: &str = "kubeconfig";

/// Not `proxy-url`, which sends bytes of the writer's choice to any port, and without TLS. Not
/// `insecure-skip-tls-verify`, since what handlers send is not the writer's to expose.
const CLUSTER: [&str; 5] = [
    "server",
    "certificate-authority-data",
    "tls-server-name",
    "disable-compression",
    "extensions",
];
const USER: [&str; 6] =
    ["token", "client-certificate-data", "client-key-data", "username", "password", "extensions"];

/// Follows the named context, or else the current or the only one. Other entries are not read.
pub(in crate::login) fn read_untrusted(
    bytes: &[u8],
    context: Option<&str>,
) -> Result<Recipe, Error> {
    let file = parse(bytes)?;
    let (root, entry) = (file.root(), |node| Entry { node, file: &file.path });
    let (current, contexts) = (root.get("current-context")?, root.get("contexts")?.items()?);
    let context = match (context, current.is_set(), &contexts[..]) {
        (Some(name), ..) => find(&root, "context", name, &root.get("contexts")?)?,
        (None, true, _) => find(&root, "context", current.string()?, &current)?,
        (None, false, [only]) => only.get("context")?,
        (None, false, _) => return Err(current.error("is not set")),
    };
    let follow = |kind, allowed| {
        let reference = context.get(kind)?;
        let node = find(&root, kind, reference.string()?, &reference)?;
        only(&node, allowed).map(|()| entry(node))
    };
    let (cluster, user) = (follow("cluster", &CLUSTER[..])?, follow("user", &USER[..])?);

    let mut recipe = entries::recipe(&cluster, Some(&user), &Environment::fixed::<&str, &str>([]))?;
    let (server, auth) = (&recipe.config.cluster_url, &recipe.config.auth_info);
    if server.scheme_str() != Some("https") {
        return Err(cluster.node.get("server")?.error("must begin with https://"));
    }
    // Or the server would know us by where we connect from, and by nothing that the writer holds.
    if auth.token.is_none() && auth.username.is_none() && auth.client_certificate_data.is_none() {
        return Err(user.node.error("needs a token or a client certificate"));
    }
    if let Some(namespace) = context.text("namespace")? {
        // kube puts it in URLs as it is.
        let fits = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if namespace.len() > 63 || !namespace.bytes().all(fits) {
            return Err(context.get("namespace")?.error("is not the name of a namespace"));
        }
        recipe.config.default_namespace = namespace;
    }
    Ok(recipe)
}

fn parse(bytes: &[u8]) -> Result<File, Error> {
    if bytes.len() > UNTRUSTED_BYTES {
        let limit = UNTRUSTED_BYTES >> 20;
        return Err(Error::config(format!("is larger than {limit} MiB")).at(TITLE));
    }
    let mut budget = Budget::default();
    (budget.max_nodes, budget.max_recorded_anchor_events) = (UNTRUSTED_VALUES, UNTRUSTED_VALUES);
    budget.max_total_scalar_bytes = UNTRUSTED_TEXT;
    budget.max_recorded_anchor_bytes = UNTRUSTED_TEXT;
    File::read(TITLE.to_owned(), bytes, budget)
}

/// The entry of this name. `reference` is the field to blame if there is none.
fn find<'a>(root: &Node<'a>, kind: &str, name: &str, reference: &Node) -> Result<Node<'a>, Error> {
    let items = root.get(&format!("{kind}s"))?.items()?;
    let mut named = items.iter().filter(|item| name_of(item.value()) == name);
    match (named.next(), named.next()) {
        (Some(item), None) => item.get(kind),
        (_, Some(second)) => Err(second.get("name")?.error("is used twice")),
        (None, None) => Err(reference.error(format!("no {kind} has that name"))),
    }
}

fn only(entry: &Node, allowed: &[&str]) -> Result<(), Error> {
    let mut fields = entry.entries()?.into_iter();
    let refused = fields.find(|(name, field)| !allowed.contains(&&**name) && !is_blank(field));
    let Some((name, field)) = refused else { return Ok(()) };
    let remedy = match name.as_str() {
        "certificate-authority" | "client-certificate" | "client-key" => {
            "; put the file's content in, with `kubectl config view --minify --flatten`"
        }
        "exec" | "auth-provider" | "tokenFile" => "; use a token or a client certificate",
        "insecure-skip-tls-verify" => "; use certificate-authority-data",
        _ => "",
    };
    // A slip of the hand, such as `{token:abc}`, makes a key of a value.
    match name.len() <= 32 && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') {
        true => Err(field.error(format!("is not allowed{remedy}"))),
        false => Err(entry.error(format!("has a field other than {}", allowed.join(", ")))),
    }
}

/// Tools write out fields that they do not set, such as `as-user-extra: {}`.
fn is_blank(field: &Node) -> bool {
    match field.value() {
        Value::Bool(flag) => !flag,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => !field.is_set(),
    }
}

#[cfg(fuzzing)]
pub(super) fn assert_is_self_contained(Recipe { config, proxy, .. }: &Recipe) {
    let auth = &config.auth_info;
    let files = [&auth.token_file, &auth.client_certificate, &auth.client_key];
    assert!(files.iter().all(|file| file.is_none()) && config.root_cert_file.is_none());
    assert!(auth.exec.is_none() && auth.auth_provider.is_none() && auth.impersonate.is_none());
    assert!(proxy.is_none() && !config.accept_invalid_certs);
}
