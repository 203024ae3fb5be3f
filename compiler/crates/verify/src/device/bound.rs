//! The longest path through a function and its callees.
//!
//! Every branch is taken to go both ways, so the bound may belong to a path that no input takes.

use super::disassembly::{Disassembly, Flow};

#[derive(Clone, Copy)]
enum Visit {
    NotStarted,
    /// It is on the path that the search is following.
    Started,
    /// The maximum number of instructions from it to its function's return, both included.
    Finished(u64),
}

/// The maximum number of instructions in a call of `symbol`, or the reason that there is none.
pub(super) fn compute_instruction_bound(
    code: &Disassembly<'_>,
    symbol: &str,
) -> Result<u64, String> {
    let entry = (code.0.iter())
        .position(|instruction| instruction.symbol == symbol)
        .ok_or_else(|| format!("the disassembly has no `{symbol}`"))?;
    let describe = |index: usize, cause: &str| match code.0[index].symbol {
        name if name == symbol => format!("the decision {cause}"),
        name => format!("`{name}` {cause}"),
    };
    // Depth-first, with an explicit stack, since a path can have any length.
    let (mut visits, mut path) = (vec![Visit::NotStarted; code.0.len()], vec![entry]);
    let mut bound = 0;
    'search: while let Some(&index) = path.last() {
        visits[index] = Visit::Started;
        let mut lengths = Vec::new();
        for successor in find_successors(code, index).map_err(|cause| describe(index, cause))? {
            match visits[successor] {
                Visit::Finished(length) => lengths.push(length),
                Visit::Started => return Err(describe(index, "has a loop")),
                Visit::NotStarted => {
                    path.push(successor);
                    continue 'search;
                }
            }
        }
        bound = match code.0[index].flow {
            Flow::Call(_) => lengths.into_iter().fold(1, u64::saturating_add),
            _ => lengths.into_iter().max().unwrap_or(0).saturating_add(1),
        };
        visits[index] = Visit::Finished(bound);
        path.pop();
    }
    Ok(bound)
}

/// The indices at which execution can continue; for a call, its callee and its return address.
fn find_successors(code: &Disassembly<'_>, index: usize) -> Result<Vec<usize>, &'static str> {
    const UNDECODED: &str = "has a jump table, or code that objdump does not decode";
    let advance = |count: usize| Some(index + count).filter(|&next| next < code.0.len());
    let successors = match code.0[index].flow {
        Flow::Return => vec![],
        Flow::Next => vec![advance(1)],
        Flow::Skip => vec![advance(1), advance(2)],
        Flow::Jump(target) => vec![code.find_index(target)],
        Flow::Branch(target) | Flow::Call(target) => vec![code.find_index(target), advance(1)],
        Flow::Indirect => return Err("jumps to a computed address"),
        Flow::Undecoded => return Err(UNDECODED),
    };
    Option::from_iter(successors).ok_or(UNDECODED)
}

#[cfg(test)]
mod tests {
    use super::super::target::Architecture::{self, Arm, Avr, Riscv};
    use super::*;

    /// `listing` has `|` between instructions, which get the addresses 0, 1, 2, ….
    fn compute_bound(architecture: Architecture, listing: &str) -> Result<u64, String> {
        let lines = (listing.split(" | ").enumerate())
            .map(|(address, text)| format!("  {address:x}:\t{}\n", text.replacen(' ', "\t", 1)));
        let text = format!("00000000 <f>:\n{}", String::from_iter(lines));
        compute_instruction_bound(&Disassembly::parse(&text, architecture), "f")
    }

    #[test]
    fn the_bound_is_the_longest_path_with_each_call_counted() {
        for (architecture, listing, expected) in [
            (
                Arm,
                "bls.n 2 <f+0x2> | bx lr | bics r0, r1 | pop {r4, pc}",
                3,
            ),
            (Arm, "bl 3 <g> | bl 3 <g> | pop {pc} | nop | bx lr", 7),
            (
                Arm,
                "it eq | bxeq lr | popne {r4, pc} | ldmia.w sp!, {r8, pc}",
                4,
            ),
            (
                Arm,
                "b.n 3 <f+0x3> | nop | ldr.w pc, [sp], #4 | cbz r0, 1 <f+0x1> | bx lr",
                4,
            ),
            (
                Riscv,
                "auipc ra,0x0 | jalr 3(ra) # 3 <g> | ret | bltu a0,a1,2 <f+0x2> | ret",
                5,
            ),
            (
                Avr,
                "rcall .+0      \t; 0x1 <f+0x1> | sbrc r24, 7 | ret | nop | ret",
                4,
            ),
        ] {
            assert_eq!(
                compute_bound(architecture, listing),
                Ok(expected),
                "{listing}"
            );
        }
    }

    #[test]
    fn a_loop_or_an_unknown_successor_gives_no_bound() {
        for (architecture, listing, expected) in [
            (Avr, "dec r18 | brne .-4      \t; 0x0 <f> | ret", "loop"),
            (Arm, "bl 0 <f> | bx lr", "loop"),
            (Arm, "mov pc, r3 | bx lr", "computed address"),
            (Arm, "tbb [pc, r3] | bx lr", "computed address"),
            (Arm, "ldmia r3, {r4, pc} | bx lr", "computed address"),
            (Arm, "bl 2 <case> | .word 0x01020304 | bx lr", "jump table"),
            (
                Riscv,
                "add a5,a5,a4 | jr a5 # 2 <f+0x2> | ret",
                "computed address",
            ),
            (Riscv, "j 99 <g>", "does not decode"),
        ] {
            let reason = compute_bound(architecture, listing).unwrap_err();
            assert!(reason.contains(expected), "{listing}: {reason}");
        }
    }
}
