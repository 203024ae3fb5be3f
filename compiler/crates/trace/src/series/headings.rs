//! Matches headings that carry a unit, and recognizes those of a time column.

use crate::names::normalize_text;

/// The spellings of each unit of time, and its length in seconds.
const TIME_UNITS: [(&[&str], f64); 7] = [
    (&["ns", "nanos", "nanoseconds"], 1e-9),
    (&["us", "µs", "μs", "usec", "micros", "microseconds"], 1e-6),
    (&["ms", "msec", "millis", "milliseconds"], 1e-3),
    (&["s", "sec", "secs", "second", "seconds"], 1.0),
    (&["min", "mins", "minute", "minutes"], 60.0),
    (&["h", "hr", "hrs", "hour", "hours"], 3600.0),
    (&["d", "day", "days"], 86_400.0),
];
/// The headings of a time column without their unit, in order of preference.
const TIME_NAMES: [&str; 12] = [
    "time",
    "elapsed",
    "elapsedtime",
    "timeelapsed",
    "timestamp",
    "datetime",
    "uptime",
    "unixtime",
    "t",
    "ts",
    "zeit",
    "",
];
/// The units that a heading may end in without brackets, as `temp_degC` does.
const SUFFIX_UNITS: [&str; 21] = [
    "c", "degc", "celsius", "f", "degf", "k", "v", "mv", "ma", "w", "kw", "m", "mm", "cm", "rpm",
    "hz", "bar", "kpa", "deg", "pct", "percent",
];

/// The length in seconds of the time `unit`, such as `ms` or `Minutes`.
pub fn parse_time_unit(unit: &str) -> Option<f64> {
    let unit = unit.to_lowercase();
    let mut units = TIME_UNITS.iter();
    (units.find(|(spellings, _)| spellings.contains(&unit.as_str()))).map(|&(_, seconds)| seconds)
}

/// The lowercase words of `text`, which are split at punctuation and where camel case starts one.
fn split_words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in normalize_text(text).chars() {
        if character.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(character);
    }
    (spaced.split(|character: char| !character.is_alphanumeric()))
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

/// The length in seconds of the unit that `heading` ends in.
pub(super) fn find_time_unit(heading: &str) -> Option<f64> {
    parse_time_unit(split_words(heading).last()?)
}

/// A sort key for how likely `heading` is that of the time, if it may be.
pub(super) fn rank_time_heading(heading: &str, is_first_column: bool) -> Option<usize> {
    let mut words = split_words(heading);
    let has_unit = find_time_unit(heading).is_some();
    if has_unit {
        words.pop();
        words.pop_if(|word| word == "in");
    }
    let name = words.concat();
    // A single letter, as in `h` or `speed (m/s)`, is too weak a sign.
    let is_unit_alone = has_unit && heading.trim().len() > 1;
    let rank = TIME_NAMES.iter().position(|&known| known == name);
    let mentions_time = words
        .iter()
        .any(|word| word == "time" || word == "timestamp");
    rank.filter(|_| !name.is_empty() || is_unit_alone)
        .or((is_first_column && mentions_time).then_some(TIME_NAMES.len()))
}

/// `heading` without a unit at its end: in brackets, after a comma or a slash, or as its last word.
fn strip_unit(heading: &str) -> Option<&str> {
    let split_at_mark = || heading.split_once(['(', '[', '{', ',', '/', '°', '%']);
    let split_at_suffix = || {
        (heading.rsplit_once([' ', '_']))
            .filter(|(_, unit)| SUFFIX_UNITS.contains(&unit.to_lowercase().as_str()))
    };
    // The digit in `temp[1]` is an index.
    (split_at_mark().or_else(split_at_suffix))
        .filter(|(_, unit)| unit.trim_end_matches([')', ']']).parse::<u32>().is_err())
        .map(|(name, _)| name)
}

/// The `headings` with the letters and digits of `name`, or else with those and a unit.
pub(super) fn match_loosely(name: &str, headings: &[&str]) -> Vec<usize> {
    let key = split_words(name).concat();
    let find_columns = |select_text: fn(&str) -> Option<&str>| -> Vec<usize> {
        let is_match = |&column: &usize| {
            select_text(headings[column]).is_some_and(|text| split_words(text).concat() == key)
        };
        (0..headings.len()).filter(is_match).collect()
    };
    let exact_columns = find_columns(|heading| Some(heading));
    if exact_columns.is_empty() {
        find_columns(strip_unit)
    } else {
        exact_columns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_without_case_spaces_and_units() {
        for heading in [
            "Heater1",
            "HEATER 1(%)",
            "heater_1[°C]",
            "Heater 1 / W",
            "heater1_pct",
            "Heater 1 °C",
            "heater[1]",
        ] {
            assert_eq!(
                match_loosely("heater_1", &["heater_12", heading]),
                [1],
                "{heading}"
            );
        }
        assert!(match_loosely("temp", &["temp[1]", "temp_setpoint", "temp_2 (K)"]).is_empty());
    }

    #[test]
    fn time_headings_give_their_unit() {
        for (heading, unit_seconds) in [
            ("Time (sec)", Some(1.0)),
            ("t[ms]", Some(1e-3)),
            ("timeMs", Some(1e-3)),
            ("millis", Some(1e-3)),
            ("Elapsed time in min", Some(60.0)),
            ("Timestamp", None),
        ] {
            assert!(rank_time_heading(heading, false).is_some(), "{heading}");
            assert_eq!(find_time_unit(heading), unit_seconds, "{heading}");
        }
        for heading in ["T (°C)", "speed (m/s)", "h", "", "dead time (s)"] {
            assert_eq!(rank_time_heading(heading, false), None, "{heading}");
        }
    }
}
