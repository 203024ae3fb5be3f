//! The plants that only measure the search. Choose no parameter or mechanism by their scores.

use treeforge::envs::{Controls, Draws, Dynamics, Noise, Real, Signal, Spec, Transition};

use super::define::{define_plant, unbounded};

define_plant! {
    /// A converter follows a voltage reference; a few steps at an extreme duty trip its current limit.
    Converter: unbounded![voltage, reference, current], Controls::Outputs(&[Signal::new("duty", 0.0, 1.0)]), steps 200, state 4;
    start(draw) {
        let (voltage, load) = (draw(190.0, 210.0), draw(0.02, 0.04));
        [voltage, draw(150.0, 250.0), voltage * load, load]
    }
    advance(state, action, _) {
        let [voltage, reference, current, load] = *state;
        let current = current + (action[0] * 400.0 - voltage) * 0.12;
        let voltage = voltage + (current - voltage * load) * 0.08;
        *state = [voltage, reference, current, load];
        let is_tripped = current.abs().greater(35.0);
        (-(voltage - reference).abs() / 50.0 - R::select(is_tripped, 400.0, 0.0), is_tripped)
    }
}

define_plant! {
    /// A magnet holds a ball at a commanded gap in millimetres; the ball falls or sticks otherwise.
    Levitator: unbounded![gap, speed, target], Controls::Outputs(&[Signal::new("current", 0.0, 3.0)]), steps 250, state 5;
    start(draw) {
        let gap = draw(9.0, 11.0);
        [gap, 0.0, draw(8.0, 12.0), gap, draw(0.9, 1.1)]
    }
    advance(state, action, noise) {
        let [_, speed, target, gap, strength] = *state;
        let ratio = action[0] * 10.0 / gap;
        let speed = speed + (-ratio * ratio * strength + 1.0) * 9810.0 * 0.002;
        let gap = gap + speed * 0.002;
        *state = [gap + noise.normal() * 0.02, speed, target, gap, strength];
        (-(gap - target).abs().min(2.0) * 0.5 + 1.0, gap.less(3.0) | gap.greater(20.0))
    }
}

define_plant! {
    /// A cart earns a bonus for each step without spilling, and more for distance: standing still pays.
    Courier: unbounded![speed, slosh, slosh_rate], Controls::Outputs(&[Signal::within("thrust", 1.0)]), steps 200, state 3;
    start(draw) { [0.0, draw(-0.05, 0.05), 0.0] }
    advance(state, action, noise) {
        let [speed, slosh, rate] = *state;
        let acceleration = action[0] * 4.0 - speed * 0.4;
        let rate = rate - (slosh * 9.0 + acceleration + speed * noise.normal() * 0.15) * 0.05;
        *state = [speed + acceleration * 0.05, slosh + rate * 0.05, rate];
        (speed * 0.3 + 1.0, state[1].abs().greater(0.25))
    }
}

define_plant! {
    /// A switched compressor keeps a vessel near 800 kPa, through a noisy gauge, at a cost for each start.
    Compressor: unbounded![pressure, setpoint, running, ambient], Controls::Actions(&["off", "on"]), steps 200, state 6;
    start(draw) {
        let (setpoint, offset) = (draw(7e5, 9e5), draw(-2e4, 2e4));
        [setpoint + offset, setpoint, 0.0, draw(280.0, 300.0), setpoint + offset, draw(500.0, 1500.0)]
    }
    advance(state, action, noise) {
        let [_, setpoint, running, ambient, pressure, usage] = *state;
        let pressure = pressure + action[0] * 2500.0 - usage;
        *state = [pressure + noise.normal() * 1500.0, setpoint, action[0], ambient, pressure, usage];
        let error = ((pressure - setpoint).abs() / 1e4).min(5.0);
        (-error - (action[0] - running).max(0.0) * 3.0, false.into())
    }
}

define_plant! {
    /// A positioner among 64 inputs of unlike scale, of which three matter.
    Servo64: &[Signal::unbounded("x"); 64], Controls::Outputs(&[Signal::within("force", 1.0)]), steps 50, state 64;
    start(draw) { std::array::from_fn(|index| draw(-1.0, 1.0) * [1.0, 30.0, 0.01][index % 3]) }
    advance(state, action, _) {
        state[21] = state[21] + action[0] * 0.3;
        state[6] = state[6] + state[21] * 0.2;
        (-(state[6] - state[40] / 30.0).abs().min(4.0) - action[0].abs() * 0.1, false.into())
    }
}

define_plant! {
    /// Orders one of four lot sizes against a random demand, with a fixed cost for each order.
    Inventory: unbounded![stock, in_transit, forecast], Controls::Actions(&["none", "small", "medium", "large"]), steps 60, state 3;
    start(draw) { [draw(0.0, 40.0), 0.0, draw(4.0, 16.0)] }
    advance(state, action, noise) {
        let [stock, in_transit, forecast] = *state;
        let (available, demand) = (stock + in_transit, forecast * noise.uniform() * 2.0);
        let order = action[0] * (action[0] + 1.0) * 5.0;
        *state = [(available - demand).clamp(0.0, 200.0), order, forecast];
        let cost = state[0] * 0.1 + (demand - available).max(0.0) * 3.0;
        (-cost - R::select(order.greater(0.0), 6.0, 0.0), false.into())
    }
}

define_plant! {
    /// Two valves set the level and the temperature of a mixing tank.
    Mixer: unbounded![level, temperature, target], Controls::Outputs(&[Signal::new("hot", 0.0, 1.0), Signal::new("cold", 0.0, 1.0)]), steps 120, state 4;
    start(draw) { [draw(0.5, 1.5), draw(300.0, 340.0), draw(305.0, 335.0), draw(0.07, 0.11)] }
    advance(state, action, noise) {
        let [level, temperature, target, drain] = *state;
        let (hot, cold) = (action[0] * 0.1, action[1] * 0.1);
        let heat = hot * (-temperature + 360.0) + cold * (-temperature + 285.0);
        let temperature = temperature + heat / level + noise.normal() * 0.1;
        let level = (level + hot + cold - drain * level.sqrt()).clamp(0.2, 3.0);
        *state = [level, temperature, target, drain];
        (-(level - 1.0).abs() * 5.0 - (temperature - target).abs() * 0.3, false.into())
    }
}

define_plant! {
    /// A nonlinear valve sets a flow against an unknown pressure, through a noisy meter.
    Valve: unbounded![demand, flow], Controls::Outputs(&[Signal::new("opening", 0.0, 100.0)]), steps 120, state 6;
    start(draw) { [draw(200.0, 600.0), 0.0, 0.0, 0.0, draw(0.7, 1.6), 0.0] }
    advance(state, action, noise) {
        let [demand, _, flow, stem, pressure, command] = *state;
        let stem = stem + (action[0] - stem) * 0.3;
        let flow = flow + (pressure * stem * (stem * 0.05 + 5.0) - flow) * 0.25;
        *state = [demand, flow + noise.normal() * 8.0, flow, stem, pressure, action[0]];
        (-(demand - flow).abs() * 0.1 - (action[0] - command).abs() * 0.2, false.into())
    }
}

define_plant! {
    /// A switched pump drains a sump with a rough surface, and wears at each start and stop.
    Sump: unbounded![level], Controls::Actions(&["stop", "pump"]), steps 250, state 4;
    start(draw) {
        let level = draw(60.0, 140.0);
        [level, level, 0.0, draw(0.5, 2.5)]
    }
    advance(state, action, noise) {
        let [_, level, was_pumping, inflow] = *state;
        let level = (level + inflow - action[0] * 3.5).max(0.0);
        *state = [level + noise.normal() * 6.0, level, action[0], inflow];
        let deviation = (level - 100.0) / 30.0;
        (-(deviation * deviation).min(9.0) - (action[0] - was_pumping).abs() * 4.0, false.into())
    }
}
