//! Where a kopf operator keeps its state, and what to do with it.

use super::keys;
use crate::{FieldPath, IntoFieldPath, names};

/// Takes over the objects of a kopf operator, without running its handlers again.
///
/// The defaults are kopf's. Repeat here whatever the operator sets in `settings.persistence`.
///
/// ```
/// use hearken_registry::{Kopf, KopfPlace};
///
/// let kopf = Kopf::compatible()
///     .finalizer("example.com/widgets")
///     .prefix("example.com")
///     .progress_in(KopfPlace::Status)
///     .ignoring("spec.replicas");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Kopf {
    pub(super) adopts: bool,
    pub(super) exposes_secrets: bool,
    pub(super) finalizer: String,
    pub(super) progress: KopfPlace,
    pub(super) progress_prefix: String,
    pub(super) progress_field: FieldPath,
    pub(super) diff_base: KopfPlace,
    pub(super) diff_base_prefix: String,
    pub(super) diff_base_key: String,
    pub(super) diff_base_field: FieldPath,
    pub(super) v1_keys: bool,
    pub(super) ignored: Vec<FieldPath>,
    bad_paths: Vec<String>,
}

/// Where on an object kopf keeps its progress records or its diff-base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KopfPlace {
    /// In annotations, which is the default. Progress that an older kopf left in the status is
    /// read too.
    Annotations,
    /// In the status.
    Status,
    /// In both, with the annotations read first.
    Both,
}

impl KopfPlace {
    pub(super) fn has_annotations(self) -> bool {
        self != Self::Status
    }

    pub(super) fn has_status(self) -> bool {
        self != Self::Annotations
    }
}

impl Kopf {
    /// Keeps reading and writing kopf's format, so that kopf can take the objects back.
    ///
    /// As in kopf, `null` then equals an absent key, and `1`, `1.0` and `true` are equal.
    pub fn compatible() -> Self {
        let status = FieldPath::default().join("status").join("kopf");
        Self {
            adopts: false,
            exposes_secrets: false,
            finalizer: format!("{}/KopfFinalizerMarker", keys::DOMAIN),
            progress: KopfPlace::Annotations,
            progress_prefix: keys::DOMAIN.to_owned(),
            progress_field: status.join("progress"),
            diff_base: KopfPlace::Annotations,
            diff_base_prefix: keys::DOMAIN.to_owned(),
            diff_base_key: keys::DIFF_BASE.to_owned(),
            diff_base_field: status.join(keys::DIFF_BASE),
            v1_keys: true,
            ignored: Vec::new(),
            bad_paths: Vec::new(),
        }
    }

    /// Converts each object to Hearken's format as it is met, and removes kopf's finalizer and
    /// state. There is no way back: kopf would then see every object as new.
    pub fn adopt() -> Self {
        Self { adopts: true, ..Self::compatible() }
    }

    /// Lets compatible mode handle Secrets. Their data is then copied into the diff-base, as kopf
    /// does, where anyone who may read their metadata can read it.
    pub fn exposing_secrets(self) -> Self {
        Self { exposes_secrets: true, ..self }
    }

    /// kopf's `settings.persistence.finalizer`.
    pub fn finalizer(self, name: impl Into<String>) -> Self {
        Self { finalizer: name.into(), ..self }
    }

    /// The `prefix` of both storages.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        let prefix = prefix.into();
        Self { progress_prefix: prefix.clone(), diff_base_prefix: prefix, ..self }
    }

    /// The `prefix` of the progress storage alone.
    pub fn progress_prefix(self, prefix: impl Into<String>) -> Self {
        Self { progress_prefix: prefix.into(), ..self }
    }

    /// The `prefix` of the diff-base storage alone.
    pub fn diff_base_prefix(self, prefix: impl Into<String>) -> Self {
        Self { diff_base_prefix: prefix.into(), ..self }
    }

    /// The `key` of `AnnotationsDiffBaseStorage`.
    pub fn diff_base_key(self, key: impl Into<String>) -> Self {
        Self { diff_base_key: key.into(), ..self }
    }

    /// Where the progress records are.
    pub fn progress_in(self, place: KopfPlace) -> Self {
        Self { progress: place, ..self }
    }

    /// Where the diff-base is.
    pub fn diff_base_in(self, place: KopfPlace) -> Self {
        Self { diff_base: place, ..self }
    }

    /// The `field` of `StatusProgressStorage`: `status.kopf.progress` by default.
    pub fn progress_field(mut self, path: impl IntoFieldPath) -> Self {
        self.progress_field = self.path(path).unwrap_or(self.progress_field);
        self
    }

    /// The `field` of `StatusDiffBaseStorage`: `status.kopf.last-handled-configuration` by default.
    pub fn diff_base_field(mut self, path: impl IntoFieldPath) -> Self {
        self.diff_base_field = self.path(path).unwrap_or(self.diff_base_field);
        self
    }

    /// For annotation storages with `v1=False`.
    pub fn without_v1_keys(self) -> Self {
        Self { v1_keys: false, ..self }
    }

    /// One of the diff-base storage's `ignored_fields`. After adoption, changes to it count.
    pub fn ignoring(mut self, path: impl IntoFieldPath) -> Self {
        let path = self.path(path);
        self.ignored.extend(path);
        self
    }

    fn path(&mut self, path: impl IntoFieldPath) -> Option<FieldPath> {
        path.into_field_path().map_err(|error| self.bad_paths.push(error.to_string())).ok()
    }

    /// The prefixes that annotations are written under.
    pub(super) fn prefixes(&self) -> impl Iterator<Item = &str> {
        let progress = self.progress.has_annotations().then_some(&*self.progress_prefix);
        let diff_base = self.diff_base.has_annotations().then_some(&*self.diff_base_prefix);
        progress.into_iter().chain(diff_base)
    }

    pub(super) fn has_default_prefixes(&self) -> bool {
        self.prefixes().all(keys::is_kopfs)
    }

    /// Whether nothing tells others that some of our annotations are state.
    pub(super) fn has_unmarked_prefix(&self) -> bool {
        self.prefixes().any(|prefix| !keys::is_kopfs(prefix) && keys::marker(prefix).is_none())
    }

    pub(super) fn mistakes(&self) -> Vec<String> {
        let mut found = self.bad_paths.clone();
        if !names::is_qualified_name(&self.finalizer) {
            found.push(format!("bad finalizer {:?}", self.finalizer));
        }
        let bad = |prefix: &&str| !names::is_qualified_name(&format!("{prefix}/a"));
        found.extend(self.prefixes().filter(bad).map(|prefix| format!("bad prefix {prefix:?}")));
        let keys = keys::keys(keys::DOMAIN, &self.diff_base_key, false);
        if !keys.iter().all(|key| names::is_qualified_name(key)) {
            found.push(format!("bad diff-base key {:?}", self.diff_base_key));
        }
        for field in [&self.progress_field, &self.diff_base_field] {
            if !matches!(field.keys(), [status, _, ..] if status == "status") {
                found.push(format!("{field} is not a field of the status"));
            }
        }
        found.dedup();
        found.into_iter().map(|mistake| format!("kopf's settings: {mistake}")).collect()
    }
}
