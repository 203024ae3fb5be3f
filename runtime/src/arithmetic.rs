//! The number types that a build of the interpreter computes with.

use core::fmt::Debug;

use crate::format::{ABOVE, AT, Addend, BELOW, ROUND, Side, split_alpha};

/// Every kind of node, on `f32`.
#[derive(Clone, Copy, Debug)]
pub enum Float {}

/// Axis-aligned conditions on `f32` inputs, with actions or allowed sets as leaves. It compares
/// integers, so it links no float helper, and it rejects blobs that contain a sum or guards.
#[derive(Clone, Copy, Debug)]
pub enum Bare {}

/// Every kind of node, on `i16` inputs and outputs, for blobs emitted with `--fixed`.
#[derive(Clone, Copy, Debug)]
pub enum Fixed {}

/// [`Float`], [`Bare`] or [`Fixed`]. Only the one that a firmware names is linked.
pub trait Arithmetic: Copy {
    /// The type of an input and of an output.
    type Value: Value;
    /// Whether conditions and leaves may contain sums, and a shield may contain guards.
    const SUPPORTS_SUMS: bool;
}

impl Arithmetic for Float {
    type Value = f32;
    const SUPPORTS_SUMS: bool = true;
}

impl Arithmetic for Bare {
    type Value = f32;
    const SUPPORTS_SUMS: bool = false;
}

impl Arithmetic for Fixed {
    type Value = i16;
    const SUPPORTS_SUMS: bool = true;
}

/// An input or output. Sums and constants are passed as words: the bits of an `f32` or an `i32`.
pub trait Value: Copy + Debug {
    /// The code of this arithmetic in a fingerprint.
    const ARITHMETIC: u8;
    /// The word that leaves a sum unchanged when it is added.
    const ADDITIVE_IDENTITY: u32;
    /// In a state: no value has been stored yet. No step stores this word.
    const UNSET: u32;
    /// The greatest word that is a valid slew limit.
    const MAX_SLEW: u32;

    fn to_word(self) -> u32;
    /// Whether `word` is a finite value of this type.
    fn is_finite_word(word: u32) -> bool;
    fn is_nan_word(word: u32) -> bool;
    /// An integer with the same ordering as the value of `word`, which must not be NaN.
    fn to_sort_key(word: u32) -> i32;
    /// Adds `constant`, multiplied by `input` if there is one.
    fn add(sum: u32, constant: u32, input: Option<Self>) -> u32;
    /// The value of an output whose sum is `word`, before it is clamped.
    fn finalize_output(word: u32, shift: u8) -> u32;
    fn from_word(word: u32) -> Self;

    fn is_finite_sum(word: u32) -> bool;
    fn add_words(left: u32, right: u32) -> u32;
    fn subtract_words(left: u32, right: u32) -> u32;
    /// `old + alpha*(sum - old)`.
    fn filter(old: u32, sum: u32, alpha: u32) -> u32;
    /// Fixed point's shift of a line's sum, by less than 32 bits.
    fn shift_right(word: u32, shift: u8) -> u32;
    /// The value of a line whose result is `word`. Fixed point rounds off `shift` bits, and
    /// saturates.
    fn narrow(word: u32, shift: u8) -> u32;
}

impl Value for f32 {
    const ARITHMETIC: u8 = 0;
    const ADDITIVE_IDENTITY: u32 = (-0.0_f32).to_bits();
    const UNSET: u32 = u32::MAX;
    const MAX_SLEW: u32 = Self::MAX.to_bits();

    #[inline]
    fn to_word(self) -> u32 {
        self.to_bits()
    }

    #[inline]
    fn is_finite_word(word: u32) -> bool {
        word << 1 < Self::INFINITY.to_bits() << 1
    }

    #[inline]
    fn is_nan_word(word: u32) -> bool {
        word << 1 > Self::INFINITY.to_bits() << 1
    }

    #[inline]
    fn to_sort_key(word: u32) -> i32 {
        let bits = word as i32;
        if bits < 0 { i32::MIN - bits } else { bits }
    }

    // The product is rounded before it is added: Rust never fuses the two.
    #[inline]
    fn add(sum: u32, constant: u32, input: Option<Self>) -> u32 {
        let constant = Self::from_bits(constant);
        (Self::from_bits(sum) + input.map_or(constant, |input| constant * input)).to_bits()
    }

    #[inline]
    fn finalize_output(word: u32, shift: u8) -> u32 {
        // Every `f32` of at least this magnitude is an integer. Adding it therefore rounds, with
        // ties to even.
        const MIN_INTEGRAL: f32 = 8_388_608.0;
        if Self::is_nan_word(word) {
            0
        } else if shift & ROUND != 0 && word << 1 < MIN_INTEGRAL.to_bits() << 1 {
            let value = Self::from_bits(word);
            let bias = MIN_INTEGRAL.copysign(value);
            (value + bias - bias).to_bits()
        } else {
            word
        }
    }

    #[inline]
    fn from_word(word: u32) -> Self {
        Self::from_bits(word)
    }

    #[inline]
    fn is_finite_sum(word: u32) -> bool {
        Self::is_finite_word(word)
    }

    #[inline]
    fn add_words(left: u32, right: u32) -> u32 {
        Self::add(left, right, None)
    }

    #[inline]
    fn subtract_words(left: u32, right: u32) -> u32 {
        (Self::from_bits(left) - Self::from_bits(right)).to_bits()
    }

    #[inline]
    fn filter(old: u32, sum: u32, alpha: u32) -> u32 {
        let difference = Self::from_bits(Self::subtract_words(sum, old));
        Self::add(old, alpha, Some(difference))
    }

    #[inline]
    fn shift_right(word: u32, _: u8) -> u32 {
        word
    }

    #[inline]
    fn narrow(word: u32, _: u8) -> u32 {
        word
    }
}

impl Value for i16 {
    const ARITHMETIC: u8 = 1;
    const ADDITIVE_IDENTITY: u32 = 0;
    const UNSET: u32 = i32::MIN as u32;
    const MAX_SLEW: u32 = u16::MAX as u32;

    #[inline]
    fn to_word(self) -> u32 {
        self as u32
    }

    #[inline]
    fn is_finite_word(word: u32) -> bool {
        Self::try_from(word as i32).is_ok()
    }

    #[inline]
    fn is_nan_word(_: u32) -> bool {
        false
    }

    #[inline]
    fn to_sort_key(word: u32) -> i32 {
        word as i32
    }

    // treeforge chooses weights that cannot overflow. Others wrap, since they must not panic.
    #[inline]
    fn add(sum: u32, constant: u32, input: Option<Self>) -> u32 {
        sum.wrapping_add(constant.wrapping_mul(input.map_or(1, Self::to_word)))
    }

    #[inline]
    fn finalize_output(word: u32, shift: u8) -> u32 {
        let (sum, bit_count) = (word as i32, u32::from(shift) % u32::BITS);
        // The sum includes a half, so it is a tie if the shift discards only zeros.
        let is_tie = shift & ROUND != 0 && (1..=sum.trailing_zeros()).contains(&bit_count);
        (sum >> bit_count & !i32::from(is_tie)) as u32
    }

    #[inline]
    fn from_word(word: u32) -> Self {
        word as Self
    }

    #[inline]
    fn is_finite_sum(_: u32) -> bool {
        true
    }

    #[inline]
    fn add_words(left: u32, right: u32) -> u32 {
        left.wrapping_add(right)
    }

    #[inline]
    fn subtract_words(left: u32, right: u32) -> u32 {
        left.wrapping_sub(right)
    }

    // The difference is multiplied in two parts, so that no product needs more than 32 bits.
    #[inline]
    fn filter(old: u32, sum: u32, alpha: u32) -> u32 {
        let ((multiplier, shift), difference) = (split_alpha(alpha), sum.wrapping_sub(old) as i32);
        let low_product = ((difference & 0x7fff) * multiplier) >> 15;
        let product = ((difference >> 15).wrapping_mul(multiplier)).wrapping_add(low_product);
        // A change that rounds to zero would leave the filter short of its input for good.
        old.wrapping_add(match round_off(product, shift) {
            0 => difference.signum(),
            change => change,
        } as u32)
    }

    #[inline]
    fn shift_right(word: u32, shift: u8) -> u32 {
        (word as i32).wrapping_shr(shift.into()) as u32
    }

    #[inline]
    fn narrow(word: u32, shift: u8) -> u32 {
        round_off(word as i32, shift).clamp(Self::MIN.into(), Self::MAX.into()) as u32
    }
}

/// `word / 2^shift`, rounded to the nearest integer, with ties upward.
#[inline]
fn round_off(word: i32, shift: u8) -> i32 {
    let half = 1_u32.wrapping_shl(shift.into()) >> 1;
    word.wrapping_add(half as i32).wrapping_shr(shift.into())
}

/// The nearest word within the limits; for NaN, the one nearest to zero.
#[inline]
pub(crate) fn clamp_word<V: Value>(word: u32, [low, high]: [u32; 2]) -> u32 {
    let word = if V::is_nan_word(word) { 0 } else { word };
    if V::to_sort_key(word) < V::to_sort_key(low) {
        low
    } else if V::to_sort_key(word) > V::to_sort_key(high) {
        high
    } else {
        word
    }
}

/// What a sum or a condition reads: the inputs, then the value of each `let` line.
#[derive(Clone, Copy)]
pub(crate) struct Operands<'a, V> {
    pub(crate) inputs: &'a [V],
    pub(crate) values: &'a [u32],
}

impl<V: Value> Operands<'_, V> {
    #[inline(always)]
    fn get(self, index: u8) -> Option<V> {
        let index = usize::from(index);
        match self.inputs.get(index) {
            Some(&input) => Some(input),
            None => (self.values.get(index.wrapping_sub(self.inputs.len())))
                .map(|&word| V::from_word(word)),
        }
    }
}

/// Adds left to right. No operand has the index that marks a constant.
#[inline(never)]
pub(crate) fn sum_addends<V: Value>(addends: &[Addend], operands: Operands<'_, V>) -> u32 {
    addends
        .iter()
        .fold(V::ADDITIVE_IDENTITY, |sum, &[input, constant @ ..]| {
            V::add(sum, u32::from_le_bytes(constant), operands.get(input))
        })
}

/// Whether a condition holds on `operands`; `None` if its input index is out of bounds.
#[inline(always)]
pub(crate) fn evaluate_condition<V: Value>(
    side: Side<'_>,
    tag: u8,
    threshold: u32,
    operands: Operands<'_, V>,
) -> Option<bool> {
    let word = match side {
        Side::Input(index) => operands.get(index)?.to_word(),
        Side::Sum(addends) => sum_addends(addends, operands),
    };
    Some(compare_to_threshold::<V>(tag, word, threshold))
}

/// Whether the condition with this `tag` and `threshold` holds for `word`.
#[inline(always)]
fn compare_to_threshold<V: Value>(tag: u8, word: u32, threshold: u32) -> bool {
    let (key, threshold_key) = (V::to_sort_key(word), V::to_sort_key(threshold));
    if V::is_nan_word(word) {
        false
    } else if key < threshold_key {
        tag & BELOW != 0
    } else if key > threshold_key {
        tag & ABOVE != 0
    } else {
        tag & AT != 0
    }
}
