//! Lockdown policies compared like with like: the same towns, under each of the two rules.
//!
//! ```
//! use treeforge_rollout::pandemic::compare;
//!
//! let comparison = compare(&[], 0..1)?;
//! let stage4 = &comparison.rows[4];
//! assert!(stage4.from_the_start.mean.value < -12.0);
//! println!("{comparison}");
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

use std::fmt;
use std::ops::Range;

use rayon::prelude::*;
use serde::Serialize;
use tabled::builder::Builder;
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Style};
use treeforge_envs::Plant;
use treeforge_envs::pandemic::{
    BASELINES, Baseline, Outbreak, OutbreakSummary, PAPER_TREE, Pandemic, Protocol,
};
use treeforge_policy::{Error, Policy, Result};

use super::{Outcome, PlantDescription, Score};

/// The paper's figure for its tree with two splits.
#[expect(clippy::approx_constant, reason = "a score, not π")]
const PAPER_TREE_PUBLISHED: f64 = -3.14;

/// The eight baselines, the paper's tree, and then the trees given.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    /// One a policy.
    pub rows: Vec<Row>,
}

/// One policy's results.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    /// Its name.
    pub name: String,
    /// Its mean return in the paper, if it stands there.
    pub published: Option<f64>,
    /// From day 0, in every town, as the paper ran its trees.
    pub from_the_start: Results,
    /// After the alarm, in the towns that have one within 31 days, as the paper's baselines ran.
    pub after_the_alarm: Results,
}

/// Means over towns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Results {
    /// How many towns counted.
    pub towns: usize,
    /// The return.
    pub mean: Estimate,
    /// The dead.
    pub deaths: Estimate,
    /// The most people who were critical on one day. The hospital has ten beds.
    pub peak_hospital_load: Estimate,
}

/// A mean, and its standard error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    /// The mean.
    pub value: f64,
    /// Its standard error.
    pub error: f64,
}

/// Runs the baselines, the paper's tree and the named `trees` in the towns `seeds`. Each tree may
/// be one for `Pandemic` or for `Pandemic-tested`.
pub fn compare(trees: &[(&str, &Policy)], seeds: Range<u64>) -> Result<Comparison> {
    let paper: Policy = PAPER_TREE.parse()?;
    let mut entries: Vec<_> = BASELINES
        .iter()
        .map(|baseline| {
            (
                baseline.name,
                Some(baseline.published),
                StagePolicy::Schedule(baseline),
            )
        })
        .collect();
    entries.push((
        "paper's tree",
        Some(PAPER_TREE_PUBLISHED),
        StagePolicy::from_policy(&paper)?,
    ));
    for &(name, policy) in trees {
        let stage_policy = StagePolicy::from_policy(policy)
            .map_err(|cause| Error::Invalid(format!("{name}: {cause}")))?;
        entries.push((name, None, stage_policy));
    }
    let row = |(name, published, stage_policy): (&str, _, StagePolicy<'_>)| {
        let evaluate_under = |protocol| {
            let towns = seeds.clone().into_par_iter();
            Results::from_summaries(
                &towns
                    .filter_map(|seed| stage_policy.run_episode(seed, protocol))
                    .collect::<Vec<_>>(),
            )
        };
        Row {
            name: name.to_owned(),
            published,
            from_the_start: evaluate_under(Protocol::FromTheStart),
            after_the_alarm: evaluate_under(Protocol::AfterTheAlarm),
        }
    };
    Ok(Comparison {
        rows: entries.into_iter().map(row).collect(),
    })
}

enum StagePolicy<'a> {
    Schedule(&'a Baseline),
    Tree(Pandemic, &'a Policy),
}

impl<'a> StagePolicy<'a> {
    fn from_policy(policy: &'a Policy) -> Result<Self> {
        let is_tested = policy.interface.inputs.len() <= Pandemic::TESTED.spec().inputs.len();
        let plant = if is_tested {
            Pandemic::TESTED
        } else {
            Pandemic::FULL
        };
        PlantDescription::from(plant.spec()).check_policy(policy)?;
        Ok(Self::Tree(plant, policy))
    }

    fn run_episode(&self, seed: u64, protocol: Protocol) -> Option<OutbreakSummary> {
        match *self {
            Self::Schedule(baseline) => {
                let mut schedule = baseline.schedule();
                Pandemic::FULL.run_episode(seed, protocol, |outbreak| schedule(outbreak.day()))
            }
            Self::Tree(plant, policy) => {
                let mut inputs = vec![0.0; policy.interface.inputs.len()];
                let controller = policy.controller();
                let mut state = controller.reset();
                plant.run_episode(seed, protocol, |outbreak: &Outbreak| {
                    let mut action = [0.0];
                    plant.observe(outbreak, &mut inputs);
                    controller.write_action(&mut state, &inputs, &mut action);
                    action[0] as usize
                })
            }
        }
    }
}

impl Results {
    fn from_summaries(summaries: &[OutbreakSummary]) -> Self {
        let estimate = |value: fn(&OutbreakSummary) -> f64| {
            let as_outcome = |summary| Outcome {
                episode_return: value(summary),
                ..Outcome::default()
            };
            let score = Score::from_outcomes(&summaries.iter().map(as_outcome).collect::<Vec<_>>());
            Estimate {
                value: score.mean,
                error: score.standard_error(),
            }
        };
        Self {
            towns: summaries.len(),
            mean: estimate(|summary| summary.episode_return),
            deaths: estimate(|summary| summary.dead.into()),
            peak_hospital_load: estimate(|summary| summary.peak_critical.into()),
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(2);
        write!(f, "{:.digits$} ± {:.digits$}", self.value, self.error)
    }
}

/// One Markdown table for each rule.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_table(f, "From day 0", |row| row.from_the_start)?;
        writeln!(f)?;
        self.write_table(f, "After the alarm", |row| row.after_the_alarm)
    }
}

impl Comparison {
    fn write_table(
        &self,
        f: &mut fmt::Formatter<'_>,
        rule: &str,
        results: fn(&Row) -> Results,
    ) -> fmt::Result {
        let title = format!(
            "{rule}, {} towns",
            self.rows.first().map_or(0, |row| results(row).towns)
        );
        let mut builder = Builder::new();
        builder.push_record([&title, "paper", "return", "deaths", "peak critical"]);
        for row in &self.rows {
            let results = results(row);
            builder.push_record([
                row.name.clone(),
                row.published
                    .map(|value| format!("{value:.2}"))
                    .unwrap_or_default(),
                results.mean.to_string(),
                format!("{:.1}", results.deaths),
                format!("{:.1}", results.peak_hospital_load),
            ]);
        }
        let mut table = builder.build();
        writeln!(
            f,
            "{}",
            table
                .with(Style::markdown())
                .modify(Columns::new(1..), Alignment::right())
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Conditions, Stepwise, compute_score};
    use super::*;

    #[test]
    fn a_trees_row_is_its_ordinary_score_on_either_plant() {
        let tested: Policy = "inputs c, dead, i, n, recovered, s, a  actions s0, s1, s2, s3, s4
            if recovered > 0 { if dead > 0 { s2 } else { s0 } } else { s3 }"
            .parse()
            .unwrap();
        let rows = compare(&[("tested", &tested)], 0..2).unwrap().rows;
        let plant = Stepwise::new(Pandemic::TESTED);
        let expected = compute_score(&plant, &tested, 0..2, &Conditions::exact(&plant)).unwrap();
        assert_eq!(rows[9].from_the_start.mean.value, expected.mean);
        assert_eq!(rows[9].from_the_start, rows[8].from_the_start);
        assert!(
            rows.iter()
                .all(|row| row.after_the_alarm.towns == rows[0].after_the_alarm.towns)
        );
    }
}
