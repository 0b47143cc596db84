//! Where in a Secret other tools keep the way to a cluster.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde_json::{Map, Value, json};

/// Cluster API's and Flux's, Flux's other one, Crossplane's and Gardener's, and the name that
/// `kubectl create secret --from-file` gives to `~/.kube/config`.
const USUAL_KEYS: [&str; 4] = ["value", "value.yaml", "kubeconfig", "config"];

/// No error quotes a value.
pub(super) fn find(
    mut data: BTreeMap<String, ByteString>,
    key: Option<&str>,
) -> Result<Vec<u8>, String> {
    if let Some(key) = key {
        return data.remove(key).map(|it| it.0).ok_or_else(|| format!("it has no key {key:?}"));
    }
    if let Some((server, config)) = data.get("server").zip(data.get("config")) {
        return from_argo(&server.0, &config.0);
    }
    let usual = USUAL_KEYS.iter().find_map(|key| data.remove(*key));
    let found = usual.or_else(|| data.pop_first().filter(|_| data.is_empty()).map(|(_, it)| it));
    found.map(|it| it.0).ok_or_else(|| format!("it has none of the keys {}", USUAL_KEYS.join(", ")))
}

/// Argo CD has a format of its own. A field that has no counterpart here keeps its name, so that
/// whoever reads the kubeconfig refuses it.
fn from_argo(server: &[u8], config: &[u8]) -> Result<Vec<u8>, String> {
    let malformed = || "beside `server`, its `config` must be Argo CD's JSON".to_owned();
    let Ok(Value::Object(mut config)) = hearken_json::from_slice(config) else {
        return Err(malformed());
    };
    match config.remove("tlsClientConfig") {
        Some(Value::Object(tls)) => config.extend(tls),
        None | Some(Value::Null) => {}
        Some(_) => return Err(malformed()),
    }
    let (mut cluster, mut user) = (Map::new(), Map::new());
    cluster.insert("server".to_owned(), String::from_utf8_lossy(server).into());
    for (field, value) in config {
        let (entry, name) = match field.as_str() {
            "caData" => (&mut cluster, "certificate-authority-data"),
            "serverName" => (&mut cluster, "tls-server-name"),
            "insecure" => (&mut cluster, "insecure-skip-tls-verify"),
            "proxyUrl" => (&mut cluster, "proxy-url"),
            "disableCompression" => (&mut cluster, "disable-compression"),
            "bearerToken" => (&mut user, "token"),
            "certData" => (&mut user, "client-certificate-data"),
            "keyData" => (&mut user, "client-key-data"),
            other => (&mut user, other),
        };
        entry.insert(name.to_owned(), value);
    }
    let kubeconfig = json!({
        "current-context": "argo",
        "contexts": [{ "name": "argo", "context": { "cluster": "argo", "user": "argo" } }],
        "clusters": [{ "name": "argo", "cluster": cluster }],
        "users": [{ "name": "argo", "user": user }],
    });
    Ok(kubeconfig.to_string().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(data: &[(&str, &str)], key: Option<&str>) -> Result<String, String> {
        let entry = |(key, value): &(&str, &str)| ((*key).into(), ByteString((*value).into()));
        find(data.iter().map(entry).collect(), key).map(|it| String::from_utf8(it).unwrap())
    }

    #[test]
    fn the_key_is_the_named_one_a_usual_one_or_the_only_one() {
        for key in USUAL_KEYS {
            assert_eq!(found(&[("ca.crt", "no"), (key, "yes")], None).unwrap(), "yes");
        }
        assert_eq!(found(&[("config", "no"), ("value", "yes")], None).unwrap(), "yes");
        assert_eq!(found(&[("prod.yaml", "yes")], None).unwrap(), "yes");
        assert_eq!(found(&[("value", "no"), ("admin", "yes")], Some("admin")).unwrap(), "yes");
        assert_eq!(
            found(&[("value", "no")], Some("admin")).unwrap_err(),
            r#"it has no key "admin""#
        );
        let error = found(&[("a", "no"), ("b", "no")], None).unwrap_err();
        assert_eq!(error, "it has none of the keys value, value.yaml, kubeconfig, config");
    }

    #[test]
    fn nothing_in_a_secret_of_argo_cd_is_dropped() {
        let config = json!({
            "bearerToken": "t", "execProviderConfig": { "command": "c" },
            "tlsClientConfig": { "insecure": true, "caData": "ca" },
        });
        let text =
            found(&[("server", "https://a"), ("config", &config.to_string())], None).unwrap();
        let kubeconfig: Value = hearken_json::from_slice(text.as_bytes()).unwrap();
        assert_eq!(
            kubeconfig["clusters"][0]["cluster"],
            json!({ "server": "https://a", "insecure-skip-tls-verify": true, "certificate-authority-data": "ca" })
        );
        assert_eq!(
            kubeconfig["users"][0]["user"],
            json!({ "token": "t", "execProviderConfig": { "command": "c" } })
        );
        let error = found(&[("server", "https://a"), ("config", "hunter2")], None).unwrap_err();
        assert_eq!(error, "beside `server`, its `config` must be Argo CD's JSON");
    }
}
