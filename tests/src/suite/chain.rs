//! The dynamics of a planar chain of rigid links whose root is free.

use std::array::from_fn;

/// A vector in the plane.
pub type Vector = [f32; 2];

/// One link, in its own frame, whose origin is its joint.
pub struct Link {
    pub mass: f32,
    pub inertia: f32,
    pub centre: Vector,
    pub next_joint: Vector,
    /// Of the joint with the previous link, as are the following fields.
    pub angle_range: [f32; 2],
    pub armature: f32,
    pub damping: f32,
    pub gear: f32,
}

/// The root's position, then each link's absolute angle; and the rates of these.
#[derive(Clone)]
pub struct Chain<const N: usize> {
    pub position: [f32; N],
    pub velocity: [f32; N],
}

/// A soft one-sided constraint along `row`.
pub struct Contact<const N: usize> {
    pub row: [f32; N],
    pub depth: f32,
}

/// A point of a link.
pub struct Point<const N: usize> {
    pub position: Vector,
    pub jacobian: [[f32; N]; 2],
    /// Its acceleration while the rates stay as they are.
    bias: Vector,
}

/// A chain at one instant, with the generalized forces that have been applied so far.
pub struct Step<'a, const N: usize> {
    chain: &'a mut Chain<N>,
    links: &'a [Link],
    /// The sine and cosine of each angle.
    pub rotations: [(f32, f32); N],
    pub force: [f32; N],
    pub contacts: Vec<Contact<N>>,
}

pub fn dot<const N: usize>(left: &[f32; N], right: &[f32; N]) -> f32 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

pub fn add_scaled<const N: usize>(sum: &mut [f32; N], factor: f32, row: &[f32; N]) {
    (0..N).for_each(|index| sum[index] += factor * row[index]);
}

impl<const N: usize> Chain<N> {
    /// From the root's coordinates and the joints' angles, each within `noise` of zero.
    pub fn draw(noise: f64, seed: u64) -> Self {
        let mut draws = treeforge::envs::Draws::new(seed);
        let [position, velocity] = [(); 2].map(|()| {
            let mut values: [f32; N] = from_fn(|_| draws.uniform(-noise, noise) as f32);
            (3..N).for_each(|index| values[index] += values[index - 1]);
            values
        });
        Self { position, velocity }
    }

    /// The same coordinates, with each link's angle relative to the previous link's.
    pub fn to_relative(values: &[f32; N]) -> [f32; N] {
        from_fn(|index| values[index] - if index > 2 { values[index - 1] } else { 0.0 })
    }
}

impl<'a, const N: usize> Step<'a, N> {
    pub fn new(chain: &'a mut Chain<N>, links: &'a [Link]) -> Self {
        Self {
            rotations: from_fn(|index| {
                if index < 2 {
                    (0.0, 1.0)
                } else {
                    libm::sincosf(chain.position[index])
                }
            }),
            chain,
            links,
            force: [0.0; N],
            contacts: Vec::new(),
        }
    }

    pub fn velocity(&self) -> &[f32; N] {
        &self.chain.velocity
    }

    /// The point at `offset` in the frame of the link at `link_index`.
    pub fn locate(&self, link_index: usize, offset: Vector) -> Point<N> {
        let mut point = Point {
            position: [self.chain.position[0], self.chain.position[1]],
            jacobian: [0, 1].map(|axis| from_fn(|index| f32::from(index == axis))),
            bias: [0.0; 2],
        };
        let joints = self.links[..link_index].iter().map(|link| link.next_joint);
        for (index, [x, y]) in (2..).zip(joints.chain([offset])) {
            let ((sin, cos), rate) = (self.rotations[index], self.chain.velocity[index]);
            let arm = [cos * x - sin * y, sin * x + cos * y];
            add_scaled(&mut point.position, 1.0, &arm);
            add_scaled(&mut point.bias, -rate * rate, &arm);
            (point.jacobian[0][index], point.jacobian[1][index]) = (-arm[1], arm[0]);
        }
        point
    }

    /// Advances by semi-implicit Euler integration over `period` seconds.
    pub fn integrate(mut self, action: &[f32], gravity: f32, period: f32) {
        let mut mass = [[0.0; N]; N];
        let mut add_mass = |weight: f32, row: &[f32; N]| {
            (0..N).for_each(|index| add_scaled(&mut mass[index], weight * row[index], row));
        };
        for (index, link) in self.links.iter().enumerate() {
            let centre = self.locate(index, link.centre);
            for (axis, weight) in [0.0, gravity].into_iter().enumerate() {
                add_mass(link.mass, &centre.jacobian[axis]);
                let force = -link.mass * (centre.bias[axis] + weight);
                add_scaled(&mut self.force, force, &centre.jacobian[axis]);
            }
            let mut row = from_fn(|other| f32::from(other == index + 2));
            add_mass(link.inertia, &row);
            if index > 0 {
                row[index + 1] = -1.0;
                add_mass(link.armature, &row);
                let torque =
                    link.gear * action[index - 1] - link.damping * dot(&row, self.velocity());
                add_scaled(&mut self.force, torque, &row);
                let (angle, [low, high]) = (dot(&row, &self.chain.position), link.angle_range);
                for (sign, depth) in [(1.0, low - angle), (-1.0, angle - high)] {
                    let row = row.map(|entry| sign * entry);
                    self.contacts
                        .extend((depth > 0.0).then_some(Contact { row, depth }));
                }
            }
        }
        let inverse = invert(mass);
        let mut acceleration = inverse.map(|row| dot(&row, &self.force));
        self.apply_contacts(&inverse, &mut acceleration, period);
        add_scaled(&mut self.chain.velocity, period, &acceleration);
        add_scaled(&mut self.chain.position, period, &self.chain.velocity);
    }

    /// By projected Gauss-Seidel iteration. Each contact acts as a critically damped spring.
    fn apply_contacts(&self, inverse: &[[f32; N]; N], acceleration: &mut [f32; N], period: f32) {
        const ITERATIONS: usize = 6;
        const COMPLIANCE: f32 = 0.1;
        let time_constant = 0.02_f32.max(2.0 * period);
        let prepare = |Contact { row, depth }: &Contact<N>| {
            let target = (depth / time_constant - 2.0 * dot(row, self.velocity())) / time_constant;
            let response = inverse.map(|own| dot(&own, row));
            (target, response, dot(row, &response), 0.0_f32)
        };
        let mut unknowns = Vec::from_iter(self.contacts.iter().map(prepare));
        for _ in 0..ITERATIONS {
            for (contact, (target, response, gain, force)) in
                self.contacts.iter().zip(&mut unknowns)
            {
                let error =
                    (*target - dot(&contact.row, acceleration)) / *gain - COMPLIANCE * *force;
                let change = (error / (1.0 + COMPLIANCE)).max(-*force);
                *force += change;
                add_scaled(acceleration, change, response);
            }
        }
    }
}

/// Of a positive definite matrix, by Gauss-Jordan elimination.
fn invert<const N: usize>(mut matrix: [[f32; N]; N]) -> [[f32; N]; N] {
    for pivot in 0..N {
        let scale = std::mem::replace(&mut matrix[pivot][pivot], 1.0).recip();
        let row = matrix[pivot].map(|entry| entry * scale);
        for other in &mut matrix {
            let factor = std::mem::take(&mut other[pivot]);
            add_scaled(other, -factor, &row);
        }
        matrix[pivot] = row;
    }
    matrix
}
