//! Times as loggers and spreadsheets write them.

use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::Pieces;

pub(super) const DAY_SECONDS: f64 = 86_400.0;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// The content of a time cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Timestamp {
    /// In a unit that the cell does not state. `2:05` is 125 seconds or minutes.
    Number(f64),
    /// The seconds since midnight, or a duration.
    Clock(f64),
    /// The seconds since 1970 if the day precedes the month, and if it follows it; NaN if invalid.
    Dated([f64; 2]),
}

impl Timestamp {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if !text.contains(':') {
            return None;
        }
        parse_iso_8601(text)
            .or_else(|| parse_clock(text))
            .or_else(|| {
                let (date, clock) = text.split_at(text[..text.find(':')?].rfind(' ')?);
                let seconds = match parse_clock(clock.trim())? {
                    Self::Number(minutes) => 60.0 * minutes,
                    clock => clock.to_numbers()[0],
                };
                let dates = parse_date(date.trim_end_matches([',', ' ']))?;
                Some(Self::Dated(dates.map(|midnight| midnight + seconds)))
            })
    }

    /// Its value in each order of day and month.
    pub(super) fn to_numbers(self) -> [f64; 2] {
        match self {
            Self::Number(value) | Self::Clock(value) => [value; 2],
            Self::Dated(values) => values,
        }
    }
}

fn count_seconds(time: DateTime) -> f64 {
    time.duration_since(EPOCH).as_secs_f64()
}

fn parse_iso_8601(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text.trim_end_matches(" UTC")).ok()?;
    let offset = pieces
        .to_numeric_offset()
        .map_or(0, |offset| offset.seconds());
    let seconds = count_seconds(pieces.date().to_datetime(pieces.time()?)) - f64::from(offset);
    Some(Timestamp::Dated([seconds; 2]))
}

/// Reads `h:mm:ss.f`, in which the hours may exceed 24, or two such fields.
fn parse_clock(text: &str) -> Option<Timestamp> {
    let text = text.to_ascii_lowercase().replace(',', ".");
    let digits = text.trim_end_matches(['a', 'p', 'm']).trim_end();
    let parse_field = |field: &str| {
        field
            .parse()
            .ok()
            .filter(|value: &f64| (0.0..1e9).contains(value))
    };
    let fields: Vec<f64> = digits.split(':').map(parse_field).collect::<Option<_>>()?;
    let hours = match text[digits.len()..].trim_start() {
        "" => fields[0],
        "am" => fields[0] % 12.0,
        "pm" => fields[0] % 12.0 + 12.0,
        _ => return None,
    };
    match fields[1..] {
        [minutes, seconds] => Some(Timestamp::Clock(3600.0 * hours + 60.0 * minutes + seconds)),
        [minutes] => Some(Timestamp::Number(60.0 * hours + minutes)),
        _ => None,
    }
}

/// The start of the day `text`, as in [`Timestamp::Dated`].
fn parse_date(text: &str) -> Option<[f64; 2]> {
    let text = text.replace(',', "").replace(['.', '-', ' '], "/");
    let formats = match (text.find('/')?, text.rsplit('/').next()?.len()) {
        _ if text.contains(char::is_alphabetic) => ["%d/%b/%Y", "%b/%d/%Y"],
        (4, _) => ["%Y/%m/%d"; 2],
        (_, 4) => ["%d/%m/%Y", "%m/%d/%Y"],
        _ => ["%d/%m/%y", "%m/%d/%y"],
    };
    let dates = formats.map(|format| {
        Date::strptime(format, &text).map_or(f64::NAN, |date| count_seconds(date.into()))
    });
    dates
        .iter()
        .any(|seconds| !seconds.is_nan())
        .then_some(dates)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        // From `date -u -d '2027-01-31 13:05:09' +%s`.
        let expected = 1_801_400_709.5;
        for text in [
            "2027-01-31T13:05:09.5Z",
            "2027-01-31 14:05:09.500+01:00",
            "31 Jan 2027 13:05:09.5",
            "2027/1/31 13:05:09.5",
            "31.01.2027 13:05:09,5",
            "1/31/27 1:05:09.5 PM",
        ] {
            let values = Timestamp::parse(text).unwrap().to_numbers();
            assert!(values.contains(&expected), "{text}: {values:?}");
        }
        assert_eq!(
            Timestamp::parse("25:00:01"),
            Some(Timestamp::Clock(90_001.0))
        );
        assert_eq!(Timestamp::parse("02:05.5"), Some(Timestamp::Number(125.5)));
        assert_eq!(Timestamp::parse("note: 3"), None);
    }
}
