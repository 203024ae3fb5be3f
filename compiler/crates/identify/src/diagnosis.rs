//! The warnings of a fit.

use crate::descent::{Candidate, restart_candidates};
use crate::log::Log;
use crate::problem::Problem;
use crate::results::get_column_name;
use crate::schedule::Sample;
use crate::uncertainty::Uncertainty;
use crate::{Estimate, Identification, RunFit, Status, round_significant};

/// A fit that explains less of an input's variance is poor.
const MIN_R_SQUARED: f64 = 0.8;
/// A cost within this much of the least is as good: the 95% point of χ² with one degree of freedom.
const COST_TOLERANCE: f64 = 3.84;

fn format_names(names: &[String]) -> String {
    let quoted: Vec<String> = names.iter().map(|name| format!("`{name}`")).collect();
    quoted.join(", ")
}

/// Each undetermined parameter with the unknowns that offset it, merged where they overlap.
pub(crate) fn find_combinations(
    problem: &Problem<'_>,
    estimates: &[Estimate],
    uncertainties: &[Uncertainty],
) -> Vec<Vec<String>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (unknown, Uncertainty { partners, .. }) in problem.unknowns.iter().zip(uncertainties) {
        let is_undetermined = (estimates.get(unknown.column))
            .is_some_and(|estimate| estimate.status == Status::Undetermined);
        if !is_undetermined || partners.is_empty() {
            continue;
        }
        let mut group: Vec<usize> = (partners.iter().map(|&local| problem.unknowns[local].column))
            .chain([unknown.column])
            .collect();
        let overlapping: Vec<Vec<usize>> = (groups.extract_if(.., |other| {
            other.iter().any(|column| group.contains(column))
        }))
        .collect();
        group.extend(overlapping.concat());
        group.sort_unstable();
        group.dedup();
        groups.push(group);
    }
    let name_columns = |group: Vec<usize>| {
        group
            .into_iter()
            .map(|column| get_column_name(problem, column).to_owned())
            .collect()
    };
    groups.into_iter().map(name_columns).collect()
}

pub(crate) fn check_logs(
    problem: &Problem<'_>,
    logs: &[Log],
    outliers: &[(usize, Sample)],
) -> Vec<String> {
    let (mut warnings, mut first_run) = (Vec::new(), 0);
    for log in logs {
        let path = log.origin.display();
        warnings.extend(
            log.warnings
                .iter()
                .map(|warning| format!("{path}: {warning}")),
        );
        let runs = first_run..first_run + log.runs.len();
        let mut outliers = outliers.iter().filter(|(run, _)| runs.contains(run));
        if let Some((run, sample)) = outliers.next() {
            warnings.push(format!(
                "{path}: isolated outliers that the fit ignores: {} (first: row {}, where `{}` is {})",
                1 + outliers.count(),
                log.runs[run - first_run].row_numbers[sample.row as usize],
                problem.template.interface.inputs[problem.channels[sample.channel as usize].input].name,
                sample.reading
            ));
        }
        first_run = runs.end;
    }
    warnings
}

pub(crate) fn check_parameters(identification: &Identification) -> Vec<String> {
    let mut warnings: Vec<String> = (identification.combinations.iter())
        .map(|names| format!("the logs determine only a combination of {}; give one of them its known value, or log a test that separates them", format_names(names)))
        .collect();
    for Estimate {
        name,
        value,
        status,
        ..
    } in &identification.parameters
    {
        let is_in_combination = identification
            .combinations
            .iter()
            .any(|names| names.contains(name));
        warnings.extend(match status {
            Status::NoEffect => Some(format!("the logs cannot determine `{name}`, which has no effect on the logged inputs; it is set to {value}")),
            Status::Undetermined if !is_in_combination => Some(format!("the logs cannot determine `{name}`: values far from {value} fit as well")),
            Status::AtBound => Some(format!("`{name}` is at a bound; widen its bounds, unless they are physical limits")),
            _ => None,
        });
    }
    warnings
}

/// Names each random `param` or `state` that some run needs at or beyond the end of its range.
pub(crate) fn check_draws(problem: &Problem<'_>, point: &[f64], runs: &[RunFit]) -> Vec<String> {
    let mut warnings = Vec::new();
    let draws = (problem.unknowns.iter().enumerate())
        .filter(|(_, unknown)| unknown.column >= problem.template.parameters.len());
    for (local, unknown) in draws {
        let name = get_column_name(problem, unknown.column);
        let is_outside = |&run: &usize| {
            (point[problem.get_index(run, local)] - unknown.center).abs() >= unknown.width / 2.0
        };
        if let Some(run) = (0..runs.len()).find(is_outside).map(|run| &runs[run])
            && let Some((_, value)) = run.values.iter().find(|(other, _)| other == name)
        {
            warnings.push(format!("{}: `{name}` is {value}, at or beyond the end of the range that the plant draws it from", run.name));
        }
    }
    warnings
}

/// Reports a distant optimum that fits as well, as when two time constants can swap.
pub(crate) fn check_other_optima(
    problem: &Problem<'_>,
    best: &Candidate,
    uncertainties: &[Uncertainty],
    mut optima: Vec<Candidate>,
) -> Vec<String> {
    restart_candidates(problem, &mut optima, usize::MAX);
    let describe_differences = |optimum: &Candidate| {
        let shared = problem
            .unknowns
            .iter()
            .zip(uncertainties)
            .skip(problem.own_count);
        let differences: Vec<String> = (shared.zip(best.point.iter().zip(&optimum.point)))
            .filter(|((unknown, uncertainty), (a, b))| {
                let (error, radius) = (uncertainty.standard_error, unknown.get_linear_radius());
                error <= radius && (*a - *b).abs() > (5.0 * error).max(0.1 * radius)
            })
            .map(|((unknown, _), (_, &coordinate))| {
                let value = round_significant(unknown.compute_value(coordinate), 4);
                format!("`{}` = {value}", get_column_name(problem, unknown.column))
            })
            .collect();
        (!differences.is_empty()).then(|| {
            format!(
                "another solution fits the logs as well: {}; narrow the bounds to choose one",
                differences.join(", ")
            )
        })
    };
    let equivalent_optima = optima
        .iter()
        .filter(|optimum| optimum.cost < best.cost + COST_TOLERANCE);
    equivalent_optima
        .filter_map(describe_differences)
        .take(1)
        .collect()
}

/// Reports a fit that depends on the error of the integration.
pub(crate) fn check_integration(problem: &Problem<'_>, best: &Candidate) -> Vec<String> {
    let points = std::slice::from_ref(&best.point);
    let finer_costs = (problem.template.finer_program())
        .map(|program| problem.compute_program_costs(program, points, usize::MAX));
    // A weighted residual is about 1, so the second term is the cost that the noise explains.
    let is_coarse = |costs: &Vec<f64>| {
        (costs[0] - best.cost).abs() > 0.2 * best.cost.max(problem.list_samples().count() as f64)
    };
    let warning = "the fit changes with twice the integration steps, so the step is too coarse for these parameters; raise `substeps`";
    Vec::from_iter(finer_costs.filter(is_coarse).map(|_| warning.to_owned()))
}

pub(crate) fn check_residuals(
    problem: &Problem<'_>,
    identification: &Identification,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for (index, (input, channel)) in identification
        .inputs
        .iter()
        .zip(&problem.channels)
        .enumerate()
    {
        let name = &input.name;
        if input.sample_count == 0 {
            warnings.push(format!(
                "the column of `{name}` holds no reading, so it is not fitted"
            ));
        }
        if let Some(r_squared) = input
            .r_squared
            .filter(|&r_squared| r_squared < MIN_R_SQUARED && channel.depends_on_parameters)
        {
            warnings.push(format!(
                "the simulation explains only {:.0}% of the variance of `{name}`; unless the rest is noise, check the equations, the bounds and the log's units",
                100.0 * r_squared.max(0.0)
            ));
        }
        let threshold = (4.0 * input.rmse).max(0.1 * channel.scale);
        let find_mismatch = |run: &RunFit| {
            let &[time, reading, prediction] = run.samples[index].first()?;
            (time == 0.0 && (reading - prediction).abs() > threshold).then(|| {
                let [reading, prediction] = [reading, prediction].map(|value| round_significant(value, 4));
                format!("{}: `{name}` starts at {reading}, but the simulation at {prediction}; a `state` that starts at `uniform(low, high)` is fitted to each run", run.name)
            })
        };
        warnings.extend(identification.runs.iter().find_map(find_mismatch));
    }
    warnings
}
