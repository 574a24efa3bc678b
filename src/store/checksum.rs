//! The checksum that the built-in backends store with each value.
//!
//! A stored value ends in the CRC-32 of its key and bytes, and then in a tag. Values from before there were checksums
//! have neither, and are read as they are.

/// What the built-in backends give in place of a value whose checksum fails, so that one such value does not fail a
/// whole scan. It is neither MessagePack nor text.
pub const DAMAGED: &[u8] = b"\xC1the value does not match its checksum";

/// No text ends in these bytes.
const TAG: [u8; 4] = [0xC1, 0xF8, 0xC0, 0xFD];

pub(super) fn compute(key: &[u8], value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    // No key holds NUL, so no other key and value give the same bytes.
    hasher.update(&[0]);
    hasher.update(value);
    hasher.finalize()
}

/// Turns a value into what is stored.
pub(super) fn add(key: &str, value: &mut Vec<u8>) {
    append(compute(key.as_bytes(), value), value);
}

pub(super) fn append(checksum: u32, value: &mut Vec<u8>) {
    // Growing by itself, it would double.
    value.reserve_exact(8);
    value.extend([checksum.to_le_bytes(), TAG].as_flattened());
}

/// Splits what is stored into the value and its checksum, which may be wrong.
pub(super) fn split<'a>(key: &[u8], stored: &'a [u8]) -> (&'a [u8], Option<u32>) {
    let Some((value, &[a, b, c, d, ref tag @ ..])) = stored.split_last_chunk::<8>() else { return (stored, None) };
    let checksum = u32::from_le_bytes([a, b, c, d]);
    // Damage to the tag must not make the value pass for one without a checksum.
    let has_checksum = match tag.iter().zip(TAG).filter(|(stored, right)| *stored != right).count() {
        0 => true,
        1 => checksum == compute(key, value),
        _ => false,
    };
    if has_checksum { (value, Some(checksum)) } else { (stored, None) }
}

/// Turns what is stored into the value, or into [`DAMAGED`].
pub(super) fn verify(key: &[u8], mut stored: Vec<u8>) -> Vec<u8> {
    let (value, checksum) = split(key, &stored);
    if checksum.is_some_and(|checksum| checksum != compute(key, value)) {
        return DAMAGED.to_vec();
    }
    stored.truncate(value.len());
    stored
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flipped_bit_changes_a_value_silently() {
        for value in [&b""[..], b"some text", &TAG] {
            let mut stored = value.to_vec();
            add("key", &mut stored);
            assert_eq!(verify(b"key", stored.clone()), value);
            assert_eq!(verify(b"kez", stored.clone()), DAMAGED);
            for bit in 0..stored.len() * 8 {
                let mut flipped = stored.clone();
                flipped[bit / 8] ^= 1 << (bit % 8);
                let is_in_tag = bit / 8 >= stored.len() - TAG.len();
                assert_eq!(verify(b"key", flipped), if is_in_tag { value } else { DAMAGED });
            }
        }
    }
}
