//! Recognizes the columns that would let a tree fit a log without imitating its controller:
//! clocks, row numbers, identifiers, and what follows from a decision.

use heck::ToSnakeCase;
use treeforge_trace::{ACTION, Trace, names};

/// Complete names.
const OUTCOME_NAMES: &str = "observation done dones terminated truncated terminal is_terminal is_last return returns episode_return";
const CLOCK_NAMES: &str =
    "time date datetime date_time time_stamp epoch uptime unix_time unixtime x_value";
const ROW_NUMBER_NAMES: &str = "index idx row rowid row_number level_0 seed";
/// Complete names that are outcomes if the column follows the decision.
const RESULT_NAMES: &str =
    "rew rews ret cost score advantage advantages log_prob logprob logp q_value";
/// Words of a name. These name a clock only if the column also keeps rising.
const CLOCK_WORDS: &str = "timer ts epoch elapsed monotonic created logged millis micros nanos ms us ns sec secs \
    msec usec nsec tsec mins minute minutes hour hours day days date datenum mjd tow utc unix jiffies timestep \
    temps heure tiempo tempo hora tijd tid czas время 时间 時間";
/// Likewise, as the end of a word: `rostime`, `systick`, `milliseconds`.
const CLOCK_SUFFIXES: &str = "time stamp clock tick ticks seconds zeit stempel";
/// Likewise, if the column holds integers: `line` is a counter, and `line_ph` a sensor.
const COUNTER_WORDS: &str = "step steps frame sample seq sequence index idx row line record number num nr no counter \
    count cnt tickcount iter iteration loop cycle cycles scan packet trial episode run session batch";
/// What an identifier numbers. A name is one of these, alone or with one of the `NUMBER_WORDS`.
const ENTITY_WORDS: &str = "run episode ep trial session batch lot traj trajectory rollout experiment env subject patient \
    user device case ticket";
const NUMBER_WORDS: &str = "id idx index no nr num number";
/// These make it a duration or a rate, which a controller can know, unless it only ever rises.
const DURATION_WORDS: &str = "since to in until remaining left per delta dt dwell hold idle on off";
/// A column with one of these is a sensor, even if it increases linearly.
const QUANTITY_WORDS: &str = "x y z v temp temperature pressure level humidity speed velocity vel rpm position pos angle \
    distance dist height altitude depth volt volts voltage current power energy charge soc battery load flow force torque \
    weight mass volume frequency freq setpoint sp ref reference target wear odometer encoder sensor adc fuel";
const TIME_UNITS: &str = "s sec secs seconds ms msec us µs μs ns min minutes h hours days";
const COUNT_UNITS: &str = "# - count counts ticks";
const PREVIOUS_WORDS: &str = "prev previous last lag lagged delayed old past tm1";
const NEXT_WORDS: &str = "next prime tp1";
const LATER_WORDS: &str = "after new post future";

/// A pattern in the data counts from this many observations.
const MIN_OBSERVATIONS: usize = 20;
/// A column is compared with the next row of another on at most this many rows.
const MAX_COMPARED_ROWS: usize = 100;

fn is_listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// A column's heading, in lower-case words.
struct Heading<'a> {
    /// Without its unit, as spelt.
    text: &'a str,
    snake_case: String,
    unit: Option<&'a str>,
}

impl<'a> Heading<'a> {
    fn new(trace: &'a Trace, column: usize) -> Self {
        let (text, unit) = names::split_unit(trace.columns()[column].heading());
        Self {
            text,
            snake_case: text.to_snake_case(),
            unit,
        }
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.snake_case.split('_')
    }

    fn has_word(&self, list: &str) -> bool {
        self.words().any(|word| {
            is_listed(list, word.trim_end_matches(char::is_numeric)) || is_listed(list, word)
        })
    }

    fn has_time_unit(&self) -> bool {
        (self.unit.or(self.snake_case.strip_prefix("t_")))
            .is_some_and(|unit| is_listed(TIME_UNITS, unit))
    }

    fn has_clock_word(&self) -> bool {
        let has_suffix = |word: &str| {
            CLOCK_SUFFIXES
                .split(' ')
                .any(|suffix| word.trim_end_matches(char::is_numeric).ends_with(suffix))
        };
        self.has_word(CLOCK_WORDS) || self.words().any(has_suffix)
    }

    /// Whether it is a name such as `trial`, `episode_idx` or `userid`.
    fn is_entity_number(&self) -> bool {
        ENTITY_WORDS.split_whitespace().any(|entity| {
            (self.snake_case.strip_prefix(entity)).is_some_and(|rest| {
                rest.is_empty() || is_listed(NUMBER_WORDS, rest.trim_start_matches('_'))
            })
        })
    }

    /// The name before a time index with this `offset`: `x` for `x[k+1]` or `x(t+1)`, and `+1`.
    fn strip_time_index(&self, offset: &str) -> Option<&str> {
        let text = self.text.trim_end_matches([')', ']']);
        text.strip_suffix(offset)?.strip_suffix(['t', 'k', 'n'])
    }

    fn is_previous(&self) -> bool {
        self.has_word(PREVIOUS_WORDS) || self.strip_time_index("-1").is_some()
    }

    /// The name without its trailing number: `obs` for `obs_3`.
    fn strip_index(&self) -> Option<&str> {
        let stem = self.snake_case.trim_end_matches(char::is_numeric);
        (stem.len() < self.snake_case.len()).then_some(stem)
    }
}

/// Why `column` is not an input by default, based on its name and its own values.
pub(super) fn find_leak(trace: &Trace, column: usize) -> Option<&'static str> {
    let heading = Heading::new(trace, column);
    let name = &*heading.snake_case;
    let values = trace.columns()[column].values_with_gaps();
    // `id` is also the d-axis current of a motor, and `index` a ratio.
    let is_integer = values
        .iter()
        .all(|value| value.is_nan() || value.fract() == 0.0);
    let is_previous = heading.is_previous();
    // In a log that starts with the action, no column's position says anything.
    let follows_decision = (1..column).contains(&trace.action_column());
    if is_listed(OUTCOME_NAMES, name)
        || follows_decision && is_listed(RESULT_NAMES, name)
        || heading.has_word("reward rewards") && !is_previous
    {
        Some("an outcome of the decision")
    } else if is_named_next_state(trace, &heading, follows_decision) {
        Some("the next state")
    } else if heading.words().next() == Some(ACTION) && !is_previous {
        Some("a part of the decision")
    } else if is_listed(CLOCK_NAMES, name) || heading.has_word("timestamp") {
        Some("a clock")
    } else if is_integer && (is_listed(ROW_NUMBER_NAMES, name) || name.starts_with("unnamed_")) {
        Some("a row number or an index")
    } else if is_integer
        && heading.has_word("id uid uuid serial")
        && !heading.has_word(QUANTITY_WORDS)
        || is_integer && (name.ends_with("_id") || heading.is_entity_number())
    {
        Some("an identifier")
    } else {
        find_counter(trace, &heading, values, is_integer)
    }
}

/// `next_x` beside `x`, or a name such as `next_state_0`. `next_gate_distance` is a sensor, and so
/// is `x_after`, unless it `follows_decision`.
fn is_named_next_state(trace: &Trace, heading: &Heading<'_>, follows_decision: bool) -> bool {
    let is_marker = |word: &str| {
        is_listed(NEXT_WORDS, word) || follows_decision && is_listed(LATER_WORDS, word)
    };
    let stem = match (heading.strip_time_index("+1")).or(heading.text.strip_suffix('\'')) {
        Some(stem) => stem.to_snake_case(),
        None if heading.words().any(is_marker) => {
            let words: Vec<&str> = heading.words().filter(|word| !is_marker(word)).collect();
            words.join("_")
        }
        None => return false,
    };
    heading.has_word("state states obs observation observations")
        || (0..trace.columns().len()).any(|other| {
            let other = Heading::new(trace, other);
            other.text != heading.text
                && (other.snake_case.strip_prefix(&stem))
                    .is_some_and(|rest| ["", "_t", "_k", "_n"].contains(&rest))
        })
}

/// Recognizes a clock or a counter by the increments of its `values`.
fn find_counter(
    trace: &Trace,
    heading: &Heading<'_>,
    values: &[f64],
    is_integer: bool,
) -> Option<&'static str> {
    let readings = || {
        std::iter::zip(values.iter().copied(), trace.runs()).filter(|(value, _)| !value.is_nan())
    };
    let pairs = || readings().zip(readings().skip(1));
    let increments = || {
        pairs()
            .filter(|((_, run), (_, next_run))| run == next_run)
            .map(|((value, _), (next, _))| next - value)
    };
    let (first, _) = readings().next()?;
    let (mut rise_count, mut fall_count) = (0, 0);
    for ((value, run), (next, next_run)) in pairs() {
        rise_count += usize::from(next > value);
        fall_count += usize::from(next < value && run == next_run);
    }
    let has_physical_unit = (heading.unit)
        .is_some_and(|unit| !is_listed(TIME_UNITS, unit) && !is_listed(COUNT_UNITS, unit));
    let is_quantity = heading.has_word(QUANTITY_WORDS) || has_physical_unit;
    let is_duration =
        heading.has_word(DURATION_WORDS) && pairs().any(|((value, _), (next, _))| next < value);
    let has_clock_name = (heading.has_clock_word()
        || heading.has_time_unit()
        || heading.text == "t"
        || is_integer && heading.has_word(COUNTER_WORDS))
        && !is_duration
        && (!is_quantity || heading.has_word("time"));
    // A clock may restart occasionally, or run backwards in an export with the newest row first.
    let is_monotonic = rise_count.max(fall_count) > 10 * rise_count.min(fall_count);
    if has_clock_name && is_monotonic && rise_count.max(fall_count) > 1 {
        return Some("a clock or a counter");
    }
    if is_quantity || rise_count + fall_count < MIN_OBSERVATIONS {
        return None;
    }
    // Seconds since 1970 or 1904, or thousandths of them and so on.
    let is_epoch =
        |scale: f64| readings().all(|(value, _)| (1e9..4.2e9).contains(&(value / scale)));
    if is_monotonic && [1.0, 1e3, 1e6, 1e9].into_iter().any(is_epoch) {
        return Some("a clock: its values are timestamps");
    }
    if is_integer
        && (is_permutation(values)
            || readings().all(|(value, &run)| value == first + f64::from(run)))
    {
        return Some("a row or run number: its values are consecutive integers");
    }
    // Between runs, a clock continues or restarts from the same value.
    let is_continued = pairs().all(|((value, _), (next, _))| next >= value || next == first);
    if fall_count > 0 || !is_continued {
        return None;
    }
    let mut sorted: Vec<f64> = increments().collect();
    sorted.sort_by(f64::total_cmp);
    let period = *sorted.get(sorted.len() / 2)?;
    // Integer ticks jitter. A fractional ramp is a clock only if it is exact and starts at zero.
    let tolerance = period * if is_integer { 0.3 } else { 1e-3 };
    let regular_count = sorted
        .iter()
        .filter(|&increment| (increment - period).abs() <= tolerance)
        .count();
    (period > 0.0
        && 10 * regular_count >= 9 * sorted.len()
        && (is_integer || (0.0..=period + tolerance).contains(&first)))
    .then_some("a clock or a counter: it rises by the same amount on each row")
}

/// Whether `values` are the integers of one range, each once, in any order.
fn is_permutation(values: &[f64]) -> bool {
    let low = values.iter().copied().fold(f64::INFINITY, f64::min);
    let mut is_seen = vec![false; values.len()];
    (values.iter().filter(|value| !value.is_nan())).all(|value| {
        (is_seen.get_mut((value - low) as usize))
            .is_some_and(|is_seen| !std::mem::replace(is_seen, true))
    })
}

/// The one of the `candidates` whose value on the next row `column` holds.
///
/// `x` also holds the next value of `previous_x`, so names and the order of the columns decide
/// which of the two is the present.
pub(super) fn find_present_state(
    trace: &Trace,
    column: usize,
    candidates: &[usize],
) -> Option<usize> {
    let (values, runs) = (trace.columns()[column].values_with_gaps(), trace.runs());
    let changes: Vec<usize> = (1..values.len().saturating_sub(1))
        .filter(|&step| {
            (values[step] - values[step - 1]).abs() > 0.0 && runs[step - 1] == runs[step + 1]
        })
        .take(MAX_COMPARED_ROWS)
        .collect();
    if changes.len() < MIN_OBSERVATIONS {
        return None;
    }
    let heading = Heading::new(trace, column);
    candidates.iter().copied().find(|&other| {
        let present = trace.columns()[other].values_with_gaps();
        let is_equal = |step: usize| {
            present
                .get(step + 1)
                .is_some_and(|next| (next - values[step]).abs() <= 1e-6 * next.abs())
        };
        // Episodes that no column marks end with a mismatch.
        let mut mismatches = changes
            .iter()
            .filter(|&&step| !(is_equal(step) && is_equal(step - 1)));
        if mismatches.nth(changes.len() / 3).is_some() {
            return false;
        }
        let other_heading = Heading::new(trace, other);
        let is_history = other_heading.is_previous()
            || heading.strip_index().is_some()
                && heading.strip_index() == other_heading.strip_index();
        (other..column).contains(&trace.action_column())
            || heading.has_word(NEXT_WORDS)
            || !is_history && (other < column || heading.has_word(LATER_WORDS))
    })
}

/// Whether `column` has one value for each action and another for each other action.
pub(super) fn is_copy_of_action(trace: &Trace, column: usize) -> bool {
    let values = trace.columns()[column].values_with_gaps();
    let mut by_action = vec![None; trace.actions().len()];
    by_action.len() > 1
        && values.len() >= MIN_OBSERVATIONS.max(2 * by_action.len())
        && std::iter::zip(values, trace.action_indices())
            .filter(|(value, _)| !value.is_nan())
            .all(|(&value, &action)| *by_action[action as usize].get_or_insert(value) == value)
        && (1..by_action.len()).all(|action| !by_action[..action].contains(&by_action[action]))
}
