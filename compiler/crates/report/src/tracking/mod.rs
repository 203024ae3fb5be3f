//! How a signal follows its set point: overshoot, settling time and steady error.

mod loops;
mod response;

pub(super) use self::loops::ControlLoop;
pub use self::loops::TrackedSignal;
use self::response::{
    BAND_FRACTION, MIN_HOLD_STEPS, Response, Series, compute_median, find_median_and_max,
};
use super::analysis_context::AnalysisContext;
use super::baseline::Comparison;
use super::chart::{
    ACCENT_COLOUR, Axis, DATA_COLOUR, Mark, Point, TEXT_COLOUR, build_step_line, render_chart,
    render_legend,
};
use super::page::{
    Html, format_count, format_percent, format_significant, render_card, render_paired_table,
    truncate_text,
};
use super::{Analysis, Finding};

const MAX_DETECTED_LOOPS: usize = 4;
/// The overshoot of a step of fewer bands is not given as a percentage, since noise dominates it.
const MIN_STEP_BANDS: f64 = 4.0;

/// The named loops, or else the detected ones.
pub(super) fn analyze_tracking(
    context: &AnalysisContext<'_>,
    comparison: Option<&Comparison>,
) -> Analysis {
    let mut loops = context.named_loops.clone();
    if loops.is_empty() {
        loops = loops::detect_loops(context.policy, &context.recording);
        loops.truncate(MAX_DETECTED_LOOPS);
    }
    let analyze = |control_loop| analyze_loop(context, comparison, control_loop);
    let (findings, cards): (Vec<_>, Vec<_>) = loops.iter().map(analyze).unzip();
    Analysis {
        findings,
        html: Html::from_iter(cards),
    }
}

/// The median and the worst of each figure over some step responses, as text.
struct Figures {
    overshoot: [String; 2],
    relative_overshoot: [String; 2],
    settling_time: [String; 2],
    steady_error: [String; 2],
    settled_count: usize,
    response_count: usize,
    rms_error: f64,
}

impl Figures {
    fn measure(context: &AnalysisContext<'_>, series: &[Series], band: f64) -> Self {
        let responses: Vec<Response<'_>> = series.iter().flat_map(Series::iter_responses).collect();
        let summarize = |measure: &dyn Fn(Response<'_>) -> Option<f64>,
                         format: &dyn Fn(f64) -> String| {
            find_median_and_max(responses.iter().copied().filter_map(measure))
                .map_or(["–".into(), "–".into()], |(median, max)| {
                    [median, max].map(format)
                })
        };
        let format_value = |value| format_significant(value, 3);
        let compute_relative_overshoot = |response: Response<'_>| {
            let step = response.step_size().abs();
            (step > MIN_STEP_BANDS * band).then(|| response.compute_overshoot() / step)
        };
        let compute_settling_steps = |response: Response<'_>| {
            Some((response.find_settling_steps(band)).map_or(f64::INFINITY, |steps| steps as f64))
        };
        let format_settling_time = |steps: f64| match steps.is_finite() {
            true => context.format_duration(steps),
            false => "not settled".into(),
        };
        let squares = || {
            series
                .iter()
                .flat_map(|series| &series.samples)
                .map(|(a, b)| (a - b) * (a - b))
        };
        Self {
            overshoot: summarize(
                &|response| Some(response.compute_overshoot()),
                &format_value,
            ),
            relative_overshoot: summarize(&compute_relative_overshoot, &format_percent),
            settling_time: summarize(&compute_settling_steps, &format_settling_time),
            steady_error: summarize(
                &|response| Some(response.compute_steady_error()),
                &format_value,
            ),
            settled_count: responses
                .iter()
                .filter_map(|response| response.find_settling_steps(band))
                .count(),
            response_count: responses.len(),
            rms_error: (squares().sum::<f64>() / squares().count() as f64).sqrt(),
        }
    }

    fn list_rows(&self) -> Vec<[String; 2]> {
        let format_pair = |[median, worst]: &[String; 2]| format!("{median} ({worst})");
        let rows = [
            ("Overshoot", format_pair(&self.overshoot)),
            (
                "Overshoot, of the step",
                format_pair(&self.relative_overshoot),
            ),
            ("Settling time", format_pair(&self.settling_time)),
            (
                "Settled responses",
                format!("{} of {}", self.settled_count, self.response_count),
            ),
            ("Steady error", format_pair(&self.steady_error)),
            ("RMS error", format_significant(self.rms_error, 3)),
        ];
        rows.map(|(label, value)| [label.to_owned(), value]).into()
    }
}

/// The loop's finding, and its cards.
fn analyze_loop(
    context: &AnalysisContext<'_>,
    comparison: Option<&Comparison>,
    control_loop: &ControlLoop,
) -> (Finding, Html) {
    let other_recording = comparison.map(|comparison| &comparison.recording);
    let count = other_recording.unwrap_or(&context.recording).episodes.len();
    let series = control_loop.collect_series(&context.recording, count);
    let other_series =
        other_recording.map(|recording| control_loop.collect_series(recording, count));
    let names = &control_loop.names;
    let band = names.band.unwrap_or_else(|| {
        let step = compute_median(&series, |response| response.step_size().abs());
        // The band on the page is the one that is applied.
        (format_significant(BAND_FRACTION * step.unwrap_or(0.0), 2).parse()).unwrap_or(0.0)
    });
    let figures = Figures::measure(context, &series, band);
    let other_figures = other_series
        .as_ref()
        .map(|series| Figures::measure(context, series, band));

    let [signal, setpoint] = [&names.signal, &names.setpoint].map(|name| truncate_text(name, 40));
    let finding = match figures.response_count {
        0 => format!(
            "{signal} follows {setpoint} with an RMS error of {}; no set point is held for {MIN_HOLD_STEPS} steps.",
            format_significant(figures.rms_error, 3)
        ),
        response_count => format!(
            "In the median of {}, {signal} overshoots {setpoint} by {}, has a steady error of {}, and {}.",
            format_count(response_count, "step response"),
            figures.overshoot[0],
            figures.steady_error[0],
            match 2 * figures.settled_count > response_count {
                true => format!("settles to ±{band} in {}", figures.settling_time[0]),
                false => format!("does not settle to ±{band}"),
            },
        ),
    };
    let band_origin = match names.band {
        Some(_) => String::new(),
        None => format!(
            ", which is {} of the median step",
            format_percent(BAND_FRACTION)
        ),
    };
    let caption = format!(
        "The median (and the worst) in the first {}, in the units of {signal}. A response lasts while the set point is \
         constant, and its step is the error at its start. It has settled once the error stays within \
         ±{band}{band_origin}. The steady error is the mean over its last quarter. `report --track` names another \
         signal or band.",
        format_count(count, "episode")
    );
    let table = render_paired_table(
        figures.list_rows(),
        other_figures.as_ref().map(Figures::list_rows),
    );
    let cards = [
        plot_response(
            context,
            [&signal, &setpoint],
            &series,
            other_series.as_deref(),
        ),
        render_card(&format!("Step responses of {signal}"), [table], &caption),
    ];
    (("Tracking", finding), Html::from_iter(cards))
}

/// The episode with the median return among `series`.
fn plot_response(
    context: &AnalysisContext<'_>,
    [signal, setpoint]: [&str; 2],
    series: &[Series],
    other_series: Option<&[Series]>,
) -> Html {
    let seeds: Vec<usize> = context
        .rank_seeds()
        .into_iter()
        .filter(|&seed| seed < series.len())
        .collect();
    let seed = seeds[seeds.len() / 2];
    let (time_title, step_time) =
        (context.period()).map_or(("step", 1.0), |period| ("time, in seconds", period.into()));
    let build_line = |series: &[Series], select: fn(&(f64, f64)) -> f64| -> Vec<Point> {
        let times = (0..).map(|step| f64::from(step) * step_time);
        times.zip(series[seed].samples.iter().map(select)).collect()
    };
    let setpoints = build_step_line(&build_line(series, |sample| sample.1));
    let mut lines = vec![
        (
            build_line(series, |sample| sample.0),
            DATA_COLOUR,
            2,
            "this policy",
        ),
        (setpoints, TEXT_COLOUR, 1, setpoint),
    ];
    lines.extend(other_series.map(|series| {
        (
            build_line(series, |sample| sample.0),
            ACCENT_COLOUR,
            1,
            "baseline",
        )
    }));
    let points = || lines.iter().flat_map(|line| &line.0);
    let x = Axis::between(
        time_title,
        0.0,
        points().fold(0.0, |end, point| point.0.max(end)),
    );
    let y = Axis::around(signal, points().map(|point| point.1));
    let legend = render_legend(lines.iter().map(|line| (line.1, line.3.to_owned())));
    let marks =
        (lines.into_iter()).map(|(points, colour, width, _)| Mark::Line(points, colour, width));
    render_card(
        &format!("How {signal} follows {setpoint}"),
        [render_chart(&x, &y, marks), legend],
        &format!(
            "Seed {seed}, which has the median return of the first {}.",
            format_count(series.len(), "episode")
        ),
    )
}
