//! An object as it is in the version of its kind that its state was written under.

use serde_json::{Value, json};

use crate::{
    Conversions, Object,
    object::{essence, status::without_state},
};

pub(super) struct Past<'a> {
    conversions: &'a Conversions,
    now: &'a Object,
    pub(super) version: &'a str,
    /// The object in that version, if it can be converted.
    pub(super) then: Option<Object>,
    is_lossless: bool,
}

impl<'a> Past<'a> {
    /// One for each version of the object's kind, the oldest first.
    pub(super) fn all(kinds: &'a [Conversions], now: &'a Object) -> Vec<Self> {
        let kind = kinds.iter().filter(|conversions| conversions.is_for(now.head()));
        kind.flat_map(|it| it.names().map(move |version| Self::new(it, now, version))).collect()
    }

    fn new(conversions: &'a Conversions, now: &'a Object, version: &'a str) -> Self {
        let then = conversions.convert(now.json(), version).ok().map(Object::new);
        let mut past = Self { conversions, now, version, then, is_lossless: false };
        let back = past.then.as_ref().and_then(|then| past.forward(then.json()));
        past.is_lossless = back.is_some_and(|back| *back.essence() == essence::of(now));
        past
    }

    pub(super) fn is_present(&self) -> bool {
        self.version == self.now.kind_version()
    }

    /// The object in that version, if it shows every edit that the present version would.
    pub(super) fn equivalent(&self) -> Option<&Object> {
        self.then.as_ref().filter(|_| self.is_lossless)
    }

    /// A whole object of that version, from its essence.
    pub(super) fn whole(&self, essence: &Value) -> Option<Value> {
        let (mut object, spec) = (essence.as_object()?.clone(), &self.conversions.crd().spec);
        let mut metadata = essence["metadata"].as_object().cloned().unwrap_or_default();
        let identity = ["namespace", "name", "uid"].map(|key| (key, self.now.meta(key)));
        let identity = identity.into_iter().filter(|(_, value)| !value.is_null());
        metadata.extend(identity.map(|(key, value)| (key.to_owned(), value.clone())));
        object.insert("metadata".to_owned(), metadata.into());
        object.insert("apiVersion".to_owned(), json!(format!("{}/{}", spec.group, self.version)));
        object.insert("kind".to_owned(), json!(spec.names.kind));
        Some(object.into())
    }

    /// How badly an object of that version fits its Rust type.
    pub(super) fn misfit(&self, then: Option<Value>) -> usize {
        then.map_or(usize::MAX, |then| self.conversions.misfit(&then))
    }

    /// An object of that version, as the API server would show it in the present one.
    pub(super) fn forward(&self, then: &Value) -> Option<Object> {
        let converted = self.conversions.convert(then, self.now.kind_version()).ok()?;
        // The installed CRD may keep more than ours does.
        let now = without_state(self.now.json()).unwrap_or_else(|| self.now.json().clone());
        let prunes = self.conversions.pruned(now.clone()) == now;
        Some(Object::new(if prunes { self.conversions.pruned(converted) } else { converted }))
    }
}
