//! Groups rows into runs, and puts each run in the order of time.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};

use super::Run;
use super::timestamp::{DAY_SECONDS, Timestamp};

/// The rows with one label in the `run` column.
#[derive(Default)]
struct Group {
    /// Each row's time, in each order of day and month.
    times: [Vec<f64>; 2],
    row_numbers: Vec<u64>,
    values: Vec<f64>,
    /// The length of the days that a time of day has passed.
    day_offset: f64,
}

#[derive(Default)]
pub(super) struct RunCollector {
    groups: Vec<Group>,
    group_indices: HashMap<String, usize>,
    current_group: usize,
    time_form: Option<Discriminant<Timestamp>>,
}

impl RunCollector {
    /// Whether the cells state their unit, so that the times are seconds.
    pub(super) fn has_clock_times(&self) -> bool {
        self.time_form != Some(discriminant(&Timestamp::Number(0.0)))
    }

    /// Adds a row. An empty `label` continues the run of the previous row.
    pub(super) fn push_row(
        &mut self,
        label: &str,
        row_number: u64,
        time: Timestamp,
        values: &[f64],
    ) -> Result<(), String> {
        if *self.time_form.get_or_insert(discriminant(&time)) != discriminant(&time) {
            return Err(format!(
                "row {row_number} writes its time in another format than the first row"
            ));
        }
        if !label.is_empty() || self.groups.is_empty() {
            self.current_group = self.group_indices.get(label).copied().unwrap_or_else(|| {
                self.group_indices
                    .insert(label.to_owned(), self.groups.len());
                self.groups.push(Group::default());
                self.groups.len() - 1
            });
        }
        let group = &mut self.groups[self.current_group];
        if let (Timestamp::Clock(seconds), Some(previous)) = (time, group.times[0].last())
            && (0.9 * DAY_SECONDS..DAY_SECONDS).contains(&(previous - group.day_offset - seconds))
        {
            group.day_offset += DAY_SECONDS;
        }
        for (times, time) in group.times.iter_mut().zip(time.to_numbers()) {
            times.push(time + group.day_offset);
        }
        group.row_numbers.push(row_number);
        group.values.extend(values);
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Vec<Run>, String> {
        let mut runs = Vec::new();
        for group in &self.groups {
            group.split_runs(&mut runs)?;
        }
        Ok(runs)
    }
}

impl Group {
    /// The times in the order of day and month that makes the log shorter: in the other order,
    /// midnight takes a month.
    fn select_times(&self) -> Result<&[f64], String> {
        let measure_length =
            |times: &[f64]| -> f64 { times.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum() };
        (self.times.iter())
            .filter(|times| !times.iter().any(|time| time.is_nan()))
            .min_by(|a, b| measure_length(a).total_cmp(&measure_length(b)))
            .map(Vec::as_slice)
            .ok_or_else(|| {
                "some dates have the day first, and some the month; write them as in `2027-01-31`"
                    .to_owned()
            })
    }

    fn split_runs(&self, runs: &mut Vec<Run>) -> Result<(), String> {
        let times = self.select_times()?;
        let field_count = self.values.len() / times.len();
        let mut order: Vec<usize> = (0..times.len()).collect();
        if times.is_sorted_by(|a, b| a >= b) && times[0] > times[times.len() - 1] {
            order.reverse();
        }
        let mut start_time = times[order[0]];
        let mut run = Run::default();
        for index in order {
            let (time, row_number) = (times[index], self.row_numbers[index]);
            if let Some(&previous) = run.times.last()
                && time - start_time < previous
            {
                // A restarted logger's first row may be slightly later than the previous run's.
                if time - start_time > 0.05 * previous || run.times.len() < 3 {
                    return Err(format!(
                        "the time decreases at row {row_number}; sort the rows by time, or label separate runs in a column `run`"
                    ));
                }
                runs.push(std::mem::take(&mut run));
                start_time = time;
            }
            run.times.push(time - start_time);
            run.row_numbers.push(row_number);
            run.values
                .extend(&self.values[index * field_count..][..field_count]);
        }
        runs.push(run);
        Ok(())
    }
}
