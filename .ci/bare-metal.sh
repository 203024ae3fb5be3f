# Source this to get Rust's four bare-metal targets (listed in $targets), QEMU, simavr,
# gcc for Arm, RISC-V and AVR, the Arduino core and clang.
#
# Debian's packages are unpacked under $CI_TOOLS and not installed, which needs no root and leaves
# the machine's own packages alone.
targets=(thumbv6m-none-eabi thumbv7em-none-eabihf riscv32imc-unknown-none-elf riscv32imac-unknown-none-elf)
rustup --quiet target add "${targets[@]}"

unpack_bare_metal_tools() {
    local root=$1 package program
    shift
    mkdir -p "$root"/{bin,apt/{lists,archives}/partial}
    local apt=(apt-get -qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
        -o "Dir::State::Lists=$root/apt/lists" -o "Dir::Cache=$root/apt")
    # One source that is out of reach must not stop the others; the download shows what is missing.
    "${apt[@]}" update || true
    "${apt[@]}" install --download-only --no-install-recommends qemu-system-arm qemu-system-misc gcc-arm-none-eabi clang \
        gcc-riscv64-unknown-elf gcc-avr avr-libc arduino-core-avr simavr
    # Alone, since it depends on OpenGL for parts that are not used.
    (cd "$root/apt/archives" && "${apt[@]}" download libsimavr-dev)
    for package in "$root"/apt/archives/*.deb; do
        dpkg-deb --extract "$package" "$root"
    done
    rm -r "$root/apt"
    local machine=$(uname -m)-linux-gnu
    for program; do
        [[ -x $root/usr/bin/$program ]] || continue
        printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' \
            "$root/usr/lib/$machine:$root/lib/$machine" "$root/usr/bin/$program" >"$root/bin/$program"
        chmod +x "$root/bin/$program"
    done
}

PATH=$CI_TOOLS/bare-metal/bin:$PATH
programs=(qemu-system-arm qemu-system-riscv32 {arm-none-eabi,riscv64-unknown-elf,avr}-{gcc,objdump} simavr clang)
hash "${programs[@]}" 2>/dev/null || unpack_bare_metal_tools "$CI_TOOLS/bare-metal" "${programs[@]}"

# Programs are built on simavr's library. Only its files are exposed, since the others would hide the machine's own.
simavr_root=$CI_TOOLS/bare-metal/simavr
if [[ -d $CI_TOOLS/bare-metal/usr/include/simavr ]]; then
    [[ -d $simavr_root ]] || {
        mkdir "$simavr_root"
        ln -s "$CI_TOOLS"/bare-metal/usr/{include/simavr,lib/*/libsimavr.so*} "$simavr_root"
        find "$CI_TOOLS/bare-metal/usr/lib" -name 'libelf*.so*' -exec ln -s {} "$simavr_root" \;
    }
    export CPATH=$simavr_root${CPATH:+:$CPATH} LIBRARY_PATH=$simavr_root${LIBRARY_PATH:+:$LIBRARY_PATH}
    export LD_LIBRARY_PATH=$simavr_root${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi
