//! `let` lines, slew limits and sketches: their text and their meaning.

use super::*;

const OUTPUTS: &str = "inputs x, y\noutputs u in [-100, 100]\n";

/// The first number that the plant receives for each `x`.
fn run_sequence(text: &str, sequence: &[f32]) -> Vec<f32> {
    let policy: Policy = text.parse().unwrap();
    let controller = policy.controller();
    let mut state = controller.reset();
    let step = |&x: &f32| {
        let mut action = [0.0];
        controller.write_action(&mut state, &[x, 0.0], &mut action);
        action[0]
    };
    sequence.iter().map(step).collect()
}

#[test]
fn each_form_has_its_value_and_survives_a_bad_reading() {
    let sequence = [f32::NAN, 4.0, 8.0, f32::INFINITY, -2.0];
    for (form, expected) in [
        ("2*x + 1 in [-1, 10]", [0.0, 9.0, 10.0, 10.0, -1.0]),
        ("accumulate(x) in [1, 11]", [1.0, 5.0, 11.0, 11.0, 9.0]),
        ("accumulate(x, 3) in [-9, 9]", [0.0, 3.0, 6.0, 6.0, 4.0]),
        ("lowpass(x, 0.25)", [0.0, 4.0, 5.0, 5.0, 3.25]),
        ("diff(x)", [0.0, 0.0, 4.0, 4.0, -10.0]),
    ] {
        let text = format!("{OUTPUTS}let value = {form}\nu = value");
        assert_eq!(run_sequence(&text, &sequence), expected, "{form}");
    }
}

#[test]
fn slew_and_previous_start_from_the_value_nearest_to_zero() {
    let text = "inputs x, y outputs u in [2, 9] slew 3 let old = previous(u) u = x + old";
    assert_eq!(run_sequence(text, &[9.0, 1.0, -9.0]), [5.0, 6.0, 3.0]);
}

#[test]
fn dwell_counts_the_actions_that_the_plant_received() {
    let policy: Policy = "inputs x actions off, on  let was_on = previous(on)
        let dwell = dwell_steps() in [0, 3]  if x > 0 { on } else { off }"
        .parse()
        .unwrap();
    let controller = policy.controller();
    let mut state = controller.reset();
    let mut values: Vec<f32> = Vec::new();
    for (x, overrides) in [(1.0, 0), (1.0, 1), (1.0, 1), (0.0, 0), (0.0, 0), (0.0, 0)] {
        controller.step(&mut state, &[x]);
        values.extend(state.let_values());
        (0..overrides).for_each(|_| controller.set_outputs(&mut state, &[0.0]));
    }
    let expected = [0, 0, 1, 1, 0, 1, 0, 2, 0, 3, 0, 3].map(|value| value as f32);
    assert_eq!(values, expected);
}

#[test]
fn the_text_reads_back_the_same_and_the_new_words_are_not_reserved() {
    for text in [
        "env Tank\nperiod 0.5\ninputs a, b\noutputs u in [0, 1] slew 0.2, n in [0, 5] integer slew 1\n\n\
         let e = a - b + 2\nlet c = 3*e in [-1, 1]\nlet i = accumulate(e, 1.75) in [-58, 210]\n\
         let d = diff(a)\nlet f = lowpass(d, 0.68)\nlet p = previous(n)\n\nu = c + i + f, n = p\n",
        "inputs let, period\nactions let, in\n\nlet slew = period + 1\n\nin\n",
        "inputs let\noutputs let in [0, 1], slew in [0, 1]\n\nlet = let, slew = 1\n",
        "inputs a\noutputs slew in [0, 1]\n\nslew = a\n",
    ] {
        let policy: Policy = text.parse().unwrap();
        policy.validate().unwrap();
        assert_eq!(policy.to_string(), text);
    }
}

#[test]
fn an_invalid_line_or_hole_is_rejected_at_its_position() {
    for (lines, marked, cause) in [
        ("let a = x + b\nlet b = a\nu = a", "b", "cycle"),
        ("let a = a\nu = a", "a", "cycle"),
        ("let a = lowpass(x, 1.5)\nu = a", "1.5", "alpha"),
        ("let a = lowpass(x, 0)\nu = a", "0", "alpha"),
        ("let a = lowpass(x, ?(2, 3))\nu = a", "?(2, 3)", "alpha"),
        (
            "let a = lowpass(diff(x), 1)\nu = a",
            "diff",
            "whole right side",
        ),
        ("let a = acumulate(x)\nu = a", "acumulate", "`accumulate`?"),
        ("let a = accumulate(x)\nu = a", "u", "range"),
        (
            "let a = accumulate(x, -1) in [0, 1]\nu = a",
            "-1",
            "max_increment",
        ),
        ("let a = x in [?(5, 6), 2]\nu = a", "[?(5, 6), 2]", "empty"),
        (
            "let a = dwell_steps() in [0, 4]\nu = a",
            "dwell_steps",
            "outputs",
        ),
        ("let a = 2 x\nu = a", "x", "`*`"),
        ("let x = y\nu = x", "x", "already names"),
        ("u = ?(3, 1)*x", "?(3, 1)", "no number"),
        ("slew 0\nu = x", "slew 0", "greater than 0"),
    ] {
        let text = format!("{OUTPUTS}{lines}");
        let Err(Error::Syntax(error)) = Sketch::parse(&text, "test") else {
            panic!("{lines} was accepted");
        };
        assert_eq!(&text[error.span.clone()], marked, "{error}");
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_sketch_locates_each_hole_and_is_not_a_policy() {
    let text = "inputs x, y outputs u in [0, 9], v in [0, 9]
        let a = accumulate(?(30)*x - ?(1, 3)*y, ?) in [?, -4]
        if x - ?*a > ?(2) { ? } else { v = 1 + ?(7)*a, u = 0 }";
    let sketch = Sketch::parse(text, "test").unwrap();
    sketch.policy.validate().unwrap();
    let mut law = sketch.policy.to_law();
    let mut get_value = |hole: &Hole| *law.get_constant_mut(hole.location).unwrap();
    let values = Vec::from_iter(sketch.holes.iter().map(&mut get_value));
    assert_eq!(values, [30.0, -2.0, 1.0, -4.0, -1.0, 2.0, 7.0]);
    assert_eq!(sketch.holes[1].bounds, Range::around(-2.0, 1.0));
    assert_eq!(sketch.open_leaves, [1]);
    let error = text.parse::<Policy>().unwrap_err().to_string();
    assert!(error.contains("sketch"), "{error}");
}

#[test]
fn simplifying_uses_the_ranges_of_lines_and_removes_unused_ones() {
    let parse = |lines| format!("{OUTPUTS}{lines}").parse::<Policy>().unwrap();
    let policy = parse(
        "let unused = diff(y) let a = x in [0, 1] let b = diff(x) let c = lowpass(b, 1)
         if a > 2 { u = unused } else { u = c }",
    );
    let expected = parse("let b = diff(x) let c = lowpass(b, 1) u = c");
    assert_eq!(simplify::exact(&policy), expected);
}
