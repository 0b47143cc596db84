//! Sparing a record that stays in memory its copies of the object.
//!
//! An observer has no stored record, and that of a large object holds only a digest. Their
//! baselines would double what the object costs, though at rest they say only what it says.

use std::sync::Arc;

use crate::{Handler, HandlerSet, Object, baseline::Baseline, object::essence, record::Record};

/// In bytes. Getting a baseline back takes a parse, which a short one is not worth.
const WORTH_UNLOADING: usize = 4096;

/// Empties the long baselines that `object` can give back, and says whether there were any.
pub(super) fn unload<A>(record: &mut Record, set: &HandlerSet<A>, object: &Object) -> bool {
    let mut unloaded = false;
    for handler in set.iter() {
        if let Some(text) = text_mut(record, handler)
            && text.len() >= WORTH_UNLOADING
            && *text == essence::view(object, handler.field.as_ref())
        {
            (*text, unloaded) = (Arc::default(), true);
        }
    }
    unloaded
}

/// No JSON is empty, so an empty baseline is one that was unloaded.
pub(super) fn reload<A>(record: &mut Record, set: &HandlerSet<A>, object: &Object) {
    for handler in set.iter() {
        if let Some(text) = text_mut(record, handler).filter(|text| text.is_empty()) {
            *text = essence::view(object, handler.field.as_ref());
        }
    }
}

fn text_mut<'a, A>(record: &'a mut Record, handler: &Handler<A>) -> Option<&'a mut Arc<str>> {
    let entry = record.entries.iter_mut().find(|entry| entry.is(handler.cause, &handler.id))?;
    match entry.baseline.as_mut()? {
        Baseline::Text(text) => Some(text),
        Baseline::Digest(_) => None,
    }
}
