//! Packs objects small with zstd, against the first object of their kind. Objects of one kind have
//! most of their keys in common, and each holds its essence twice, once as its stored baseline.
//! Nearly all objects are idle nearly all the time, so this is what decides an operator's memory.
//! An idle object is kept at all so that its state can be put back if somebody wipes it.

use std::{collections::BTreeMap, num::NonZeroU64};

use hearken_watch::RawObject;
use zstd_safe::{CCtx, CDict, DCtx, DDict};

use super::blocks::{Blocks, Place};
use crate::model::{KindId, is_newer, managers};

/// The fastest level that also codes single bytes by their frequency.
const LEVEL: i32 = 1;
/// A kind's first few keys are most of what there is to gain.
const SAMPLE_BYTES: usize = 4096;
/// Packing happens under the scheduler's lock, which a larger object would hold for too long.
const LARGEST: usize = 128 * 1024;
/// Between the managed fields and the JSON. Neither can hold it.
const SEPARATOR: u8 = 0;

/// An object in the [`Table`], which must get it back.
pub(super) enum Stored {
    /// Boxed, since few are, and every entry would pay for the room.
    Raw(Box<RawObject>),
    Packed {
        place: Place,
        version: NonZeroU64,
        handled: bool,
    },
}

/// A packed object that a worker has. Most turns change nothing, and then it need not be packed again.
pub(super) struct Loan {
    pub(super) stored: Stored,
    raw: RawObject,
}

impl Stored {
    /// Its version, if that is a number.
    pub(super) fn version(&self) -> Option<u64> {
        match self {
            Self::Raw(raw) => raw.resource_version().parse().ok(),
            Self::Packed { version, .. } => Some(version.get()),
        }
    }

    /// Whether `other` is no newer than this.
    pub(super) fn has_passed(&self, other: &RawObject) -> bool {
        match self {
            Self::Raw(raw) => !is_newer(other, raw),
            Self::Packed { version, .. } => {
                other.resource_version().parse().is_ok_and(|it: u64| it <= version.get())
            }
        }
    }
}

/// Holds the working memory too, so that no object pays for setting it up.
pub(super) struct Table {
    operator: String,
    /// For each kind, the start of its first object that no worker had seen, and of its first that
    /// one had.
    samples: BTreeMap<(KindId, bool), (CDict<'static>, DDict<'static>)>,
    blocks: Blocks,
    compressor: CCtx<'static>,
    decompressor: DCtx<'static>,
    text: Vec<u8>,
    packed: Vec<u8>,
    unpacked: usize,
    #[cfg(test)]
    pub(super) unpackings: usize,
}

impl Table {
    pub(super) fn new(operator: &str) -> Self {
        Self {
            operator: operator.to_owned(),
            samples: BTreeMap::new(),
            blocks: Blocks::default(),
            compressor: CCtx::default(),
            decompressor: DCtx::default(),
            text: Vec::new(),
            packed: Vec::new(),
            unpacked: 0,
            #[cfg(test)]
            unpackings: 0,
        }
    }

    /// How many objects are held as they came.
    pub(super) fn unpacked(&self) -> usize {
        self.unpacked
    }

    /// `handled` says that a worker has seen it, so that it has state and a status.
    pub(super) fn put(
        &mut self,
        kind: KindId,
        raw: RawObject,
        pack: bool,
        handled: bool,
    ) -> Stored {
        pack.then(|| self.pack(kind, &raw, handled)).flatten().unwrap_or_else(|| {
            self.unpacked += 1;
            Stored::Raw(raw.into())
        })
    }

    fn pack(&mut self, kind: KindId, raw: &RawObject, handled: bool) -> Option<Stored> {
        let version =
            raw.resource_version().parse().ok().filter(|_| raw.json().len() <= LARGEST)?;
        self.text.clear();
        self.text.extend(managers::of_interest(raw, &self.operator).as_bytes());
        self.text.push(SEPARATOR);
        self.text.extend(raw.json().as_bytes());
        let (sample, _) = self.samples.entry((kind, handled)).or_insert_with(|| {
            let start = &self.text[..self.text.len().min(SAMPLE_BYTES)];
            (CDict::create(start, LEVEL), DDict::create(start))
        });
        self.packed.clear();
        self.packed.reserve(zstd_safe::compress_bound(self.text.len()));
        self.compressor.compress_using_cdict(&mut self.packed, &self.text, sample).ok()?;
        Some(Stored::Packed { place: self.blocks.put(&self.packed), version, handled })
    }

    /// Gives `None` only if memory is corrupt: the buffer has held as much since it was packed.
    pub(super) fn peek(&mut self, kind: KindId, stored: &Stored) -> Option<RawObject> {
        let (place, handled) = match stored {
            Stored::Raw(raw) => return Some(RawObject::clone(raw)),
            Stored::Packed { place, handled, .. } => (place, *handled),
        };
        #[cfg(test)]
        {
            self.unpackings += 1;
        }
        let (_, sample) = self.samples.get(&(kind, handled))?;
        self.text.clear();
        self.decompressor
            .decompress_using_ddict(&mut self.text, self.blocks.get(place), sample)
            .ok()?;
        let (managed, json) =
            self.text.split_at(self.text.iter().position(|byte| *byte == SEPARATOR)?);
        Some(
            RawObject::from_json(&json[1..])
                .ok()?
                .with_managed_fields(str::from_utf8(managed).ok()?),
        )
    }

    pub(super) fn take(&mut self, kind: KindId, stored: Stored) -> Option<RawObject> {
        let raw = self.peek(kind, &stored);
        self.discard(stored);
        raw
    }

    /// [`take`](Self::take), for an object that will be [put back](Self::put_back).
    pub(super) fn lend(
        &mut self,
        kind: KindId,
        stored: Stored,
    ) -> Option<(RawObject, Option<Box<Loan>>)> {
        if let Stored::Raw(_) = stored {
            return Some((self.take(kind, stored)?, None));
        }
        let raw = self.peek(kind, &stored)?;
        Some((raw.clone(), Some(Box::new(Loan { stored, raw }))))
    }

    /// Ends a loan. It gives what was lent if that is `wanted`.
    pub(super) fn put_back(&mut self, loan: Loan, wanted: Option<&RawObject>) -> Option<Stored> {
        if wanted == Some(&loan.raw) {
            return Some(loan.stored);
        }
        self.discard(loan.stored);
        None
    }

    pub(super) fn discard(&mut self, stored: Stored) {
        match stored {
            Stored::Raw(_) => self.unpacked -= 1,
            Stored::Packed { place, .. } => self.blocks.free(place),
        }
    }

    /// Closes the gaps, if they are worth it. `all` must be every object that it holds.
    pub(super) fn compact<'a>(&mut self, all: impl Iterator<Item = &'a mut Stored>) {
        if self.blocks.is_wasteful() {
            self.blocks.compact(all.filter_map(|stored| match stored {
                Stored::Packed { place, .. } => Some(place),
                Stored::Raw(_) => None,
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_comes_back_whole_whatever_was_packed_since() {
        let object = |bytes: usize| {
            let ours = json!([{ "manager": "op.io/h", "fieldsV1": { "f:status": {} } }]);
            let metadata = json!({ "name": "a", "resourceVersion": "7", "managedFields": ours });
            let json = json!({ "apiVersion": "v1", "kind": "X", "metadata": metadata, "data": "ab".repeat(bytes / 2) });
            RawObject::from_resource(&json).unwrap()
        };
        let (mut table, kind) = (Table::new("op.io"), KindId(0));
        let objects = [object(100), object(LARGEST - 200), object(0), object(LARGEST)];
        let stored = objects.clone().map(|raw| table.put(kind, raw, true, true));
        assert_eq!(table.unpacked(), 1);
        assert_eq!(stored.map(|stored| table.take(kind, stored).unwrap()), objects);

        for (returned, is_kept) in [(&objects[0], true), (&objects[2], false)] {
            let stored = table.put(kind, objects[0].clone(), true, true);
            let (_, loan) = table.lend(kind, stored).unwrap();
            let kept = table.put_back(*loan.unwrap(), Some(returned));
            let kept = kept.and_then(|stored| table.take(kind, stored));
            assert_eq!(kept.as_ref(), is_kept.then_some(returned));
        }
    }
}
