//! The control flow of each instruction in the output of GNU objdump.

use super::target::Architecture;

/// Where execution can continue after an instruction. Addresses are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    /// At the next instruction, or at the one after it.
    Skip,
    Jump(u64),
    /// At the address, or at the next instruction.
    Branch(u64),
    Call(u64),
    Return,
    /// At an address that is computed at run time.
    Indirect,
    /// It is data, or objdump could not decode it.
    Undecoded,
}

pub(super) struct Instruction<'a> {
    pub address: u64,
    /// The nearest symbol at or before it.
    pub symbol: &'a str,
    pub flow: Flow,
}

/// The instructions of a program, in ascending order of address.
pub(super) struct Disassembly<'a>(pub Vec<Instruction<'a>>);

impl<'a> Disassembly<'a> {
    /// `text` has the lines `ADDRESS <SYMBOL>:` and `ADDRESS:\tMNEMONIC\tOPERANDS`.
    pub fn parse(text: &'a str, architecture: Architecture) -> Self {
        let (mut instructions, mut symbol, mut previous_mnemonic) = (Vec::new(), "", "");
        for line in text.lines() {
            let Some((address, rest)) = line.split_once(":\t") else {
                let header = line
                    .strip_suffix(">:")
                    .and_then(|line| line.split_once(" <"));
                // RISC-V objects keep their local labels.
                let name = header.map(|(_, name)| name);
                symbol = name.filter(|name| !name.starts_with('.')).unwrap_or(symbol);
                continue;
            };
            let Some(address) = parse_address(address.trim()) else {
                continue;
            };
            let (mnemonic, operands) = rest.split_once('\t').unwrap_or((rest, ""));
            let (mnemonic, operands) = (mnemonic.trim(), operands.trim());
            let flow = match architecture {
                _ if !mnemonic.starts_with(|first: char| first.is_ascii_lowercase()) => {
                    Flow::Undecoded
                }
                Architecture::Arm => classify_thumb(mnemonic, operands),
                Architecture::Riscv => classify_riscv(mnemonic, operands, previous_mnemonic),
                Architecture::Avr => classify_avr(mnemonic, operands),
            };
            previous_mnemonic = mnemonic;
            instructions.push(Instruction {
                address,
                symbol,
                flow,
            });
        }
        Self(instructions)
    }

    pub fn find_index(&self, address: u64) -> Option<usize> {
        (self.0.binary_search_by_key(&address, |entry| entry.address)).ok()
    }
}

fn parse_address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// `build_flow` of the address that objdump prints before `<SYMBOL+OFFSET>`.
fn resolve_target(operands: &str, build_flow: fn(u64) -> Flow) -> Flow {
    let address = (operands.split_once(" <"))
        .and_then(|(before, _)| parse_address(before.rsplit([' ', ',', '\t']).next()?));
    address.map_or(Flow::Indirect, build_flow)
}

fn classify_thumb(mnemonic: &str, operands: &str) -> Flow {
    const CONDITIONS: [&str; 16] = [
        "eq", "ne", "cs", "hs", "cc", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt",
        "le",
    ];
    let name = mnemonic.split('.').next().unwrap_or_default();
    let is_conditional =
        |base| (name.strip_prefix(base)).is_some_and(|rest| CONDITIONS.contains(&rest));
    let is = |base| name == base || is_conditional(base);
    let loads_pc = operands.starts_with("pc,") || operands.contains("pc}");
    let return_base = ["bx", "pop", "ldmia", "ldr"]
        .into_iter()
        .find(|&base| is(base));
    let is_return = match return_base {
        Some("bx") => operands == "lr",
        Some("pop") => loads_pc,
        Some("ldmia") => loads_pc && operands.starts_with("sp!"),
        Some(_) => operands.starts_with("pc, [sp], #"),
        None => false,
    };
    if is_return {
        // The path that goes on from a conditional return is the longer one.
        if return_base == Some(name) {
            Flow::Return
        } else {
            Flow::Next
        }
    } else if name == "b" {
        resolve_target(operands, Flow::Jump)
    } else if is_conditional("b") || name == "cbz" || name == "cbnz" {
        resolve_target(operands, Flow::Branch)
    } else if is("bl") {
        resolve_target(operands, Flow::Call)
    } else if loads_pc || ["bx", "blx", "tbb", "tbh", "svc"].into_iter().any(is) {
        Flow::Indirect
    } else {
        Flow::Next
    }
}

fn classify_riscv(mnemonic: &str, operands: &str, previous_mnemonic: &str) -> Flow {
    // After `auipc`, objdump prints the address that the pair computes.
    let is_far = previous_mnemonic == "auipc";
    match mnemonic {
        "ret" => Flow::Return,
        "j" => resolve_target(operands, Flow::Jump),
        "jal" => resolve_target(operands, Flow::Call),
        "jr" if is_far => resolve_target(operands, Flow::Jump),
        "jalr" if is_far => resolve_target(operands, Flow::Call),
        "jr" | "jalr" | "ecall" => Flow::Indirect,
        // RV32IMAC has no other mnemonic with this initial.
        _ if mnemonic.starts_with('b') => resolve_target(operands, Flow::Branch),
        _ => Flow::Next,
    }
}

fn classify_avr(mnemonic: &str, operands: &str) -> Flow {
    match mnemonic {
        "ret" => Flow::Return,
        "jmp" | "rjmp" => resolve_target(operands, Flow::Jump),
        // gcc allocates two bytes of stack with it.
        "rcall" if operands.starts_with(".+0 ") => Flow::Next,
        "call" | "rcall" => resolve_target(operands, Flow::Call),
        "ijmp" | "eijmp" | "icall" | "eicall" => Flow::Indirect,
        "cpse" | "sbrc" | "sbrs" | "sbic" | "sbis" => Flow::Skip,
        _ if mnemonic.starts_with("br") => resolve_target(operands, Flow::Branch),
        _ => Flow::Next,
    }
}
