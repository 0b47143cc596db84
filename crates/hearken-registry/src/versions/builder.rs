//! Describing the versions.

use std::{fmt, marker::PhantomData};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use kube_core::CustomResourceExt;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    conversions::Conversions,
    round_trip::{self, RoundTripError},
    version::Version,
};

/// The versions of a custom kind. Each converts to and from one of them, the hub.
///
/// A conversion gets and returns a whole object. Of the metadata it can change only labels and
/// annotations. Fields that the Rust type does not know are carried over unchanged.
///
/// If a conversion builds its result with `Widget::new`, the object keeps the labels and
/// annotations that it had.
///
/// A required field may be absent, because the API server converts partial objects during a
/// server-side apply. Your function then gets a placeholder such as `1`, and whatever it makes of
/// that is left out of the result.
#[must_use]
pub struct Versions<Hub> {
    crd: CustomResourceDefinition,
    all: Vec<Version>,
    mistakes: Vec<String>,
    hub: PhantomData<fn() -> Hub>,
}

impl<Hub: CustomResourceExt + Serialize + DeserializeOwned + 'static> Versions<Hub> {
    /// Only the hub, which is also the version that the cluster stores.
    pub fn new() -> Self {
        let all = vec![Version::new(Ok::<Hub, String>, Ok::<Hub, String>)];
        Self { crd: Hub::crd(), all, mistakes: Vec::new(), hub: PhantomData }.stored::<Hub>()
    }

    /// Adds a version that has `From` or `TryFrom` to and from the hub.
    pub fn version<K>(self) -> Self
    where
        K: CustomResourceExt + Serialize + DeserializeOwned + 'static,
        K: TryInto<Hub, Error: fmt::Display>,
        Hub: TryInto<K, Error: fmt::Display>,
    {
        self.version_with(|other: K| other.try_into(), |hub: Hub| hub.try_into())
    }

    /// Adds a version with two functions that convert it.
    pub fn version_with<K, E: fmt::Display, F: fmt::Display>(
        mut self,
        to_hub: impl Fn(K) -> Result<Hub, E> + Send + Sync + 'static,
        from_hub: impl Fn(Hub) -> Result<K, F> + Send + Sync + 'static,
    ) -> Self
    where
        K: CustomResourceExt + Serialize + DeserializeOwned + 'static,
    {
        let (version, theirs) = (Version::new(to_hub, from_hub), K::crd());
        let identity = |crd: &CustomResourceDefinition| {
            (crd.metadata.name.clone(), crd.spec.names.kind.clone(), crd.spec.scope.clone())
        };
        let name = &version.name;
        if identity(&theirs) != identity(&self.crd) {
            self.mistakes.push(format!("{name} has another group, kind, plural or scope"));
        } else if self.all.iter().any(|known| known.name == *name) {
            self.mistakes.push(format!("{name} is given twice"));
        } else {
            let own = theirs.spec.versions.into_iter().filter(|own| own.name == *name);
            let own = own.map(|own| CustomResourceDefinitionVersion { storage: false, ..own });
            self.crd.spec.versions.extend(own);
            self.all.push(version);
        }
        self
    }

    /// Has the cluster store this version, in place of the hub.
    pub fn stored<K: CustomResourceExt>(self) -> Self {
        self.mark::<K>(|version, is_it| version.storage = is_it)
    }

    /// Stops serving this version. Objects that are stored in it can still be read.
    pub fn unserved<K: CustomResourceExt>(self) -> Self {
        self.mark::<K>(|version, is_it| version.served &= !is_it)
    }

    fn mark<K: CustomResourceExt>(
        mut self,
        mark: impl Fn(&mut CustomResourceDefinitionVersion, bool),
    ) -> Self {
        let name = K::api_resource().version;
        if !self.all.iter().any(|known| known.name == name) {
            self.mistakes.push(format!("{name} is used before `version` has added it"));
        }
        for version in &mut self.crd.spec.versions {
            let is_it = version.name == name;
            mark(version, is_it);
        }
        self
    }

    /// Changes the CRD as it is so far, to say what the Rust types cannot.
    pub fn edit_crd(mut self, edit: impl FnOnce(&mut CustomResourceDefinition)) -> Self {
        edit(&mut self.crd);
        self
    }

    /// A property test. It makes objects from each version's schema, converts them to every other
    /// version and back, and compares. Each run makes the same objects.
    ///
    /// A random string seldom matches a `pattern` or a validation rule, so a conversion may refuse
    /// objects that have such fields. Test those with `check_round_trip`.
    ///
    /// # Errors
    /// A field was lost or changed, or a conversion failed.
    pub fn check_round_trips(&self) -> Result<(), RoundTripError> {
        round_trip::of_samples(&self.erase())
    }

    /// The same for one object of any version, such as one that the schema cannot describe.
    ///
    /// # Errors
    /// A field was lost or changed, or a conversion failed.
    pub fn check_round_trip(&self, object: &impl Serialize) -> Result<(), RoundTripError> {
        let unwritable = |error| RoundTripError(format!("the object is not JSON: {error}"));
        round_trip::of_object(&self.erase(), &hearken_json::to_value(object).map_err(unwritable)?)
    }
}

impl<Hub> Versions<Hub> {
    fn erase(&self) -> Conversions {
        Conversions::new(self.crd.clone(), self.all.clone(), self.mistakes.clone())
    }
}

impl<Hub: CustomResourceExt + Serialize + DeserializeOwned + 'static> Default for Versions<Hub> {
    fn default() -> Self {
        Self::new()
    }
}

impl<Hub> From<Versions<Hub>> for Conversions {
    fn from(versions: Versions<Hub>) -> Self {
        versions.erase()
    }
}

impl<Hub> fmt::Debug for Versions<Hub> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Versions").field(&self.crd.metadata.name).finish()
    }
}
