# Emitted code before outside judges: linters, strict compilers, the linker and QEMU.
source .ci/bare-metal.sh
PATH=$PATH:$CI_TOOLS/micropython/bin
repository=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$repository"/{tests/device,runtime/tests/blobs}/*.policy "$repository"/tests/device/no_panic.rs .
emit() { "$TREEFORGE" emit "$@" >/dev/null; }
# Succeeds only if the command fails, and with this text.
fails_with() { ! "${@:2}" >log 2>&1 && grep --quiet "$1" log || { cat log && false; }; }
# Every back end must have been run, and must agree.
agrees() { "$TREEFORGE" verify "$@" >log && ! grep --quiet "NOT CHECKED" log && bounds_hold || { cat log && false; }; }
# No decision in `log` took more instructions than its bound.
bounds_hold() { sed -n 's/.*(worst \([0-9]*\)).*at most \([0-9]*\) .*/\1 \2/p' log | awk '$1 > $2 { exit 1 }'; }

echo "-- lints and warnings"
fails_with "in fixed point, a branch of" emit edge_cases.policy --fixed --to c
sed 's/1e-45/0.5/; s/16777218/167772/; s/3.4028235e38/1.5/' edge_cases.policy >moderate
for policy in *.policy; do
    name=$(basename "$policy" .policy | tr - _)
    emit "$policy" -o "$name.py"
    for fixed in "" --fixed; do
        # Its extreme thresholds are beyond any fixed-point scale.
        [[ $name$fixed != edge_cases--fixed ]] || policy=$scratch/moderate
        stem=$name${fixed:+_fixed}
        emit "$policy" $fixed -o "$stem.rs"
        emit "$policy" $fixed -o "$stem.h" --name "$stem"
        echo "/// A policy.
pub mod $stem;
#[path = \"$stem.rs\"] #[allow(clippy::duplicate_mod)] mod private_$stem;" >>modules
        printf '#include "%s"\n' "$stem.h" "$stem.h" >>headers.c
    done
done
{ printf '//! Policies.\n#![no_std]\n' && cat modules; } >lib.txt
for edition in 2018 2024; do
    rustfmt --check --edition $edition {edge_cases,bare,one_leaf,v1_*,v2_*,v3_*}*.rs
    clippy-driver --edition $edition --crate-type lib --crate-name policies --emit metadata lib.txt \
        -D warnings -D missing-docs -D clippy::pedantic
done
# The oldest Rust that the manual states. Without its dependencies it cannot link, which is not needed.
oldest=$(sed -n 's/.*Emitted Rust needs version \([0-9]*\.[0-9]*\) .*/\1.0/p' "$repository/docs/emit.md")
toolchain=$CI_TOOLS/rust-$oldest
[[ -x $toolchain/bin/rustc ]] || micromamba create --quiet --yes --no-deps --prefix "$toolchain" --channel conda-forge \
    {rust,"rust-std-$(uname -m)-unknown-linux-gnu"}="$oldest"
"$toolchain/bin/rustc" --version | grep "^rustc $oldest"
for edition in 2018 2024; do
    "$toolchain/bin/rustc" --edition $edition --crate-type lib --crate-name policies --emit metadata lib.txt -D warnings
done
ruff check --quiet --isolated --no-cache ./*.py
strict=(-Wall -Wextra -Wconversion -Wshadow -Wdouble-promotion -Wundef -pedantic -Werror -O2)
echo 'int main(void) { return 0; }' >main.c
cat headers.c >>main.c
gcc -std=c99 "${strict[@]}" main.c headers.c -o program
gcc -std=c99 "${strict[@]}" -DBARE_INTEGER_TESTS=1 -fkeep-inline-functions -c headers.c
g++ -std=c++11 "${strict[@]}" -DBARE_INTEGER_TESTS=1 -x c++ -c headers.c
arm-none-eabi-gcc -std=c99 "${strict[@]}" -ffreestanding -mcpu=cortex-m0 -fkeep-inline-functions -c headers.c
avr-gcc -std=c99 "${strict[@]}" -mmcu=atmega328p -fkeep-inline-functions -c headers.c
avr-gcc -std=gnu++11 "${strict[@]}" -mmcu=atmega328p -x c++ -c headers.c
clang -std=c99 "${strict[@]}" -c headers.c
clang -std=c99 "${strict[@]}" --target=thumbv7em-none-eabihf -ffreestanding -c headers.c

echo "-- the same decisions, or no build, under any floating-point flags"
# A header with no float sum must agree. One with a sum may stop the build instead.
check_flags() {
    CC=$1 agrees bare.policy bare.h
    CC=$1 agrees v1-outputs.policy v1_outputs_fixed.h
    for name in v1-outputs v2-integer v3-outputs; do
        CC=$1 "$TREEFORGE" verify $name.policy ${name/-/_}.h >log ||
            grep --quiet --extended-regexp "Fast math|must be rounded" log || { cat log && false; }
    done
}
for compiler in gcc clang; do
    for flags in -Ofast -funsafe-math-optimizations -ffinite-math-only -fassociative-math \
        "-fassociative-math -fno-signed-zeros -fno-trapping-math" "-ffp-contract=fast -march=native"; do
        check_flags "$compiler -O2 $flags"
    done
    CC="$compiler -O2 -funsafe-math-optimizations" fails_with "Fast math" "$TREEFORGE" verify v1-outputs.policy v1_outputs.h
done
if [[ $(uname -m) == x86_64 ]]; then
    check_flags "gcc -std=c99 -mfpmath=387"
    check_flags "gcc -O2 -mfpmath=387"
fi

echo "-- MicroPython"
for name in edge_cases bare v1-allowed v1-outputs v2-integer v2-values v3-action v3-outputs; do
    PYTHON=micropython agrees $name.policy ${name/-/_}.py
done

echo "-- no panic path and no allocator"
emit v1-outputs.policy -o policy.rs
cp v3_outputs.rs stateful.rs
cp v3_outputs_fixed.rs stateful_fixed.rs
for target in "${targets[@]}"; do
    build=(rustc --edition 2024 --target "$target" -Copt-level=s -Ccodegen-units=1)
    "${build[@]}" --crate-type rlib --crate-name treeforge_runtime "$repository/runtime/src/lib.rs"
    link=("${build[@]}" -Clto -L . --extern treeforge_runtime no_panic.rs)
    "${link[@]}"
    fails_with "undefined symbol: a_panic_path_is_linked" "${link[@]}" --cfg panics
    fails_with "no global memory allocator" "${link[@]}" --cfg allocates
done

echo "-- the same decisions in QEMU"
for target in "${targets[@]}"; do
    for arguments in bare.policy edge_cases.policy v1-outputs.policy "v1-outputs.policy --fixed"; do
        agrees $arguments --target "$target"
        # Rust and C have a bound. Some row takes the longest path of bare.policy, so the two methods must agree.
        test "$(grep --count 'at most' log)" = 2
        [[ $arguments != bare.policy ]] || test "$(grep --count '(worst \([0-9]*\)); at most \1 ' log)" = 2
        grep --quiet '^  blob.*no bound: ' log
    done
done
agrees v3-outputs.policy --target thumbv7em-none-eabihf
agrees v3-outputs.policy --fixed --scale level=10/4096 --scale valve=1/1000 --target thumbv6m-none-eabi
agrees v3-action.policy --target thumbv6m-none-eabi
agrees v3-action.policy --fixed --target riscv32imc-unknown-none-elf
agrees v3-plain.policy --target riscv32imac-unknown-none-elf
agrees v1-allowed.policy --target thumbv6m-none-eabi
agrees v2-integer.policy --target thumbv7em-none-eabihf
agrees v2-integer.policy --fixed --target thumbv6m-none-eabi

echo "-- the same decisions on AVR, where int has 16 bits"
for arguments in bare.policy edge_cases.policy v1-allowed.policy v2-integer.policy "v2-integer.policy --fixed" \
    v3-outputs.policy "v3-outputs.policy --fixed" "v3-action.policy --fixed"; do
    agrees $arguments --target avr-none
done
sed 's/const int32_t in_/const int in_/' v3_outputs_fixed.h >narrow.h
agrees v3-outputs.policy narrow.h
fails_with DIFFERS "$TREEFORGE" verify v3-outputs.policy narrow.h --target avr-none

# With its guard against fusing taken out, the header must be caught.
sed '/__asm__/d' v1_outputs.h >fused.h
fails_with DIFFERS "$TREEFORGE" verify v1-outputs.policy fused.h --target thumbv7em-none-eabihf

echo "-- integer tests only where there is no FPU"
echo '#![no_std] mod bare; #[unsafe(no_mangle)] fn decide(x: &[f32; 4]) -> u8 { bare::decide(x) as u8 }' >entry.rs
echo '#include "bare.h"
int decide(const float *x) { return bare_decide(x); }' >entry.c
assembly() { rustc --edition 2024 --crate-type lib --emit asm -Copt-level=s --target "$1" entry.rs -o -; }
{
    assembly thumbv6m-none-eabi && assembly riscv32imc-unknown-none-elf && assembly riscv32imac-unknown-none-elf
    arm-none-eabi-gcc -Os -ffreestanding -mcpu=cortex-m0 -S entry.c -o -
} >soft.s
test "$(grep --count '^decide:' soft.s) $(grep --count --extended-regexp '__aeabi_f|sf2' soft.s)" = "4 0"
assembly thumbv7em-none-eabihf | grep --count vcmp >/dev/null

echo "-- the largest tree, in every back end"
python "$repository/tests/device/largest.py" >largest.policy
agrees largest.policy
grep --quiet "reach 16384 of 16384 leaves" log
