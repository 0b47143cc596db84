//! Reads discovery's documents, aggregated and plain. Go writes an empty list as `null`, and an
//! aggregated API may say anything, so each entry is read alone and a bad one is passed over.

use serde::{Deserialize, Deserializer, de::IgnoredAny};

/// The answer of `/api` or `/apis`.
pub(super) struct Index {
    pub(super) versions: Vec<GroupVersion>,
    /// It names the versions, and each has its resources in a document of its own.
    pub(super) is_plain: bool,
}

pub(super) struct GroupVersion {
    pub(super) group: String,
    pub(super) version: String,
    /// `None` while its API server has not told.
    pub(super) resources: Option<Vec<Resource>>,
}

/// One that can be listed and watched.
pub(super) struct Resource {
    pub(super) plural: String,
    pub(super) kind: String,
    pub(super) namespaced: bool,
    /// Its singular and its short names.
    pub(super) aliases: Vec<String>,
    pub(super) categories: Vec<String>,
}

impl Index {
    pub(super) fn parse(body: &[u8]) -> Result<Self, hearken_json::Error> {
        let root: Root = hearken_json::from_slice(body)?;
        let versions = match root.kind {
            RootKind::Aggregated => root.items.into_iter().flat_map(Group::versions).collect(),
            RootKind::Groups => root.groups.into_iter().flat_map(PlainGroup::versions).collect(),
            RootKind::Core => root.versions.into_iter().map(|it| unread("", it)).collect(),
        };
        Ok(Self { versions, is_plain: root.kind != RootKind::Aggregated })
    }
}

impl GroupVersion {
    pub(super) fn path(&self) -> String {
        match self.group.as_str() {
            "" => format!("/api/{}", self.version),
            group => format!("/apis/{group}/{}", self.version),
        }
    }
}

impl Resource {
    pub(super) fn parse_plain(body: &[u8]) -> Result<Vec<Self>, hearken_json::Error> {
        let list: Version = hearken_json::from_slice(body)?;
        Ok(list.resources.into_iter().filter_map(Entry::watchable).collect())
    }
}

fn unread(group: &str, version: String) -> GroupVersion {
    GroupVersion { group: group.to_owned(), version, resources: None }
}

/// The items of a list that can be read. serde_json's `Value` and `RawValue` would not do, as each
/// gives some keys a meaning of its own.
fn readable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Item<T> {
        Readable(T),
        Other(IgnoredAny),
    }
    let items = Option::<Vec<Item<T>>>::deserialize(list)?.into_iter().flatten();
    Ok(items
        .filter_map(|item| if let Item::Readable(it) = item { Some(it) } else { None })
        .collect())
}

#[derive(Deserialize)]
struct Root {
    kind: RootKind,
    #[serde(default, deserialize_with = "readable")]
    items: Vec<Group>,
    #[serde(default, deserialize_with = "readable")]
    groups: Vec<PlainGroup>,
    #[serde(default, deserialize_with = "readable")]
    versions: Vec<String>,
}

#[derive(Deserialize, PartialEq)]
enum RootKind {
    #[serde(rename = "APIGroupDiscoveryList")]
    Aggregated,
    #[serde(rename = "APIGroupList")]
    Groups,
    #[serde(rename = "APIVersions")]
    Core,
}

#[derive(Deserialize)]
struct Group {
    metadata: Option<Metadata>,
    #[serde(default, deserialize_with = "readable")]
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Option<String>,
}

impl Group {
    fn versions(self) -> impl Iterator<Item = GroupVersion> {
        let group = self.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        self.versions.into_iter().filter_map(move |Version { version, resources, freshness }| {
            // A stale version has what its API server said last, or nothing.
            let is_unknown = resources.is_empty() && freshness.as_deref() == Some("Stale");
            let resources = resources.into_iter().filter_map(Entry::watchable).collect();
            let resources = (!is_unknown).then_some(resources);
            Some(GroupVersion { group: group.clone(), version: version?, resources })
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlainGroup {
    name: String,
    #[serde(default, deserialize_with = "readable")]
    versions: Vec<Version>,
    preferred_version: Option<Version>,
}

impl PlainGroup {
    fn versions(self) -> impl Iterator<Item = GroupVersion> {
        let preferred = self.preferred_version.and_then(|it| it.version);
        let mut versions = Vec::from_iter(self.versions.into_iter().filter_map(|it| it.version));
        versions.sort_by_key(|version| Some(version) != preferred.as_ref());
        versions.into_iter().map(move |version| unread(&self.name, version))
    }
}

#[derive(Deserialize)]
struct Version {
    version: Option<String>,
    #[serde(default, deserialize_with = "readable")]
    resources: Vec<Entry>,
    freshness: Option<String>,
}

/// A resource in either form. Where they differ, the aggregated one's name comes first.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(alias = "name")]
    resource: String,
    response_kind: Option<ResponseKind>,
    kind: Option<String>,
    scope: Option<String>,
    namespaced: Option<bool>,
    #[serde(alias = "singularName")]
    singular_resource: Option<String>,
    verbs: Option<Vec<String>>,
    short_names: Option<Vec<String>>,
    categories: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: Option<String>,
}

impl Entry {
    fn watchable(self) -> Option<Resource> {
        let verbs = self.verbs?;
        let can = |verb| verbs.iter().any(|known| known == verb);
        // Plain discovery lists a subresource as `pods/status`.
        if !(can("list") && can("watch")) || self.resource.contains('/') {
            return None;
        }
        let aliases =
            self.singular_resource.into_iter().chain(self.short_names.unwrap_or_default());
        Some(Resource {
            plural: self.resource,
            kind: self
                .response_kind
                .and_then(|it| it.kind)
                .or(self.kind)
                .filter(|it| !it.is_empty())?,
            namespaced: self.namespaced.unwrap_or(self.scope.as_deref() != Some("Cluster")),
            aliases: aliases.filter(|alias| !alias.is_empty()).collect(),
            categories: self.categories.unwrap_or_default(),
        })
    }
}
