//! Reads the file `rows` and writes the results to the file `answers`, with the build that the
//! argument names.

include!("shape.rs");

#[path = "."]
mod plain {
    use super::*;
    #[path = "policy.rs"]
    mod policy;
    include!("compiled.rs");
}

#[cfg(no_fpu)]
#[path = "."]
mod no_fpu {
    use super::*;
    #[path = "no_fpu.rs"]
    mod policy;
    include!("compiled.rs");
}

fn main() -> std::io::Result<()> {
    let answer = match std::env::args().nth(1).as_deref() {
        #[cfg(no_fpu)]
        Some("no_fpu") => no_fpu::answer,
        _ => plain::answer,
    };
    let rows = std::fs::read("rows")?;
    let mut answers = plain::POLICY_FINGERPRINT.to_le_bytes().to_vec();
    // Plain loops: every generic that this file names adds to the time that rustc takes.
    let (mut offset, mut memory) = (0, [0; MEMORY_WORDS]);
    while offset < rows.len() {
        let mut row = [0.0; ROW_LENGTH];
        let mut index = 0;
        while index < ROW_LENGTH {
            row[index] = f32::from_le_bytes([rows[offset], rows[offset + 1], rows[offset + 2], rows[offset + 3]]);
            (index, offset) = (index + 1, offset + 4);
        }
        let mut words = [0; 2 * WIDTH + 1];
        answer(&mut memory, &row, &mut [0 as Value; INPUTS], &mut words);
        for word in &words {
            answers.extend_from_slice(&word.to_le_bytes());
        }
    }
    std::fs::write("answers", answers)
}
