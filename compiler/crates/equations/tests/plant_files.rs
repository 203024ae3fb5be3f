//! The meaning of `.plant` files, and their error messages.

use treeforge_equations::{
    Constraint, CoupledEpisode, Episode, MAX_NESTING, Operand, PlantFile, PlantTemplate,
};

const HEADER: &str = "period 0.5\nmax_steps 100\noutputs u in [-10, 10]\n";

fn parse_plant(lines: &str) -> PlantFile {
    PlantFile::parse(&format!("{HEADER}{lines}"), "test.plant")
        .unwrap_or_else(|error| panic!("{error}"))
}

/// The first input at the start and after each step, and each step's reward.
fn run_plant(lines: &str, commands: &[f32]) -> (Vec<f32>, Vec<f32>) {
    let plant = parse_plant(lines);
    let mut episode = Episode::new(&plant.equations, 1);
    let (mut inputs, mut rewards) = (vec![episode.inputs[0]], Vec::new());
    for &command in commands {
        rewards.push(episode.step(&[command]).reward);
        inputs.push(episode.inputs[0]);
    }
    (inputs, rewards)
}

#[test]
fn expressions_have_their_usual_values() {
    for (expression, expected) in [
        ("1 + 2*3 - 4/8", 6.5),
        ("-2^2", -4.0),
        ("2^3^2", 512.0),
        ("2^-2 + 9^0.5 + 3^5", 246.25),
        ("8 - 2 - 1", 5.0),
        ("-7 % 3 + mod(7, -3)", 0.0),
        ("1 < 2 and not 3 <= 2 or 0", 1.0),
        ("(2 > 1) + (2 >= 3) + (1 == 1) + (1 != 1)", 2.0),
        ("if 0 { 1 } else if 2 { 3 } else { 4 }", 3.0),
        ("min(3, 1, 2) + MAX(1, 5) + clamp(9, 0, 2)", 8.0),
        (
            "interp(1.75, [0, 1, 2], [0, 10, -10]) + interp(9, [0, 1], [1, 2,])",
            -3.0,
        ),
        ("log10(1000) + log2(8) + ln(exp(2)) + hypot(3, 4)", 13.0),
        ("cosh(1) - sinh(1)", (-1.0_f32).exp()),
        ("atan2(1, -1) / pi + period", 1.25),
        ("1 +\n  2\n  - 4 # continued", -1.0),
    ] {
        let (inputs, _) = run_plant(&format!("input y = {expression}\nreward 0"), &[]);
        assert!(
            (inputs[0] - expected).abs() <= 1e-6 * expected.abs(),
            "{expression}: {inputs:?}"
        );
    }
}

#[test]
fn next_lines_read_the_old_state_and_the_reward_reads_the_new_one() {
    let lines = "input y = a\nreward total + 100*time\nlet total = 10*a + b\nstate a = 1\nstate b = 2\nnext a = b\nnext b = a + u";
    assert_eq!(
        run_plant(lines, &[5.0, 0.0]),
        (vec![1.0, 2.0, 6.0], vec![76.0, 162.0])
    );
}

#[test]
fn der_lines_are_integrated_to_fourth_order_with_other_states_held() {
    let compute_error = |substeps: u32| {
        let lines = format!(
            "substeps {substeps}\nstate x = 1\nstate k = 2\nlet rate = k*time - 3*x\nder x = rate\nnext k = 99\ninput y = x\nreward 0"
        );
        let exact = (1.0 + 2.0 / 9.0) * (-1.5_f32).exp() + 1.0 / 3.0 - 2.0 / 9.0;
        (run_plant(&lines, &[0.0]).0[1] - exact).abs()
    };
    let ratio = compute_error(4) / compute_error(8);
    assert!(
        compute_error(8) < 1e-5 && (14.0..22.0).contains(&ratio),
        "{ratio}"
    );
}

#[test]
fn delays_count_from_the_step_that_reads_them() {
    let commands = [1.0, 2.0, 3.0, 4.0];
    let run = |lines: &str| run_plant(&format!("state x = 7\nnext x = u\n{lines}"), &commands);
    assert_eq!(
        run("input y = delay(u, 1)\nreward delay(u, 1)"),
        (vec![0.0, 1.0, 2.0, 3.0, 4.0], vec![0.0, 1.0, 2.0, 3.0])
    );
    assert_eq!(
        run("input y = delay(x, 2)\nreward delay(u, 0)"),
        (vec![0.0, 0.0, 7.0, 1.0, 2.0], commands.to_vec())
    );
    assert_eq!(
        run("input y = delay(x, 0)\nreward delay(u, 1.25)"),
        (vec![7.0, 1.0, 2.0, 3.0, 4.0], vec![0.0, 0.75, 1.75, 2.75])
    );
    assert_eq!(
        run("state z = 0\nder z = delay(x, 1)\ninput y = z\nreward 0").0,
        [0.0, 0.0, 3.5, 4.0, 5.0]
    );
}

#[test]
fn a_delay_may_differ_between_episodes() {
    let plant =
        parse_plant("param lag = floor(uniform(0, 4))\ninput y = lag\nreward delay(u, lag)");
    let mut counts = [0; 4];
    for seed in 0..200 {
        let mut episode = Episode::new(&plant.equations, seed);
        let lag = episode.inputs[0];
        counts[lag as usize] += 1;
        for command in (1..7).map(|step| step as f32) {
            assert_eq!(episode.step(&[command]).reward, (command - lag).max(0.0));
        }
    }
    assert!(counts.iter().all(|&count| count > 30), "{counts:?}");
}

#[test]
fn an_observed_disturbance_is_the_one_that_acts_in_the_next_step() {
    let lines = "let load = normal(0, 1)\ninput y = load\nstate x = 0\nnext x = load\nreward x";
    let (inputs, rewards) = run_plant(lines, &[0.0; 4]);
    assert_eq!(inputs[..4], rewards);
    assert!(inputs.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
fn draws_have_their_distributions_and_normal_tails() {
    let plant = parse_plant("input y = normal(3, 2)\ninput z = uniform(-1, 3)\nreward 0");
    let (mut sums, mut tail_count) = ([0.0; 4], 0);
    for seed in 0..4000 {
        let mut episode = Episode::new(&plant.equations, seed);
        for _ in 0..100 {
            let (normal, uniform) = (
                f64::from(episode.inputs[0] - 3.0) / 2.0,
                f64::from(episode.inputs[1]),
            );
            for (sum, term) in
                sums.iter_mut()
                    .zip([normal, normal * normal, uniform, normal * uniform])
            {
                *sum += term / 400_000.0;
            }
            tail_count += usize::from(normal.abs() > 3.5);
            episode.step(&[0.0]);
        }
    }
    assert!(
        sums.iter()
            .zip([0.0, 1.0, 1.0, 0.0])
            .all(|(sum, expected)| (sum - expected).abs() < 0.01),
        "{sums:?}"
    );
    // The expected count is 186, with a standard deviation of 14.
    assert!((140..235).contains(&tail_count), "{tail_count}");
}

#[test]
fn actions_terminations_and_constraints_read_the_step() {
    let text = "max_steps 9\r\nACTIONS off, on\r\nstate temp = 0\r\ninput temp = temp + 0.5\r\nnext temp = temp + 2*on - off\r\n\
        reward on\r\nterminate when temp > 3\r\nterminate when temp < -3\r\n\
        constraint temp  <= 3 # the true value\r\nconstraint on - delay(on, 1) >= 0";
    let PlantFile {
        equations,
        constraints,
        name,
        ..
    } = PlantFile::parse(text, "plants/relay.plant").unwrap();
    assert_eq!(
        (name.as_str(), constraints[0].text()),
        ("relay", "temp <= 3")
    );
    let mut episode = Episode::new(&equations, 0);
    for (action, terminated, expected) in [
        (1.0, false, [1.0, 1.0]),
        (0.0, false, [2.0, -1.0]),
        (1.0, false, [0.0, 1.0]),
        (1.0, true, [-2.0, 0.0]),
    ] {
        let result = episode.step(&[action]);
        assert_eq!((result.reward, result.terminated), (action, terminated));
        let read = |operand| match operand {
            Operand::Signal(index) => episode.value(equations.signals[index].value),
            _ => panic!("the constraints read only signals"),
        };
        let margins = [0, 1].map(|index| constraints[index].compute_margin(read, &mut Vec::new()));
        assert_eq!(margins, expected);
    }
}

#[test]
fn a_template_lists_its_parameters_and_runs_without_noise() {
    let text = format!(
        "{HEADER}param a = ?(2)\nparam lag = ?(0, 3)\ninput y = a*delay(u, lag) + normal(1, 5) + uniform(0, 4)"
    );
    let template = PlantTemplate::parse(&text, "test.plant").unwrap();
    let holes: Vec<_> = template
        .parameters
        .iter()
        .map(|parameter| &text[parameter.span.clone()])
        .collect();
    assert_eq!(holes, ["?(2)", "?(0, 3)"]);
    let mut episode = Episode::with_row(template.program().equations(), 0, &[2.0, 1.5]);
    let readings = [4.0, 8.0].map(|command| {
        episode.step(&[command]);
        episode.inputs[0]
    });
    assert_eq!(readings, [7.0, 15.0]);
}

#[test]
fn model_variables_may_have_structured_or_quoted_names() {
    let plant = parse_plant(
        r#"model "a #1.fmu"
        input y = min(model.a.b[1, 2].c, model.der(x[3]))*(model."Out #1"-model.'p (q'.r)
        reward model.a.b[1,2].c"#,
    );
    let model = plant.model.unwrap();
    assert_eq!(model.path.text, "a #1.fmu");
    let names: Vec<_> = model.readings.iter().map(|name| &name.name).collect();
    assert_eq!(names, ["a.b[1,2].c", "der(x[3])", "Out #1", "'p (q'.r"]);
}

#[test]
fn a_coupled_integrator_gives_the_episode_of_its_equations() {
    let common = "param start = uniform(1, 2)\nstate lag = X\nlet load = normal(0, 1)
        input y = X + delay(X, 2) + lag + load\nnext lag = X\nreward -abs(X) - u\n";
    let flow = "delay(u, 1) + load - 0.5*X";
    let coupled = format!("{common}model \"a\"\nset model.x = start\nconnect model.flow = {flow}");
    let coupled = parse_plant(&coupled.replace('X', "model.x"));
    let plain = format!("{common}state x = start\nnext x = x + ({flow})");
    let plain = parse_plant(&plain.replace('X', "x"));
    let coupling = &coupled.model.as_ref().unwrap().coupling;
    assert_eq!(coupling.connections[0].initial, None);
    let mut actual = CoupledEpisode::new(&coupled.equations, coupling);
    for seed in 0..3 {
        let mut expected = Episode::new(&plain.equations, seed);
        actual.begin_episode(seed, &[]);
        let mut x = actual.episode().value(coupling.parameters[0]);
        actual.finish_start([x].into_iter());
        for command in [1.0, -2.0, 3.0, 0.5, 0.0] {
            assert_eq!(actual.episode().inputs, expected.inputs);
            actual.begin_step(&[command]);
            x += actual.episode().value(coupling.connections[0].value);
            let result = actual.finish_step([x].into_iter());
            assert_eq!(result, expected.step(&[command]));
        }
    }
}

#[test]
fn errors_give_the_position_and_the_cause() {
    let deep = format!("let a = {}1", "(".repeat(MAX_NESTING + 1));
    let signs = format!("let a = {}1", "-".repeat(100_000));
    let long = format!("let a = 1{}", "+1".repeat(60_000));
    for (lines, position, cause) in [
        ("let a = levl", ":7:9", "did you mean `level`?"),
        ("let a = sqr(2)", ":7:9", "did you mean `sqrt`?"),
        ("let a = clamp(1, 2)", ":7:9", "`clamp(x, low, high)`"),
        ("parm a = 1", ":7:1", "did you mean `param`?"),
        ("let a = 2 level", ":7:11", "expected an operator"),
        ("let a = 1 +\nlet b = 2", ":8:1", "expected a number"),
        ("let a = b\nlet b = a", ":7:5", "a -> b -> a"),
        ("let u = 1", ":7:5", "declared twice"),
        ("der levle = 1", ":7:5", "did you mean `level`?"),
        ("der level = 1\nnext level = 1", ":8:6", "already has"),
        ("param a = u", ":7:11", "computed once"),
        ("param a = ?(0, 1)", ":7:11", "`identify`"),
        ("let a = ?", ":7:9", "`param`"),
        ("let a = delay(u, u)", ":7:9", "bound it"),
        ("let a = delay(u, -1)", ":7:9", "negative"),
        ("let a = interp(u, [1, 1], [0, 0])", ":7:19", "increasing"),
        ("let a = 0 < u < 1", ":7:15", "do not chain"),
        ("let a = u**2", ":7:10", "x^2"),
        ("constraint level < 1", ":7:18", "`<=` or `>=`"),
        ("model a.fmu", ":7:7", "in double quotes"),
        ("let a = model.x", ":7:9", "add a line such as `model"),
        ("connect model.x = u", ":7:9", "add a line such as `model"),
        ("model \"a\"\nset x = 1", ":8:5", "`set model.gain = 2`"),
        ("model \"a\"\nmodel.x = 1", ":8:1", "write `set`"),
        ("model \"a\"\nset model.x = u", ":8:15", "computed once"),
        (
            "model \"a\"\nlet a = model.x[1",
            ":8:9",
            "expected a variable",
        ),
        (
            "model \"a\"\nparam p = model.x\nset model.y = p",
            ":9:5",
            "before it is initialized",
        ),
        ("reward 1", ":7:1", "already has"),
        ("substeps 0", ":7:10", "from 1 to 1000"),
        (&deep, ":7:", "nested deeper"),
        (&signs, ":7:", "nested deeper"),
        (&long, ":7:", "more than the limit"),
    ] {
        let text = format!("{HEADER}state level = 0\ninput y = level\nreward 0\n{lines}");
        let message = PlantFile::parse(&text, "test.plant")
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(&format!("test.plant{position}")) && message.contains(cause),
            "{message}"
        );
    }
    let message = PlantFile::parse(&format!("{HEADER}input y = 0"), "test.plant")
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("the `reward` line is missing"),
        "{message}"
    );
    let message = Constraint::parse("volt <= 4.2", &["volts"], &[], &[])
        .unwrap_err()
        .to_string();
    assert!(message.contains("did you mean `volts`?"), "{message}");
}
