//! The plants on which the search's parameters are chosen, beside the built-in ones.

use treeforge::envs::{Controls, Draws, Dynamics, Noise, Real, Signal, Spec, Transition};

use super::define::{define_plant, unbounded};

define_plant! {
    /// Speed control of a motor whose current limit trips under almost any random action.
    Drive: unbounded![error, speed, current], Controls::Outputs(&[Signal::within("duty", 1.0)]), steps 400, state 4;
    start(draw) {
        let target = draw(-80.0, 80.0);
        [target, 0.0, 0.0, target]
    }
    advance(state, action, _) {
        let [_, speed, current, target] = *state;
        let current = current + (action[0] * 48.0 - current * 0.02 - speed * 0.15) * 9.0;
        let speed = speed + current * 0.0018;
        let is_tripped = current.abs().greater(180.0);
        *state = [target - speed, speed, current, target];
        (-(target - speed).abs() / 80.0 - R::select(is_tripped, 800.0, 0.0), is_tripped)
    }
}

define_plant! {
    /// Only resting in a far corner pays, and overshooting it costs, so standing still looks safe.
    Corner: unbounded![x, y], Controls::Actions(&["rest", "east", "north"]), steps 40, state 2;
    start(draw) { [draw(-0.1, 0.1), draw(-0.1, 0.1)] }
    advance(state, action, _) {
        let is_resting = action[0].less(0.5);
        let is_north = action[0].greater(1.5);
        let x = state[0] + R::select(is_resting | is_north, 0.0, 0.1);
        let y = state[1] + R::select(is_north, 0.1, 0.0);
        *state = [x, y];
        let has_fallen = x.max(y).greater(1.0);
        let pay = R::select(is_resting & x.min(y).greater(0.55), 1.0, 0.0);
        (R::select(has_fallen, -1.0, pay), has_fallen)
    }
}

define_plant! {
    /// One episode in a hundred has a spike, which is very costly unless the valve opens.
    Spike: unbounded![pressure], Controls::Actions(&["run", "vent"]), steps 6, state 2;
    start(draw) { [draw(2.0, 3.0), draw(0.0, 1.0)] }
    advance(state, action, noise) {
        let gain = R::select(state[0].greater(40.0), -5000.0, 1.0);
        let reward = R::select(action[0].less(0.5), gain, 0.0);
        *state = [R::select(state[1].less(0.01), 90.0, noise.uniform() + 2.0), R::from(1.0)];
        (reward, false.into())
    }
}

define_plant! {
    /// Tracks a set point near 900 K through a lagging heater and a noisy sensor.
    Furnace: unbounded![temperature, setpoint, heater], Controls::Outputs(&[Signal::new("power", 0.0, 1.0)]), steps 200, state 5;
    start(draw) {
        let temperature = draw(700.0, 1100.0);
        [temperature, temperature + draw(-30.0, 30.0), 0.5, temperature, draw(0.9, 1.1)]
    }
    advance(state, action, noise) {
        let [_, setpoint, heater, temperature, loss] = *state;
        let effort = (action[0] - heater).abs();
        let heater = heater + (action[0] - heater) * 0.15;
        let temperature = temperature + heater * 6.0 - (temperature - 300.0) * loss * 0.005;
        *state = [temperature + noise.normal() * 0.2, setpoint, heater, temperature, loss];
        (-(setpoint - temperature).abs().min(100.0) - effort, false.into())
    }
}

define_plant! {
    /// An exothermic tank at an unstable operating point, as in `tests/plants/reactor.py`.
    Reactor: unbounded![concentration, temperature, target, jacket], Controls::Outputs(&[Signal::new("coolant", 270.0, 330.0)]), steps 100, state 8;
    start(draw) {
        let (concentration, temperature) = (draw(440.0, 540.0), draw(344.0, 352.0));
        [concentration, temperature, draw(345.0, 355.0), 300.0, concentration, temperature, draw(1.9, 2.3), 350.0]
    }
    advance(state, action, noise) {
        let [_, _, target, mut jacket, mut concentration, mut temperature, cooling, feed] = *state;
        let effort = (action[0] - jacket) / 30.0;
        let feed = feed + (-feed + 350.0) * 0.05 + noise.normal() * 0.8;
        for _ in 0..2 {
            // (1 + x/256)^256 for the exponential of Arrhenius's law.
            let mut rate = (R::from(-8750.0) / temperature + 25.0) / 256.0 + 1.0;
            for _ in 0..8 {
                rate = rate * rate;
            }
            let rate = rate * concentration;
            jacket = jacket + (action[0] - jacket) * 0.25;
            concentration = concentration + (-concentration + 1000.0 - rate) * 0.025;
            temperature = temperature + (feed - temperature + rate * 0.209 + cooling * (jacket - temperature)) * 0.025;
        }
        let readings = [concentration + noise.normal() * 10.0, temperature + noise.normal() * 0.2];
        *state = [readings[0], readings[1], target, jacket, concentration, temperature, cooling, feed];
        let has_run_away = temperature.greater(380.0);
        let cost = (temperature - target).abs().min(10.0) + effort * effort;
        (-cost - R::select(has_run_away, 1000.0, 0.0), has_run_away)
    }
}

define_plant! {
    /// A gantry with a switched motor and a swinging load, as in `tests/plants/crane.py`.
    Crane: unbounded![distance, speed, angle, swing, rope], Controls::Actions(&["back", "off", "forward"]), steps 150, state 9;
    start(draw) {
        let (position, angle) = (draw(-6.0, 6.0), draw(-0.1, 0.1));
        [1000.0 * position, 0.0, angle, 0.0, draw(2.0, 5.0), position, 0.0, angle, 0.0]
    }
    advance(state, action, noise) {
        let [_, _, _, _, rope, position, speed, angle, swing] = *state;
        let command = action[0] - 1.0;
        let push = command * 0.8 - speed * 0.2;
        let (sin, cos) = angle.sin_cos();
        let swing = swing + (noise.normal() * 0.02 - (sin * 9.81 + push * cos) / rope) * 0.1;
        let (speed, angle) = (speed + push * 0.1, angle + swing * 0.1);
        let position = position + speed * 0.1;
        *state = [position * 1000.0, speed, angle, swing, rope, position, speed, angle, swing];
        for (reading, width) in state.iter_mut().zip([17.3, 0.035, 0.007, 0.017]) {
            *reading = *reading + (noise.uniform() - 0.5) * width;
        }
        let cost = (position + rope * angle.sin()).abs() + angle.abs() * 5.0 + command.abs() * 0.2;
        (cost * -0.1, false.into())
    }
}

define_plant! {
    /// Pumps fill a tower at a varying price, as in `tests/plants/reservoir.py`.
    Reservoir: unbounded![demand, hour, pressure, price, running], Controls::Actions(&["off", "one_pump", "two_pumps"]), steps 144, state 7;
    start(draw) {
        let (level, town) = (draw(1.5, 4.5), draw(0.003, 0.005));
        [0.58 * town, 0.0, 400_000.0 + 9810.0 * level, 77.0, 0.0, level, town]
    }
    advance(state, action, noise) {
        let [demand, hour, _, price, running, level, town] = *state;
        let pumps = action[0];
        let level = level + ((pumps * 0.005).min(0.009) - demand) * 60.0;
        let violation = (-level + 1.0).max(0.0) + (level - 6.0).max(0.0);
        let cost = pumps * price * 0.01 + (pumps - running).max(0.0) * 0.3 + violation * 5.0;
        let (level, hour) = (level.clamp(0.0, 6.0), R::select(hour.greater(23.25), 0.0, hour + 0.5));
        let phase = hour * (std::f32::consts::TAU / 24.0);
        let demand = town * ((phase - 0.8).cos() * -0.6 + noise.normal() * 0.15 + 1.0).max(0.0);
        let price = ((phase - 1.3).cos() * -50.0 + noise.normal() * 10.0 + 90.0).max(10.0);
        *state = [demand, hour, level * 9810.0 + noise.normal() * 500.0 + 400_000.0, price, pumps, level, town];
        (-cost, false.into())
    }
}

define_plant! {
    /// A heated block with dead time, an unknown load and three set points, of which only the
    /// temperature is measured. Steady errors count five times.
    Oven: unbounded![temp, setpoint], Controls::Outputs(&[Signal::new("duty", 0.0, 1.0)]), steps 300, state 16;
    start(draw) {
        let (gain, rate, delay) = (draw(90.0, 120.0), 5.0 / draw(120.0, 200.0), draw(3.0, 6.0));
        let (ambient, setpoints) = (draw(5.0, 30.0), [(); 3].map(|()| draw(45.0, 75.0)));
        let [first, second, third] = setpoints;
        [ambient, first, second, third, gain, rate, delay, ambient, ambient, ambient, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    }
    advance(state, action, noise) {
        let [_, setpoint, second, third, gain, rate, delay, ambient, block, sensor, phase, a, b, c, d, e] = *state;
        let delayed = R::select(delay.less(4.0), c, R::select(delay.less(5.0), d, e));
        let block = block + (ambient + gain * delayed - block) * rate;
        let sensor = sensor + (block - sensor) * (1.0 / 3.0);
        let cost = (setpoint - block).abs() * R::select(phase.less(69.5), 1.0, 5.0) + (action[0] - a).abs() * 10.0;
        let is_last = phase.greater(98.5);
        let (setpoint, second) = (R::select(is_last, second, setpoint), R::select(is_last, third, second));
        let (reading, phase) = (sensor + noise.gaussian() * 0.05, R::select(is_last, 0.0, phase + 1.0));
        *state = [reading, setpoint, second, third, gain, rate, delay, ambient, block, sensor, phase, action[0], a, b, c, d];
        (-cost, false.into())
    }
}

define_plant! {
    /// A switched heater with one noisy sensor, and a cost for each start.
    Room: unbounded![temp], Controls::Actions(&["off", "on"]), steps 300, state 5;
    start(draw) {
        let temperature = draw(19.0, 23.0);
        [temperature, temperature, 0.0, 0.0, draw(0.0, 14.0)]
    }
    advance(state, action, noise) {
        let [_, temperature, radiator, was_on, outside] = *state;
        let radiator = radiator + (action[0] - radiator) * 0.3;
        let temperature = temperature + (outside + radiator * 30.0 - temperature) * 0.008;
        *state = [temperature + noise.normal() * 0.3, temperature, radiator, action[0], outside];
        (-(temperature - 21.0).abs() - (action[0] - was_on).max(0.0) * 3.0, false.into())
    }
}

define_plant! {
    /// Speed control against an unknown load, in units of the limits; a trip is the worst outcome.
    Motor: unbounded![omega, current, reference], Controls::Outputs(&[Signal::within("duty", 1.0)]), steps 500, state 4;
    start(draw) { [0.0, 0.0, draw(-0.08, 0.08), draw(-0.35, 0.35)] }
    advance(state, action, _) {
        let [omega, current, reference, load] = *state;
        let current = current + action[0] * 1.44 - current * 0.081 - omega * 1.587;
        let omega = omega + (current - load) * 0.000_346;
        let is_tripped = current.abs().greater(1.0);
        *state = [omega, current, reference, load];
        (-(reference - omega).abs() * 10.0 - R::select(is_tripped, 1000.0, 0.0), is_tripped)
    }
}

define_plant! {
    /// Only the sum of two of its 64 inputs matters.
    Relay64: &[Signal::unbounded("x"); 64], Controls::Actions(&["down", "up"]), steps 30, state 64;
    start(draw) { std::array::from_fn(|_| draw(-1.0, 1.0)) }
    advance(state, action, _) {
        state[11] = state[11] + action[0] * 0.2 - 0.1;
        (-(state[11] + state[50]).abs(), false.into())
    }
}
