//! The bare-metal targets, and the tools that build for each and emulate it.

use std::fmt::{self, Display, Formatter};

/// A core that [`verify_on`](crate::verify_on) can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Cortex-M0, with no FPU
    CortexM0,
    /// Cortex-M4F
    CortexM4F,
    /// RISC-V with no FPU and no atomics
    Riscv32Imc,
    /// RISC-V with no FPU
    Riscv32Imac,
    /// 8-bit AVR with a multiplier, as in the ATmega328P. Only C is built for it.
    Avr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Architecture {
    Arm,
    Riscv,
    Avr,
}

pub(super) struct QemuBoard {
    pub(super) program: &'static str,
    /// QEMU's arguments, with spaces between them.
    pub(super) machine: &'static str,
    pub(super) flash_start: u32,
    pub(super) stack_top: u32,
}

/// It has the ATmega328P's instruction timing, with four times its flash and eight times its RAM.
pub(super) const AVR_CHIP: &str = "atmega1284p";

impl Target {
    pub(crate) fn builds_rust(self) -> bool {
        self != Self::Avr
    }

    pub(super) fn architecture(self) -> Architecture {
        match self {
            Self::CortexM0 | Self::CortexM4F => Architecture::Arm,
            Self::Riscv32Imc | Self::Riscv32Imac => Architecture::Riscv,
            Self::Avr => Architecture::Avr,
        }
    }

    /// The GNU toolchain's `tool`, such as `gcc`, under the first of its usual names that is on
    /// `PATH`, or else under the most common one.
    pub(super) fn find_gnu_tool(self, tool: &str) -> String {
        let prefixes: &[&str] = match self.architecture() {
            Architecture::Arm => &["arm-none-eabi"],
            Architecture::Riscv => &[
                "riscv64-unknown-elf",
                "riscv32-unknown-elf",
                "riscv-none-elf",
                "riscv64-elf",
            ],
            Architecture::Avr => &["avr"],
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_installed = |prefix: &&&str| {
            let file_name = format!("{prefix}-{tool}{}", std::env::consts::EXE_SUFFIX);
            std::env::split_paths(&path).any(|directory| directory.join(&file_name).is_file())
        };
        let prefix = prefixes.iter().find(is_installed).unwrap_or(&prefixes[0]);
        format!("{prefix}-{tool}")
    }

    /// The arguments that make gcc generate code for it, with spaces between them.
    pub(super) fn gcc_arguments(self) -> &'static str {
        match self {
            Self::CortexM0 => "-mthumb -mcpu=cortex-m0",
            Self::CortexM4F => "-mthumb -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard",
            Self::Riscv32Imc => "-march=rv32imc -mabi=ilp32",
            Self::Riscv32Imac => "-march=rv32imac -mabi=ilp32",
            Self::Avr => "-mmcu=atmega1284p",
        }
    }

    /// `None` for AVR, which runs in simavr.
    pub(super) fn qemu_board(self) -> Option<QemuBoard> {
        let riscv = |machine| QemuBoard {
            program: "qemu-system-riscv32",
            machine,
            flash_start: 0x8000_0000,
            stack_top: 0x8400_0000,
        };
        let arm = |machine| QemuBoard {
            program: "qemu-system-arm",
            machine,
            flash_start: 0,
            stack_top: 0x2001_0000,
        };
        Some(match self {
            // With more memory than the real board, so that the largest trees fit.
            Self::CortexM0 => arm(
                "-M microbit -global nrf51-soc.flash-size=4194304 -global nrf51-soc.sram-size=65536",
            ),
            Self::CortexM4F => arm("-M mps2-an386"),
            Self::Riscv32Imc => riscv("-M virt -bios none -cpu lowrisc-ibex"),
            Self::Riscv32Imac => riscv("-M virt -bios none -cpu sifive-e31"),
            Self::Avr => return None,
        })
    }
}

/// Rust's name for it.
impl Display for Target {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CortexM0 => "thumbv6m-none-eabi",
            Self::CortexM4F => "thumbv7em-none-eabihf",
            Self::Riscv32Imc => "riscv32imc-unknown-none-elf",
            Self::Riscv32Imac => "riscv32imac-unknown-none-elf",
            Self::Avr => "avr-none",
        })
    }
}
