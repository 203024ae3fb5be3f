//! One column of a trace: its numbers, and statistics on its other cells.

use super::numbers::Cell;

/// The number of distinct texts of a column that are kept.
const MAX_TEXT_SAMPLES: usize = 4;
/// With this many numbers, a few recurring words in a column are status codes of a sensor.
const MIN_READING_COUNT: usize = 10;

/// One named quantity of a [`Trace`](super::Trace).
#[derive(Clone, Debug, Default)]
pub struct Column {
    pub(super) name: String,
    heading: String,
    /// NaN where a cell holds no number. Empty until the first number, so text costs no memory.
    values: Vec<f64>,
    /// Includes the booleans.
    number_count: usize,
    boolean_count: usize,
    /// Cells that are meant as numbers but cannot be read: ambiguous, or with a unit.
    malformed_count: usize,
    text_count: usize,
    text_samples: Vec<String>,
    /// The position and content of the first cell that holds no number.
    first_fault: Option<String>,
    /// The same for the first cell whose mark may be a decimal mark or a thousands separator.
    first_ambiguity: Option<String>,
    /// Whether the file declares it as text, even where it holds digits.
    pub(super) is_declared_text: bool,
}

impl Column {
    pub(super) fn new(heading: &str) -> Self {
        Self {
            heading: heading.to_owned(),
            ..Self::default()
        }
    }

    /// Its heading, in the letters, digits and `_` that a policy or a template can use. No other
    /// column has this name, unless it is empty.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its heading as the file spells it.
    pub fn heading(&self) -> &str {
        &self.heading
    }

    /// Its values, if every cell holds a finite number.
    pub fn values(&self) -> Option<&[f64]> {
        self.first_fault.is_none().then_some(&self.values)
    }

    /// One value per step, NaN where the cell holds no number. Empty if no cell holds one.
    pub fn values_with_gaps(&self) -> &[f64] {
        &self.values
    }

    pub(crate) fn number_count(&self) -> usize {
        self.number_count
    }

    /// The number of cells that are meant as numbers, readable or not.
    pub fn reading_count(&self) -> usize {
        self.number_count + self.malformed_count
    }

    /// Whether every cell is a missing value.
    pub fn is_empty(&self) -> bool {
        self.reading_count() + self.text_count == 0
    }

    /// The position and content of the first cell that holds no number.
    pub fn first_error(&self) -> Option<&str> {
        self.first_fault.as_deref()
    }

    /// The position and content of the first cell that can be read as two different numbers.
    pub fn first_ambiguity(&self) -> Option<&str> {
        self.first_ambiguity.as_deref()
    }

    /// Whether the file declares its values as text.
    pub fn is_declared_text(&self) -> bool {
        self.is_declared_text
    }

    /// The first distinct texts.
    pub fn text_samples(&self) -> &[String] {
        &self.text_samples
    }

    /// Whether its cells are meant as numbers, however many are missing or unreadable.
    pub fn is_quantity(&self) -> bool {
        let reading_count = self.reading_count();
        if reading_count == self.boolean_count {
            // `off` is also a member of categories such as `off`, `eco`, `boost`.
            return reading_count > 10 * self.text_count;
        }
        reading_count > self.text_count
            || reading_count >= MIN_READING_COUNT && self.text_samples.len() < MAX_TEXT_SAMPLES
    }

    /// Sets the cell of `step`, which follows the steps set so far. `describe_error` is called
    /// for the first cells that hold no number.
    #[inline]
    pub(super) fn push(
        &mut self,
        step: usize,
        cell: Cell<'_>,
        describe_error: impl Fn() -> String,
    ) {
        if let Some(value) = cell.value() {
            self.values.resize(step, f64::NAN);
            self.values.push(value);
            self.number_count += 1;
            self.boolean_count += usize::from(matches!(cell, Cell::Boolean(_)));
            return;
        }
        self.first_fault.get_or_insert_with(&describe_error);
        match cell {
            Cell::Ambiguous => {
                self.malformed_count += 1;
                self.first_ambiguity.get_or_insert_with(describe_error);
            }
            Cell::WithUnit => self.malformed_count += 1,
            Cell::Text(text) => {
                self.text_count += 1;
                let samples = &mut self.text_samples;
                if samples.len() < MAX_TEXT_SAMPLES && !samples.iter().any(|known| known == text) {
                    samples.push(text.to_owned());
                }
            }
            _ => {}
        }
    }

    /// Pads the values of a column whose last cells hold no number.
    pub(super) fn finish(&mut self, step_count: usize) {
        if self.number_count > 0 {
            self.values.resize(step_count, f64::NAN);
        }
    }
}
