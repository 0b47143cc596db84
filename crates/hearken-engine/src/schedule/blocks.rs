//! Keeps packed objects back to back in large blocks. Allocated one by one, they would lie among
//! the short-lived allocations of the work, and the holes between them would double their cost.

use slab::Slab;

const BLOCK_BYTES: usize = 64 * 1024;
/// Emptied blocks that are kept. The allocator would carve them up before the next one is needed.
const SPARE_BLOCKS: usize = 4;

/// Where some bytes are. They stay there until it is freed.
pub(super) struct Place {
    block: u32,
    start: u32,
    len: u32,
}

#[derive(Default)]
pub(super) struct Blocks {
    blocks: Slab<Block>,
    /// The block that is being filled.
    open: Option<usize>,
    spare: Vec<Vec<u8>>,
    /// Bytes in all blocks, and those of them that have been freed.
    written: usize,
    wasted: usize,
}

struct Block {
    bytes: Vec<u8>,
    /// How many places are in it.
    places: usize,
}

impl Blocks {
    /// `bytes` must be shorter than 4 GiB.
    pub(super) fn put(&mut self, bytes: &[u8]) -> Place {
        let has_room = |open: &usize| self.blocks[*open].bytes.len() + bytes.len() <= BLOCK_BYTES;
        let index = match self.open.filter(has_room) {
            Some(open) => open,
            // So that no block is closed with more than an eighth of it unused.
            None if bytes.len() > BLOCK_BYTES / 8 => {
                self.blocks.insert(Block { bytes: Vec::with_capacity(bytes.len()), places: 0 })
            }
            None => {
                let bytes = self.spare.pop().unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES));
                *self.open.insert(self.blocks.insert(Block { bytes, places: 0 }))
            }
        };
        let block = &mut self.blocks[index];
        let start = block.bytes.len() as u32;
        block.bytes.extend_from_slice(bytes);
        block.places += 1;
        self.written += bytes.len();
        Place { block: index as u32, start, len: bytes.len() as u32 }
    }

    pub(super) fn get(&self, place: &Place) -> &[u8] {
        &self.blocks[place.block as usize].bytes[place.start as usize..][..place.len as usize]
    }

    pub(super) fn free(&mut self, place: Place) {
        let index = place.block as usize;
        self.wasted += place.len as usize;
        self.blocks[index].places -= 1;
        if self.blocks[index].places > 0 {
            return;
        }
        let mut bytes = self.blocks.remove(index).bytes;
        self.open.take_if(|open| *open == index);
        self.written -= bytes.len();
        self.wasted -= bytes.len();
        if self.spare.len() < SPARE_BLOCKS && bytes.capacity() == BLOCK_BYTES {
            bytes.clear();
            self.spare.push(bytes);
        }
    }

    /// Whether a quarter of it is waste, and that is enough to matter.
    pub(super) fn is_wasteful(&self) -> bool {
        self.wasted > 4 * BLOCK_BYTES && self.wasted > self.written / 4
    }

    /// Closes the gaps between these places, which must be all that there are. It goes block by
    /// block, so that it needs no more memory than one.
    pub(super) fn compact<'a>(&mut self, places: impl Iterator<Item = &'a mut Place>) {
        let mut places = Vec::from_iter(places);
        places.sort_unstable_by_key(|place| (place.block, place.start));
        self.open = None;
        let mut bytes = Vec::new();
        for place in places {
            self.get(place).clone_into(&mut bytes);
            let old = std::mem::replace(place, self.put(&bytes));
            self.free(old);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_edits_lose_no_byte_and_waste_a_bounded_share() {
        let (mut random, mut blocks) = (fastrand::Rng::with_seed(1), Blocks::default());
        let (mut places, mut contents, mut compacted) = (Vec::new(), Vec::new(), 0);
        for _ in 0..10_000 {
            if places.len() == 1000 {
                let index = random.usize(..1000);
                assert_eq!(blocks.get(&places[index]), contents.swap_remove(index));
                blocks.free(places.swap_remove(index));
            }
            let longest = if random.usize(..100) == 0 { 2 * BLOCK_BYTES } else { 2000 };
            let bytes = vec![random.u8(..); random.usize(..longest)];
            places.push(blocks.put(&bytes));
            contents.push(bytes);
            if blocks.is_wasteful() {
                blocks.compact(places.iter_mut());
                assert_eq!(blocks.wasted, 0);
                compacted += 1;
            }
        }
        assert!((1..100).contains(&compacted), "it was compacted {compacted} times");
        let held: usize = blocks.blocks.iter().map(|(_, block)| block.bytes.capacity()).sum();
        assert!(held < contents.concat().len() * 3 / 2, "{held} bytes are held");

        for (place, bytes) in places.into_iter().zip(contents) {
            assert_eq!(blocks.get(&place), bytes);
            blocks.free(place);
        }
        assert_eq!((blocks.blocks.len(), blocks.written, blocks.wasted), (0, 0, 0));
    }
}
