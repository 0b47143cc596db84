//! Packs objects small with zstd, against the first object of their kind. Objects of one kind have
//! most of their keys in common, and each holds its essence twice, once as its stored baseline.

use std::sync::OnceLock;

use hearken_watch::RawObject;
use zstd_safe::{CCtx, CDict, DCtx, DDict};

/// The fastest level that also codes single bytes by their frequency.
const LEVEL: i32 = 1;
/// A kind's first few keys are most of what there is to gain.
const SAMPLE_BYTES: usize = 4096;
/// Packing happens under the board's lock, which a larger object would hold for too long.
const LARGEST: usize = 128 * 1024;

/// A kind's first object that no worker had seen, and its first that one had.
#[derive(Default)]
pub(crate) struct Samples([OnceLock<Sample>; 2]);

impl Samples {
    pub(super) fn of(&self, handled: bool) -> &OnceLock<Sample> {
        &self.0[usize::from(handled)]
    }
}

/// The start of an object.
pub(super) struct Sample(CDict<'static>, DDict<'static>);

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
}

impl Packer {
    /// Gives `None` for an object that is too large.
    pub(super) fn pack(&mut self, object: &RawObject, sample: &Sample) -> Option<&[u8]> {
        let json = Some(object.json().as_bytes()).filter(|json| json.len() <= LARGEST)?;
        self.buffer.clear();
        self.buffer.reserve(zstd_safe::compress_bound(json.len()));
        self.compressor.compress_using_cdict(&mut self.buffer, json, &sample.0).ok()?;
        Some(&self.buffer)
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
        let packed = objects.each_ref().map(|one| packer.pack(one, &sample).unwrap().to_vec());
        assert!(packed.iter().all(|packed| packed.len() < 100));
        assert_eq!(packed.map(|packed| packer.unpack(&packed, &sample).unwrap()), objects);
        assert!(packer.pack(&object(LARGEST), &sample).is_none());
    }
}
