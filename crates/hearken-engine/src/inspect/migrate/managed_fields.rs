//! Moves the entries of `managedFields` from old versions to the present one. No I/O.
//!
//! Once a version is gone, an entry that names it fails every apply. Dropping the entry would orphan
//! its fields, and so would relabelling it where a field was renamed. The conversion is the only
//! description of where a field went, so we disturb the field and see what changes.

use std::collections::BTreeSet;

use hearken_registry::Conversions;
use serde_json::{Value, json};

use super::{
    crd::schema,
    field_set::{self, Budget, FieldSet, Parts, Path, parts, within},
};

pub(super) struct Mover<'a> {
    installed: &'a Value,
    /// It may know a version that the cluster has dropped already.
    declared: Value,
    conversions: Option<&'a Conversions>,
    present: &'a str,
    stored: &'a str,
}

fn version_of(entry: &Value) -> &str {
    entry["apiVersion"].as_str().and_then(|both| both.rsplit('/').next()).unwrap_or_default()
}

impl<'a> Mover<'a> {
    pub(super) fn new(
        installed: &'a Value,
        conversions: Option<&'a Conversions>,
        present: &'a str,
        stored: &'a str,
    ) -> Self {
        let declared = json!(conversions.map(Conversions::crd));
        Self { installed, declared, conversions, present, stored }
    }

    fn is_old(&self, version: &str) -> bool {
        version != self.present && version != self.stored
    }

    /// The old versions that these entries name.
    pub(super) fn old_versions(&self, entries: &str) -> BTreeSet<String> {
        let version = |entry: &str| {
            let both = hearken_json::string(hearken_json::members(entry).ok()?.get("apiVersion")?)?;
            both.rsplit('/').next().map(str::to_owned)
        };
        let entries = hearken_json::elements(entries).unwrap_or_default().into_iter();
        entries.filter_map(version).filter(|version| self.is_old(version)).collect()
    }

    /// The entries that `object`, which may be in any version, should have in place of these.
    pub(super) fn moved(
        &self,
        object: &Value,
        entries: &str,
    ) -> Result<Option<Vec<Value>>, String> {
        if self.old_versions(entries).is_empty() {
            return Ok(None);
        }
        let Ok(Value::Array(entries)) = hearken_json::parse(entries) else {
            return Err("its managedFields cannot be read".to_owned());
        };
        let object = &self.in_present(object)?;
        let (mut read, mut made) = (Budget::default(), Budget::default());
        let mut moved: Vec<(Value, FieldSet)> = Vec::new();
        for mut entry in entries {
            let mut owned = field_set::parse(&entry["fieldsV1"], &mut read)?;
            if self.is_old(version_of(&entry)) {
                owned = self.translated(object, version_of(&entry), &owned)?;
                owned.iter().try_for_each(|path| made.spend(path))?;
                entry["apiVersion"] = object["apiVersion"].clone();
            }
            // The API server would keep only one of two such entries.
            let identity = ["manager", "operation", "subresource", "apiVersion"];
            let is_same = |known: &Value| identity.iter().all(|key| known[key] == entry[key]);
            match moved.iter().position(|(known, _)| is_same(known)) {
                Some(at) => moved[at].1.extend(owned),
                None => moved.push((entry, owned)),
            }
        }
        let print = |(mut entry, owned): (Value, FieldSet)| {
            entry["fieldsV1"] = field_set::print(&owned);
            entry
        };
        Ok(Some(moved.into_iter().map(print).collect()))
    }

    fn in_present(&self, object: &Value) -> Result<Value, String> {
        let mut object = object.clone();
        let Some(conversions) = self.conversions.filter(|_| version_of(&object) != self.present)
        else {
            return Ok(object);
        };
        // These tell a stored object from the partial copies that an apply converts.
        object["metadata"]["managedFields"] = json!([]);
        conversions.convert(&object, self.present).map_err(|error| error.to_string())
    }

    fn translated(&self, object: &Value, old: &str, owned: &FieldSet) -> Result<FieldSet, String> {
        let knows = |_: &&Conversions| schema(&self.declared, old).is_some();
        // With no conversion, the versions have the same fields.
        let Some(conversions) = self.conversions.filter(knows) else { return Ok(owned.clone()) };
        let schema_of = |version| {
            let found = schema(self.installed, version).or(schema(&self.declared, version));
            found.unwrap_or(&Value::Null)
        };
        let convert = |it: &Value, to| conversions.convert(it, to).map_err(|it| it.to_string());
        let then = convert(object, old)?;
        let (before, after) =
            (parts(&then, schema_of(old))?, parts(object, schema_of(self.present))?);

        let is_in_place = |path: &Path| match (before.get(path), after.get(path)) {
            (Some(was), Some(is)) if was.is_leaf => is.is_leaf && was.value == is.value,
            (Some(was), Some(is)) => was.is_leaf == is.is_leaf,
            // Finalizers and owner references have parts that no schema describes.
            (None, _) => path.first().is_some_and(|step| step == "f:metadata"),
            (Some(_), None) => false,
        };
        let (mut kept, moved): (FieldSet, FieldSet) = owned.iter().cloned().partition(is_in_place);
        if !moved.iter().any(|path| before.contains_key(path)) {
            return Ok(kept);
        }

        // Removing misses a field that has its default, and altering fails on an enum.
        let disturbed = [without(&then, &before, &moved, owned), altered(&then, &before, &moved)];
        let results = Vec::from_iter(disturbed.iter().flat_map(|it| convert(it, self.present)));
        let results = results.iter().map(|it| parts(it, schema_of(self.present)));
        let results = results.collect::<Result<Vec<_>, _>>()?;
        let undisturbed = convert(&then, self.present)?;
        let undisturbed = parts(&undisturbed, schema_of(self.present))?;
        let differs = |parts: &Parts<'_>, path: &Path, value: &Value| {
            parts.get(path).is_none_or(|part| part.value != value)
        };
        let leaves =
            || undisturbed.iter().filter(|(it, part)| part.is_leaf && after.contains_key(*it));
        let changed =
            leaves().filter(|(it, part)| results.iter().any(|r| differs(r, it, part.value)));
        let mut gained = Vec::from_iter(changed.map(|(path, _)| path));
        // Sharing a field with its real owner is better than leaving it with none.
        if gained.is_empty() && results.len() < disturbed.len() {
            let new = leaves().filter(|(path, part)| differs(&before, path, part.value));
            gained.extend(new.map(|(path, _)| path));
        }
        let mut items = BTreeSet::new();
        for path in gained {
            kept.insert(path.clone());
            let ends = (1..path.len()).filter(|end| path[end - 1].starts_with("k:"));
            items.extend(ends.map(|end| &path[..end]));
        }
        // Whoever sets a field of a list's item has a share in the item, and in its keys.
        for item in items.into_iter().map(<[String]>::to_vec) {
            let keys = within(&after, &item)
                .filter(|(it, part)| part.is_key && it.len() == item.len() + 1);
            kept.extend(keys.map(|(path, _)| path.clone()));
            kept.insert(item);
        }
        Ok(kept)
    }
}

/// The object without those of the `moved` parts that are owned whole.
fn without(object: &Value, parts: &Parts<'_>, moved: &FieldSet, owned: &FieldSet) -> Value {
    fn drop_nulls(value: &mut Value) {
        let keep = |value: &mut Value| {
            drop_nulls(value);
            !value.is_null()
        };
        match value {
            Value::Object(fields) => fields.retain(|_, field| keep(field)),
            Value::Array(items) => items.retain_mut(keep),
            _ => {}
        }
    }
    let mut object = object.clone();
    for (path, part) in moved.iter().filter_map(|path| parts.get_key_value(path)) {
        let is_whole = within(parts, path).all(|(below, it)| !it.is_leaf || owned.contains(below));
        if is_whole && !part.is_key {
            object.pointer_mut(&part.pointer).map(Value::take);
        }
    }
    drop_nulls(&mut object);
    object
}

/// The object with other values in the `moved` parts that are plain.
fn altered(object: &Value, parts: &Parts<'_>, moved: &FieldSet) -> Value {
    let mut object = object.clone();
    for part in moved.iter().filter_map(|path| parts.get(path)).filter(|part| !part.is_key) {
        let other = match part.value {
            Value::Bool(flag) => json!(!flag),
            Value::Number(number) => json!(i64::from(number.as_f64() != Some(1.0))),
            Value::String(text) => json!(format!("1{text}")),
            _ => continue,
        };
        if let Some(value) = object.pointer_mut(&part.pointer) {
            *value = other;
        }
    }
    object
}
