//! XES event logs, and the beliefs that XPOMCP (Mazzi, Castellini and Farinelli) stores in them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::path::Path;

use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};
use treeforge_policy::{Error, Result};

use super::builder::Builder;
use super::numbers::{Cell, DecimalMark, is_missing_marker};
use super::source::NOT_UTF_8;
use super::{ACTION, MAX_ROW_BYTES, RUN, STEP, Trace, names};

/// The `problem` whose states are the difficulties of eight segments, as a number in base 3.
const VELOCITY_PROBLEM: &str = "obstacle avoidance";
const SEGMENTS: u32 = 8;
const SPEEDS: [&str; 3] = ["slow", "medium", "fast"];
/// The XES standard's key for an event's name; it replaces a missing action.
const EVENT_NAME: &str = "concept:name";
const MAX_NESTING: usize = 100;

/// The columns that every log gives, by their index.
const FIXED_COLUMNS: [&str; 3] = [RUN, STEP, ACTION];
const ACTION_COLUMN: usize = 2;

/// Without an `action_key`, events need no action, and the trace's actions have no meaning.
pub(super) fn read_trace(
    text: impl Read,
    origin: &Path,
    action_key: Option<&str>,
) -> Result<Trace> {
    let mut log = Log::new(origin, action_key).map_err(|cause| Error::content(origin, cause))?;
    let mut reader =
        quick_xml::Reader::from_reader(BufReader::with_capacity(1 << 16, text).take(0));
    let mut buffer = Vec::new();
    let mut scopes = Vec::new();
    loop {
        buffer.clear();
        reader.get_mut().set_limit(MAX_ROW_BYTES);
        let event = reader.read_event_into(&mut buffer);
        let scope = scopes.last().copied().unwrap_or(Scope::Document);
        let outcome = match event {
            _ if reader.get_ref().limit() == 0 => Err(format!(
                "a tag is longer than the limit of {} MiB",
                MAX_ROW_BYTES >> 20
            )),
            Ok(Event::Start(_)) if scopes.len() == MAX_NESTING => Err(format!(
                "nested deeper than the limit of {MAX_NESTING} elements"
            )),
            Ok(Event::Start(tag)) => log.open(scope, &tag).map(|inner| scopes.push(inner)),
            Ok(Event::Empty(tag)) => log.open(scope, &tag).and_then(|inner| log.close(inner)),
            Ok(Event::End(_)) => scopes
                .pop()
                .map_or(Ok(()), |closed_scope| log.close(closed_scope)),
            Ok(Event::Eof) if scopes.is_empty() => return log.builder.finish(ACTION_COLUMN),
            Ok(Event::Eof) => Err("the file is truncated: it ends before `</log>`".to_owned()),
            Ok(_) => Ok(()),
            Err(cause) => Err(cause.to_string()),
        };
        outcome.map_err(|cause| {
            Error::content(
                origin,
                format!(
                    "{} (byte {}): {cause}",
                    log.format_position(),
                    reader.buffer_position()
                ),
            )
        })?;
    }
}

/// The element that contains a tag.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Document,
    Log,
    Trace,
    Event,
    Belief,
    /// The `<values>` that the standard puts around the members of a list.
    BeliefValues,
    Ignored,
}

/// The current event's value for one column.
#[derive(Clone)]
enum Entry {
    /// An attribute's value, which is empty if the event lacks it.
    Attribute(String),
    Particles(f64),
}

struct Log<'a> {
    builder: Builder,
    action_key: Option<&'a str>,
    problem: String,
    run: usize,
    run_label: String,
    step: usize,
    event_count: u64,
    attribute_columns: HashMap<String, usize>,
    state_columns: HashMap<String, usize>,
    entries: Vec<Entry>,
    keys: Vec<String>,
    action: String,
    event_name: String,
    /// The velocity problem's states and counts, buffered until the event's `segment` is known.
    roads: Vec<(u32, f64)>,
}

impl<'a> Log<'a> {
    fn new(origin: &Path, action_key: Option<&'a str>) -> Result<Self, String> {
        let mut builder = Builder::new(origin, "event");
        for name in FIXED_COLUMNS {
            builder.add_column(name)?;
        }
        Ok(Self {
            builder,
            action_key,
            problem: String::new(),
            run: 0,
            run_label: "0".to_owned(),
            step: 0,
            event_count: 0,
            attribute_columns: HashMap::new(),
            state_columns: HashMap::new(),
            entries: vec![Entry::Attribute(String::new()); FIXED_COLUMNS.len()],
            keys: FIXED_COLUMNS.map(str::to_owned).into(),
            action: String::new(),
            event_name: String::new(),
            roads: Vec::new(),
        })
    }

    fn format_position(&self) -> String {
        format_position(self.run, self.step)
    }

    fn open(&mut self, scope: Scope, tag: &BytesStart<'_>) -> Result<Scope, String> {
        let name = tag.local_name().into_inner();
        match (scope, name) {
            (Scope::Document, "log") => return Ok(Scope::Log),
            (Scope::Document, _) => {
                return Err(format!(
                    "expected an XES `<log>`, found {}",
                    names::quote_cell(name)
                ));
            }
            (Scope::Log, "trace") => return Ok(Scope::Trace),
            (Scope::Log | Scope::Trace, "event") => return Ok(Scope::Event),
            (Scope::Belief, "values") => return Ok(Scope::BeliefValues),
            (Scope::Ignored, _) => return Ok(Scope::Ignored),
            _ => {}
        }
        let (key, value) = read_key_and_value(tag)?;
        let (key, value) = (key.trim(), value.trim());
        match scope {
            Scope::Log if key == "problem" => self.problem = value.to_lowercase(),
            Scope::Event if name == "list" && key.eq_ignore_ascii_case("belief") => {
                return Ok(Scope::Belief);
            }
            Scope::Trace if key != EVENT_NAME && key != RUN => self
                .builder
                .add_unread_attribute(key, "an attribute of the trace, not of its events"),
            Scope::Event if matches!(name, "list" | "container") => {
                self.builder.add_unread_attribute(key, "a nested attribute")
            }
            Scope::Event => self.add_attribute(key, value, matches!(name, "string" | "id"))?,
            Scope::Belief | Scope::BeliefValues => self.read_particles(key, value)?,
            _ => {}
        }
        Ok(Scope::Ignored)
    }

    fn close(&mut self, scope: Scope) -> Result<(), String> {
        match scope {
            Scope::Event => self.end_event()?,
            Scope::Trace => {
                self.run += 1;
                self.run_label = self.run.to_string();
                self.step = 0;
            }
            _ => {}
        }
        Ok(())
    }

    fn add_attribute(&mut self, key: &str, value: &str, is_text: bool) -> Result<(), String> {
        if key.eq_ignore_ascii_case(self.action_key.unwrap_or(ACTION)) {
            value.clone_into(&mut self.action);
        } else if key == EVENT_NAME {
            value.clone_into(&mut self.event_name);
        } else if FIXED_COLUMNS
            .iter()
            .any(|fixed| fixed.eq_ignore_ascii_case(key))
        {
            self.builder
                .add_unread_attribute(key, "its name is reserved");
        } else {
            let column = match self.attribute_columns.get(key) {
                Some(&column) => column,
                None => {
                    let column = self.add_column(key, key, Cell::Missing)?;
                    self.attribute_columns.insert(key.to_owned(), column);
                    column
                }
            };
            self.builder.column_mut(column).is_declared_text |= is_text;
            if let Entry::Attribute(text) = &mut self.entries[column] {
                value.clone_into(text);
            }
        }
        Ok(())
    }

    fn read_particles(&mut self, state: &str, count: &str) -> Result<(), String> {
        let count = parse_number(count)
            .filter(|&count| count >= 0.0)
            .ok_or_else(|| {
                format!(
                    "{} is not a count of particles for {}",
                    names::quote_cell(count),
                    names::quote_cell(state)
                )
            })?;
        if self.problem != VELOCITY_PROBLEM {
            return self.add_particles(state, count);
        }
        let states = 3_u32.pow(SEGMENTS);
        match state.parse() {
            Ok(road) if road < states && self.roads.len() < states as usize => {
                self.roads.push((road, count))
            }
            _ => {
                return Err(format!(
                    "{} is not one of the {states} states",
                    names::quote_cell(state)
                ));
            }
        }
        Ok(())
    }

    fn add_particles(&mut self, state: &str, count: f64) -> Result<(), String> {
        let column = match self.state_columns.get(state) {
            Some(&column) => column,
            None => {
                // `tiger left` gives `p_left`, and `2` gives `p2`.
                let state_name = state
                    .strip_prefix(&format!("{} ", self.problem))
                    .unwrap_or(state);
                let separator = if state_name.starts_with(|first: char| first.is_ascii_digit()) {
                    ""
                } else {
                    " "
                };
                let column = self.add_column(
                    state,
                    &format!("p{separator}{state_name}"),
                    Cell::Number(0.0),
                )?;
                self.state_columns.insert(state.to_owned(), column);
                self.entries[column] = Entry::Particles(0.0);
                column
            }
        };
        if let Entry::Particles(total) = &mut self.entries[column] {
            *total += count;
        }
        Ok(())
    }

    /// Adds a column, whose cell is `earlier_cell` in the steps so far.
    fn add_column(
        &mut self,
        key: &str,
        heading: &str,
        earlier_cell: Cell<'_>,
    ) -> Result<usize, String> {
        if key.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!("the key {} {NOT_UTF_8}", names::quote_cell(key)));
        }
        self.keys.push(key.to_owned());
        self.entries.push(Entry::Attribute(String::new()));
        let index = self.builder.add_column(heading)?;
        for step in 0..self.builder.steps() {
            (self.builder.column_mut(index)).push(step, earlier_cell, || {
                describe_missing_number(&format_position(0, 0), key)
            });
        }
        Ok(index)
    }

    /// Turns the velocity problem's belief over roads into one over the current segment.
    fn marginalize_roads(&mut self) -> Result<(), String> {
        let entry = self
            .attribute_columns
            .get("segment")
            .map(|&column| &self.entries[column]);
        let segment = match entry {
            Some(Entry::Attribute(text)) => parse_number(text),
            _ => None,
        };
        let segment = segment
            .filter(|segment| (0.0..f64::from(SEGMENTS)).contains(segment))
            .ok_or_else(|| format!("expected a `segment` from 0 to {}", SEGMENTS - 1))?
            as u32;
        let place_value = 3_u32.pow(SEGMENTS - 1 - segment);
        let mut counts = [0.0; 3];
        for (road, count) in self.roads.drain(..) {
            counts[(road / place_value % 3) as usize] += count;
        }
        for (difficulty, count) in ["0", "1", "2"].into_iter().zip(counts) {
            self.add_particles(difficulty, count)?;
        }
        if let Some(speed) = self
            .action
            .parse()
            .ok()
            .and_then(|index: usize| SPEEDS.get(index))
        {
            (*speed).clone_into(&mut self.action);
        }
        Ok(())
    }

    fn end_event(&mut self) -> Result<(), String> {
        if self.problem == VELOCITY_PROBLEM {
            self.marginalize_roads()?;
        }
        self.event_count += 1;
        if self.action.is_empty() {
            std::mem::swap(&mut self.action, &mut self.event_name);
        } else if !self.event_name.is_empty() {
            self.builder
                .add_unread_attribute(EVENT_NAME, "the event's name");
        }
        match self.action_key {
            Some(key) if is_missing_marker(&self.action) => {
                let position = self.format_position();
                self.builder.skip_row("with no action", || {
                    format!("{position}: the event has no `{key}`")
                });
            }
            _ => self.add_step()?,
        }
        for entry in &mut self.entries {
            match entry {
                Entry::Attribute(text) => text.clear(),
                Entry::Particles(count) => *count = 0.0,
            }
        }
        self.action.clear();
        self.event_name.clear();
        self.step += 1;
        Ok(())
    }

    fn add_step(&mut self) -> Result<(), String> {
        let label = self.action_key.map_or(ACTION, |_| &self.action);
        let counts = self.entries.iter().map(|entry| match *entry {
            Entry::Particles(count) => count,
            Entry::Attribute(_) => 0.0,
        });
        let total: f64 = counts.sum();
        if !(self.state_columns.is_empty() || total.is_normal()) {
            return Err("the belief holds no particles".to_owned());
        }
        let action = DecimalMark::Point.classify(label);
        let fixed = [
            Cell::Number(self.run as f64),
            Cell::Number(self.step as f64),
            action,
        ];
        for (column, entry) in self.entries.iter().enumerate() {
            let cell = match entry {
                _ if column < fixed.len() => fixed[column],
                Entry::Attribute(text) => DecimalMark::Point.classify(text),
                Entry::Particles(count) => Cell::Number(count / total),
            };
            self.builder.set_cell(column, cell, || {
                describe_missing_number(&format_position(self.run, self.step), &self.keys[column])
            });
        }
        self.builder
            .end_step(self.event_count, &self.run_label, label, action.value())
    }
}

fn format_position(run: usize, step: usize) -> String {
    format!("trace {}, event {}", run + 1, step + 1)
}

fn describe_missing_number(position: &str, key: &str) -> String {
    format!(
        "{position}: {} is missing or not a finite number",
        names::quote_cell(key)
    )
}

fn parse_number(text: &str) -> Option<f64> {
    DecimalMark::Point.classify(text).value()
}

fn read_key_and_value<'t>(tag: &'t BytesStart<'_>) -> Result<(Cow<'t, str>, Cow<'t, str>), String> {
    let (mut key, mut value) = Default::default();
    for attribute in tag.attributes().with_checks(false) {
        let attribute = attribute.map_err(|cause| cause.to_string())?;
        let target = match attribute.key.into_inner() {
            "key" => &mut key,
            "value" => &mut value,
            _ => continue,
        };
        *target = attribute
            .normalized_value(XmlVersion::Implicit1_0)
            .map_err(|cause| cause.to_string())?;
    }
    Ok((key, value))
}
