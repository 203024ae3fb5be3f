//! The CRC-32 of zlib and Ethernet, bit by bit: a lookup table would be larger than the
//! interpreter.

/// The checksum of the bytes that gave `previous_checksum`, followed by `bytes`. That of no bytes
/// is 0.
#[inline(never)]
#[must_use]
pub const fn compute_checksum(previous_checksum: u32, mut bytes: &[u8]) -> u32 {
    const POLYNOMIAL: u32 = 0xedb8_8320;
    let mut remainder = !previous_checksum;
    while let [byte, rest @ ..] = bytes {
        remainder ^= *byte as u32;
        let mut bits = 8;
        while bits > 0 {
            remainder = (remainder >> 1) ^ (POLYNOMIAL & (remainder & 1).wrapping_neg());
            bits -= 1;
        }
        bytes = rest;
    }
    !remainder
}

#[cfg(test)]
mod tests {
    use super::compute_checksum;

    #[test]
    fn gives_the_standard_check_value_in_any_number_of_parts() {
        assert_eq!(compute_checksum(0, b"123456789"), 0xcbf4_3926);
        assert_eq!(
            compute_checksum(compute_checksum(0, b"1234"), b"56789"),
            0xcbf4_3926
        );
    }
}
