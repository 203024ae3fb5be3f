//! What a plant prints: the start is shown, and the end is kept for an error message.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

const SHOWN_LINES: usize = 40;
const KEPT_LINES: usize = 24;
const MAX_LINE_BYTES: u64 = 1000;

/// Standard error, as all the workers of one plant share it.
#[derive(Default)]
pub struct Console {
    lines: AtomicUsize,
}

impl Console {
    /// Prints `text` as a note.
    pub fn print_note(&self, text: &str) {
        // A closed standard error is no reason to stop.
        let _ = writeln!(io::stderr(), "note: {text}");
    }

    /// Passes on `output` until it ends, and gives its last lines.
    pub fn relay(&self, output: impl Read) -> String {
        let mut output = BufReader::new(output);
        let mut last = VecDeque::new();
        let mut line = Vec::new();
        while let Ok(1..) = (&mut output)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
        {
            let text = String::from_utf8_lossy(&line).trim_end().to_owned();
            line.clear();
            match self.lines.fetch_add(1, Ordering::Relaxed) {
                ..SHOWN_LINES => drop(writeln!(io::stderr(), "{text}")),
                SHOWN_LINES => self.print_note("the rest of what the plant prints is not shown"),
                _ => {}
            }
            if last.len() == KEPT_LINES {
                last.pop_front();
            }
            last.push_back(text);
        }
        Vec::from(last).join("\n")
    }
}
