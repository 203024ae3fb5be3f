//! `decide`

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::{Map, Value, json};
use treeforge_policy::{Controls, Decision, Error, Interface, Number, Policy};
use treeforge_trace::Decisions;

use super::{CommandOutput, Context};

const OUTPUT: &str = "standard output";

/// Print a policy's decision for each row of a log
#[derive(clap::Args)]
#[command(after_help = "Example:\n  treeforge decide run/best.policy readings.csv")]
pub(super) struct Args {
    /// A .policy file or a blob
    policy: PathBuf,
    /// CSV or XES with a column for each input, matched by name; `-` reads standard input
    inputs: PathBuf,
    /// Print each action's value, which the plant receives, instead of its name
    #[arg(long)]
    values: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let policy = Policy::load(&self.policy)?;
        let mut decisions = if self.inputs.as_os_str() == "-" {
            Decisions::new(&policy, io::stdin().lock(), "standard input".as_ref())?
        } else {
            let file = File::open(&self.inputs).map_err(Error::io(&self.inputs))?;
            Decisions::new(&policy, file, &self.inputs)?
        };
        let names = policy.interface.controls.names();
        let values = list_action_values(&policy.interface);
        let labels: Vec<String> = (names.iter().zip(&values))
            .map(|(name, value)| match (self.values, context.json) {
                (false, false) => (*name).to_owned(),
                (false, true) => json!(name).to_string(),
                (true, false) => value.to_string().trim_matches(['[', ']']).to_owned(),
                (true, true) => value.to_string(),
            })
            .collect();
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        if context.json {
            // Spooled, so that a bad row late in the file leaves no half of an object in the output.
            let mut spool = BufWriter::new(tempfile::spooled_tempfile(1 << 20));
            let action_values = names
                .iter()
                .map(|&name| name.to_owned())
                .zip(values)
                .collect();
            let has_values = policy.interface.effective_action_values().is_some();
            write_json(
                &mut spool,
                &mut decisions,
                &labels,
                has_values.then_some(action_values),
            )?;
            let mut spool = spool.into_inner().context("a temporary file")?;
            spool.rewind()?;
            io::copy(&mut spool, &mut out).context(OUTPUT)?;
        } else {
            for decision in &mut decisions {
                write_line(&mut out, &decision?, &labels).context(OUTPUT)?;
            }
        }
        out.flush().context(OUTPUT)?;
        if decisions.empty_row_count() > 0 {
            let (path, count) = (self.inputs.display(), decisions.empty_row_count());
            // A closed stream must not cost the result.
            let _ = writeln!(
                io::stderr(),
                "warning: {path}: rows with only empty cells have no decision: {count}"
            );
        }
        Ok(CommandOutput::streamed())
    }
}

/// What the plant receives for each action: an integer, or a list of them.
fn list_action_values(interface: &Interface) -> Vec<Value> {
    match (&interface.controls, interface.effective_action_values()) {
        (Controls::Outputs(_), _) => Vec::new(),
        (controls, None) => (0..controls.names().len()).map(Value::from).collect(),
        (_, Some(values)) => (values.iter())
            .map(|value| match value[..] {
                [integer] => json!(integer),
                _ => json!(value),
            })
            .collect(),
    }
}

/// Writes the `labels` of the allowed `actions`, with commas between them.
fn write_allowed(out: &mut impl Write, actions: u32, labels: &[String]) -> io::Result<()> {
    let mut separator = "";
    for index in (0..labels.len()).filter(|index| actions >> index & 1 == 1) {
        write!(out, "{separator}{}", labels[index])?;
        separator = ",";
    }
    Ok(())
}

fn write_line(out: &mut impl Write, decision: &Decision, labels: &[String]) -> io::Result<()> {
    match decision {
        Decision::Action(action) => out.write_all(labels[*action].as_bytes())?,
        Decision::Allowed(actions) => write_allowed(out, *actions, labels)?,
        Decision::Outputs(values) => {
            for (index, &value) in values.iter().enumerate() {
                write!(
                    out,
                    "{}{}",
                    if index == 0 { "" } else { "," },
                    Number(value)
                )?;
            }
        }
    }
    out.write_all(b"\n")
}

/// `labels` holds each action as JSON.
fn write_json(
    out: &mut impl Write,
    decisions: &mut Decisions<'_>,
    labels: &[String],
    action_values: Option<Map<String, Value>>,
) -> anyhow::Result<()> {
    out.write_all(b"{\"decisions\":[")?;
    let mut row_count = 0_u64;
    for decision in decisions {
        if row_count > 0 {
            out.write_all(b",")?;
        }
        match decision? {
            Decision::Action(action) => out.write_all(labels[action].as_bytes())?,
            Decision::Allowed(actions) => {
                out.write_all(b"[")?;
                write_allowed(out, actions, labels)?;
                out.write_all(b"]")?;
            }
            Decision::Outputs(values) => serde_json::to_writer(&mut *out, &values)?,
        }
        row_count += 1;
    }
    write!(out, "],\"rows\":{row_count}")?;
    if let Some(action_values) = action_values {
        write!(out, ",\"action_values\":{}", Value::Object(action_values))?;
    }
    Ok(writeln!(out, "}}")?)
}
