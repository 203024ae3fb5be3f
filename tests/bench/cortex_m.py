"""Builds a function `decide` for a Cortex-M in the current directory, and measures its flash and its instructions."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import ROOT, SHARED

CORES = {
    "M0": ("thumbv6m-none-eabi", "microbit", "-mcpu=cortex-m0"),
    "M4F": ("thumbv7em-none-eabihf", "mps2-an386", "-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard"),
}

DRIVER = """
#include <stdint.h>
extern int decide(const void *);
extern void setup(void) __attribute__((weak));
static const %s rows[][%d] = {%s};
void reset(void) {
    *(volatile uint32_t *)0xe000ed88 = 0xf00000;
    if (setup) setup();
    for (unsigned row = 0; row < sizeof rows / sizeof *rows; row++) decide(rows[row]);
    __asm__("movs r0, #0x18; ldr r1, =0x20026; bkpt 0xab");
}
__attribute__((section(".vectors"), used)) static void *const vectors[] = {(void *)0x20004000, reset};
"""
LAYOUT = "SECTIONS { .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } .data 0x20000000 : { *(.data*) *(.bss*) } }"
RUST = "#![no_std]\n#[panic_handler] fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }\n"


def run_shell(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_gcc(core, arguments):
    run_shell(f"arm-none-eabi-gcc -mthumb {CORES[core][2]} -Os -ffunction-sections -fdata-sections {arguments}")


def measure_cost(core, subject, rows, libraries="-lc_nano -lgcc"):
    """Flash bytes and mean instructions of `decide` in the object or archive `subject`."""
    link = f"-nostartfiles -Wl,--gc-sections,-z,noexecstack,--no-warn-rwx-segments {subject} {libraries}"
    run_gcc(core, f"-Wl,-e,decide -u setup {link} -o probe")
    sections = [line.split() for line in run_shell("size -A probe").splitlines()]
    flash = sum(int(cells[1]) for cells in sections if cells and cells[0] in (".text", ".rodata", ".data"))
    table = ", ".join("{" + ", ".join(map(str, row)) + "}" for row in rows.tolist())
    Path("driver.c").write_text(DRIVER % ("int16_t" if rows.dtype == np.int16 else "float", rows.shape[1], table))
    Path("layout.ld").write_text(LAYOUT)
    run_gcc(core, f"-ffreestanding -Tlayout.ld -Wl,-e,reset driver.c {link} -o firmware")
    counted = run_shell(
        f"{sys.executable} {SHARED}/tools/count_instructions.py firmware {CORES[core][1]} decide 2>/dev/null"
    )
    return flash, json.loads(counted)["mean"]


def build_c(core, source, options=""):
    Path("subject.c").write_text(source)
    run_gcc(core, f"{options} -c subject.c")
    return "subject.o"


def build_rust(core, source):
    rustc = f"rustc --edition 2024 --target {CORES[core][0]} -Copt-level=s -Ccodegen-units=1 --cap-lints allow"
    if not Path(core).exists():
        run_shell(
            f"{rustc} --crate-type rlib --crate-name treeforge_runtime {ROOT}/runtime/src/lib.rs --out-dir {core}"
        )
    Path("subject.rs").write_text(RUST + source)
    run_shell(f"{rustc} --crate-type staticlib -Clto -L {core} --extern treeforge_runtime subject.rs")
    return "libsubject.a"


def print_costs(label, **costs):
    cells = (f"{name} {flash} / {count:.1f}" for name, (flash, count) in costs.items())
    print(f"  {label:<16}" + "".join(f"{cell:<26}" for cell in cells), flush=True)
