//! A right that the webhooks need.

use k8s_openapi::api::rbac::v1::PolicyRule;

/// Some verbs on one named object, or on a collection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    /// The namespace of the Role that it belongs in, or `None` for a ClusterRole.
    pub namespace: Option<String>,
    /// The API group. The core group is empty.
    pub group: String,
    /// The resource's plural name.
    pub resource: String,
    /// The object's name. An access review must give it, even for `create`. It is empty for `list`.
    pub name: String,
    /// The verbs.
    pub verbs: Vec<String>,
}

impl From<Rule> for PolicyRule {
    fn from(rule: Rule) -> Self {
        Self {
            api_groups: Some(vec![rule.group]),
            resources: Some(vec![rule.resource]),
            resource_names: (!rule.name.is_empty()).then(|| vec![rule.name]),
            verbs: rule.verbs,
            ..Self::default()
        }
    }
}
