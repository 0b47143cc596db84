//! The hash behind shards and Lease names. Replicas of every release must agree on it.

/// FNV-1a, then MurmurHash3's finalizer, since FNV alone mixes its low bits poorly.
pub(crate) fn hash(parts: &[&str]) -> u64 {
    let bytes = parts.iter().flat_map(|part| part.bytes());
    let mut x = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |x, byte| {
        (x ^ u64::from(byte)).wrapping_mul(0x0000_0100_0000_01b3)
    });
    for multiplier in [0xff51_afd7_ed55_8ccd, 0xc4ce_b9fe_1a85_ec53] {
        x = (x ^ (x >> 33)).wrapping_mul(multiplier);
    }
    x ^ (x >> 33)
}

pub(crate) fn shard_of(namespace: Option<&str>, name: &str, shards: u32) -> u32 {
    (hash(&[namespace.unwrap_or_default(), "/", name]) % u64::from(shards)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_keep_their_shards_for_ever() {
        for (namespace, name, of_12, of_256) in [
            (Some("default"), "web", 2, 130),
            (Some("shop"), "widget-1", 10, 94),
            (Some("shop"), "widget-2", 6, 34),
            (None, "node-a", 0, 236),
            (Some("a"), "bc", 5, 89),
            (Some("ab"), "c", 8, 92),
        ] {
            let shards = [1, 12, 256].map(|shards| shard_of(namespace, name, shards));
            assert_eq!(shards, [0, of_12, of_256], "{name}");
        }
    }

    #[test]
    fn similar_names_spread_evenly() {
        let mut counts = [0; 12];
        for n in 0..12_000 {
            counts[shard_of(Some("shop"), &format!("widget-{n}"), 12) as usize] += 1;
        }
        assert!(counts.iter().all(|count| (900..1100).contains(count)), "{counts:?}");
    }
}
