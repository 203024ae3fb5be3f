//! Start-up, semihosting and a clock, with no crate, so that `rustc` alone builds the harness.

use core::arch::{asm, global_asm};
use core::ffi::CStr;

// `spin(n)` takes 2n + 1 instructions. Any fault ends the run as a failure.
#[cfg(target_arch = "arm")]
global_asm!(
    ".section .start, \"a\"",
    ".word stack_top, reset",
    ".rept 14",
    ".word fault",
    ".endr",
    ".text",
    ".global reset, spin",
    ".thumb_func",
    "reset:",
    // The FPU must be on before any function starts. A core without one ignores the write.
    "ldr r0, =0xe000ed88",
    "ldr r1, =0xf00000",
    "str r1, [r0]",
    "dsb",
    "isb",
    // SysTick: reload its maximum value, and run on the core's clock.
    "ldr r0, =0xe000e010",
    "ldr r1, =0xffffff",
    "str r1, [r0, #4]",
    "movs r1, #5",
    "str r1, [r0]",
    "bl start",
    ".thumb_func",
    "spin:",
    "subs r0, #1",
    "bne spin",
    "bx lr",
    ".ltorg",
);

#[cfg(target_arch = "riscv32")]
global_asm!(
    ".section .start, \"ax\"",
    ".global reset, spin",
    "reset:",
    "la sp, stack_top",
    "la t0, 1f",
    "csrw mtvec, t0",
    "j start",
    ".balign 256",
    "1: j fault",
    "spin:",
    // The assembler expands a branch to a global symbol into two instructions.
    "2: addi a0, a0, -1",
    "bnez a0, 2b",
    "ret",
);

#[unsafe(no_mangle)]
extern "C" fn start() -> ! {
    crate::subject::run();
    exit(true)
}

#[unsafe(no_mangle)]
extern "C" fn fault() -> ! {
    exit(false)
}

/// Asks the debugger, here QEMU, for an operation of Arm's semihosting interface.
#[inline(never)]
fn call_host(operation: usize, argument: usize) -> usize {
    let result;
    #[cfg(target_arch = "arm")]
    unsafe {
        asm!("bkpt 0xab", inout("r0") operation => result, inout("r1") argument => _);
    }
    #[cfg(target_arch = "riscv32")]
    unsafe {
        asm!(
            ".balign 16", ".option push", ".option norvc",
            "slli x0, x0, 0x1f", "ebreak", "srai x0, x0, 7",
            ".option pop",
            inout("a0") operation => result, inout("a1") argument => _,
        );
    }
    result
}

pub fn exit(succeeded: bool) -> ! {
    const EXIT: usize = 0x18;
    const APPLICATION_EXIT: usize = 0x20026;
    const RUN_TIME_ERROR: usize = 0x20023;
    loop {
        call_host(
            EXIT,
            if succeeded {
                APPLICATION_EXIT
            } else {
                RUN_TIME_ERROR
            },
        );
    }
}

/// A file on the host, which holds values as this little-endian core does.
pub struct File(usize);

impl File {
    const OPEN: usize = 0x01;
    const WRITE: usize = 0x05;
    const READ: usize = 0x06;

    pub fn open(name: &CStr, to_write: bool) -> Self {
        // The positions of "wb" and "rb" among the modes of `fopen`.
        let mode = if to_write { 5 } else { 1 };
        let block = [name.as_ptr() as usize, mode, name.count_bytes()];
        Self(call_host(Self::OPEN, block.as_ptr() as usize))
    }

    pub fn write<T>(&self, value: &T) {
        let block = [self.0, value as *const T as usize, size_of::<T>()];
        call_host(Self::WRITE, block.as_ptr() as usize);
    }

    /// Reads the next `row`, and returns whether it was complete.
    pub fn read<const N: usize>(&self, row: &mut [f32; N]) -> bool {
        let block = [self.0, row.as_mut_ptr() as usize, size_of_val(row)];
        call_host(Self::READ, block.as_ptr() as usize) == 0
    }
}

/// The ticks that a call of `function` takes. Under QEMU's `-icount` they are linear in the number
/// of instructions.
#[inline(never)]
pub fn measure_ticks(function: *const (), [first, second, third]: [usize; 3]) -> u32 {
    let (before, after): (u32, u32);
    #[cfg(target_arch = "arm")]
    unsafe {
        asm!(
            "ldr r5, [r4]", "blx r3", "ldr r0, [r4]",
            inout("r0") first => after, in("r1") second, in("r2") third, in("r3") function,
            in("r4") 0xe000_e018_u32, out("r5") before, clobber_abi("C"),
        );
        // SysTick counts down, on 24 bits.
        before.wrapping_sub(after) & 0xff_ffff
    }
    #[cfg(target_arch = "riscv32")]
    unsafe {
        asm!(
            "csrr s2, minstret", "jalr a3", "csrr a0, minstret",
            inout("a0") first => after, in("a1") second, in("a2") third, in("a3") function,
            out("s2") before, clobber_abi("C"),
        );
        after.wrapping_sub(before)
    }
}

/// The instructions and the ticks of a short call, then of a long one.
pub fn calibrate_clock() -> [[u32; 2]; 2] {
    unsafe extern "C" {
        fn spin(iteration_count: usize);
    }
    [1, 1 << 20].map(|iteration_count| [2 * iteration_count as u32 + 1, measure_ticks(spin as _, [iteration_count, 0, 0])])
}
