//! Packs objects small with zstd, against the first object of their kind. Objects of one kind have
//! most of their keys in common, and each holds its essence twice, once as its stored baseline.

use bytes::{Bytes, BytesMut};
use hearken_watch::RawObject;
use zstd_safe::{CCtx, CDict, DCtx, DDict};

/// The fastest level that also codes single bytes by their frequency.
const LEVEL: i32 = 1;
/// A kind's first few keys are most of what there is to gain.
const SAMPLE_BYTES: usize = 4096;
/// Packing happens under the board's lock, which a larger object would hold for too long.
const LARGEST: usize = 128 * 1024;

const BLOCK_BYTES: usize = 64 * 1024;

/// How long an object is likely to stay packed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stay {
    /// Until its turn in the queue. Such objects share blocks, which are freed in turn. One by one
    /// they would leave holes in the heap, each too small for the object once it has been handled.
    Queued,
    /// For good, perhaps, so it must not keep a block alive.
    Idle,
}

/// The start of a kind's first object.
pub(crate) struct Sample(CDict<'static>, DDict<'static>);

impl Sample {
    pub(super) fn of(object: &RawObject) -> Self {
        let json = object.json().as_bytes();
        let start = &json[..json.len().min(SAMPLE_BYTES)];
        Self(CDict::create(start, LEVEL), DDict::create(start))
    }
}

/// Holds the working memory, so that no object pays for setting it up.
#[derive(Default)]
pub(super) struct Packer {
    compressor: CCtx<'static>,
    decompressor: DCtx<'static>,
    buffer: Vec<u8>,
    /// What is left of the newest block.
    block: BytesMut,
}

impl Packer {
    /// Gives `None` for an object that is too large.
    pub(super) fn pack(
        &mut self,
        object: &RawObject,
        sample: &Sample,
        stay: Stay,
    ) -> Option<Bytes> {
        let json = Some(object.json().as_bytes()).filter(|json| json.len() <= LARGEST)?;
        self.buffer.clear();
        self.buffer.reserve(zstd_safe::compress_bound(json.len()));
        self.compressor.compress_using_cdict(&mut self.buffer, json, &sample.0).ok()?;
        if stay == Stay::Idle || self.buffer.len() > BLOCK_BYTES / 8 {
            return Some(Bytes::copy_from_slice(&self.buffer));
        }
        if self.block.capacity() < self.buffer.len() {
            self.block = BytesMut::with_capacity(BLOCK_BYTES);
        }
        self.block.extend_from_slice(&self.buffer);
        Some(self.block.split().freeze())
    }

    /// Gives `None` only if memory is corrupt: the buffer has held as much since `pack`.
    pub(super) fn unpack(&mut self, packed: &[u8], sample: &Sample) -> Option<RawObject> {
        self.buffer.clear();
        self.decompressor.decompress_using_ddict(&mut self.buffer, packed, &sample.1).ok()?;
        RawObject::from_json(&self.buffer).ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_comes_back_whole_whatever_was_packed_since() {
        let object = |bytes: usize| {
            let (metadata, data) = (json!({ "name": "a" }), "ab".repeat(bytes / 2));
            let json =
                json!({ "apiVersion": "v1", "kind": "X", "metadata": metadata, "data": data });
            RawObject::from_resource(&json).unwrap()
        };
        let (mut packer, sample) = (Packer::default(), Sample::of(&object(0)));
        let objects = [object(100), object(LARGEST - 100), object(0)];
        for stay in [Stay::Queued, Stay::Idle] {
            let packed = objects.each_ref().map(|one| packer.pack(one, &sample, stay).unwrap());
            assert!(packed.iter().all(|packed| packed.len() < 100));
            assert_eq!(packed[0].is_unique(), stay == Stay::Idle);
            assert_eq!(packed.map(|packed| packer.unpack(&packed, &sample).unwrap()), objects);
            assert!(packer.pack(&object(LARGEST), &sample, stay).is_none());
        }
    }
}
