//! The main engine and the two side engines.

use super::physics::craft::Body;
use super::physics::geometry::{Vec2, vec2};
use super::physics::shape::HULL_SHAPE;
use super::precision::{Precision, Upstream};
use crate::{Draws, Real};

/// Pixels in a metre.
const SCALE: f64 = 30.0;
const MAIN_POWER: f64 = 13.0;
const SIDE_POWER: f64 = 0.6;

/// The power levels of the engines.
#[derive(Clone, Copy, Debug)]
pub struct Throttle<R = f32> {
    /// From -1, which is off, to 1, which is full power.
    pub main: R,
    /// From -1, which is the left engine's full power, to 1.
    pub side: R,
}

impl Throttle {
    pub const OFF: Self = Self::from_levels(-1.0, 0.0);

    const fn from_levels(main: f32, side: f32) -> Self {
        Self { main, side }
    }

    /// For an action's index, or for the two continuous outputs. No engine runs below half power.
    #[inline]
    pub fn new(action: &[f32]) -> Self {
        const ACTIONS: [Throttle; 4] = [
            Throttle::OFF,
            Throttle::from_levels(-1.0, -1.0),
            Throttle::from_levels(1.0, 0.0),
            Throttle::from_levels(-1.0, 1.0),
        ];
        match *action {
            [main, side] => Self::from_levels(
                if main > 0.0 { main.min(1.0) } else { -1.0 },
                if side.abs() > 0.5 {
                    side.clamp(-1.0, 1.0)
                } else {
                    0.0
                },
            ),
            _ => *ACTIONS.get(action[0] as i32 as usize).unwrap_or(&Self::OFF),
        }
    }

    /// `reward` minus the cost of the fuel.
    #[inline]
    pub fn subtract_fuel_cost(self, reward: f64) -> f64 {
        let [main, side] = self.compute_power_fractions::<Upstream>();
        reward - main * 0.3 - side * 0.03
    }
}

/// The two samples that disperse a step's thrust. They are drawn even if no engine fires.
#[inline]
pub fn sample_dispersion(draws: &mut Draws) -> [f64; 2] {
    [draws.uniform(-1.0, 1.0), draws.uniform(-1.0, 1.0)]
}

impl<R: Real> Throttle<R> {
    /// The fraction of full power of the main engine, and of a side engine.
    #[inline(always)]
    fn compute_power_fractions<P: Precision<Real = R>>(self) -> [P::Wide; 2] {
        [
            (P::widen(self.main) + P::constant(1.0)) * P::constant(0.5),
            P::widen(self.side.abs()),
        ]
    }

    /// Applies the engines' impulses to `hull`, which has this `origin`, and whose angle has this
    /// sine and cosine.
    #[inline(always)]
    pub fn fire_engines<P: Precision<Real = R>>(
        self,
        hull: &mut Body<R>,
        origin: Vec2<R>,
        (sin, cos): (P::Wide, P::Wide),
        dispersion: [P::Wide; 2],
    ) {
        let constant = P::constant;
        let (axial, lateral) = (
            dispersion[0] / constant(SCALE),
            dispersion[1] / constant(SCALE),
        );
        let [main, side] = self.compute_power_fractions::<P>();
        let direction = P::widen(R::select(self.side.less(0.0), -1.0, 1.0));
        let main = Engine {
            axial: constant(4.0 / SCALE) + constant(2.0) * axial,
            lateral,
            offset: vec2(constant(0.0), constant(0.0)),
            power: constant(MAIN_POWER),
            power_fraction: main,
        };
        let side = Engine {
            axial,
            lateral: constant(3.0) * lateral + direction * constant(12.0 / SCALE),
            // 17 and 14 differ upstream, too.
            offset: vec2(
                -sin * constant(17.0) / constant(SCALE),
                cos * constant(14.0) / constant(SCALE),
            ),
            power: constant(SIDE_POWER),
            power_fraction: side,
        };
        apply_thrust::<P>(main, hull, origin, (sin, cos));
        apply_thrust::<P>(side, hull, origin, (sin, cos));
    }
}

/// An engine during one step.
struct Engine<W> {
    /// The nozzle's offset in the hull's coordinates; the impulse is opposite to it. Upstream does
    /// not normalise it.
    axial: W,
    lateral: W,
    /// From the nozzle to the point at which the impulse acts.
    offset: Vec2<W>,
    power: W,
    power_fraction: W,
}

#[inline(always)]
fn apply_thrust<P: Precision>(
    engine: Engine<P::Wide>,
    hull: &mut Body<P::Real>,
    origin: Vec2<P::Real>,
    (sin, cos): (P::Wide, P::Wide),
) {
    let Engine {
        axial,
        lateral,
        offset,
        power,
        power_fraction,
    } = engine;
    let (x, y) = (sin * axial - cos * lateral, -cos * axial - sin * lateral);
    let impulse = vec2(
        P::narrow(-x * power * power_fraction),
        P::narrow(-y * power * power_fraction),
    );
    let point = vec2(
        P::narrow(P::widen(origin.x) + x + offset.x),
        P::narrow(P::widen(origin.y) + y + offset.y),
    );
    let moment = (point - hull.pose.centre).cross(impulse);
    hull.velocity.apply_impulse(&HULL_SHAPE, impulse, moment);
}
