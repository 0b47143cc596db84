//! Entry points for the fuzz targets.

use crate::{AnnotationStorage, Object, record::Record, storage::sealed::Codec as _};

/// The canonical text of all that counts as a change.
pub fn essence(object: &Object) -> &str {
    object.essence()
}

/// Panics unless the record on `object`, if it has a readable one, is the same after a write.
pub fn assert_state_survives_rewriting(operator: &str, object: &Object) {
    let storage = AnnotationStorage::new(operator);
    let Ok(Some(stored)) = storage.load(object) else { return };
    let mut json = object.json().clone();
    json_patch::merge(&mut json, &storage.save(&stored.record, object).unwrap_or_default());
    let again = storage.load(&Object::new(json)).map(|again| again.map(|again| again.record));

    let mut expected = Record { serial: stored.record.serial.saturating_add(1), ..stored.record };
    if object.is_secret() {
        for baseline in expected.entries.iter_mut().flat_map(|entry| &mut entry.baseline) {
            *baseline = baseline.concealed(&expected.salt);
        }
    }
    assert_eq!(again, Ok(Some(expected)));
}
