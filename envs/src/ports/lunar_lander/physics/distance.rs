//! The distance between an edge and a shape, by the method of Gilbert, Johnson and Keerthi.

use super::geometry::{Frame, Vec2, find_support};

const MAX_ITERATIONS: usize = 20;

/// The index of an end of the edge, and of a vertex of the shape.
pub type Indices = (usize, usize);

/// The closest features of the edge and the shape.
#[derive(Clone, Copy)]
pub enum ClosestFeatures {
    Vertices(Indices),
    /// A face of either, with the length of the simplex that spans it.
    Face([Indices; 2], f32),
}

/// A vertex of the Minkowski difference.
#[derive(Clone, Copy)]
struct SimplexVertex {
    indices: Indices,
    on_edge: Vec2,
    on_shape: Vec2,
}

impl SimplexVertex {
    fn position(self) -> Vec2 {
        self.on_shape - self.on_edge
    }
}

/// The simplex of the Minkowski difference that is nearest the origin so far.
#[derive(Clone, Copy)]
enum Simplex {
    Point(SimplexVertex),
    /// With each end's weight in the nearest point.
    Segment([SimplexVertex; 2], [f32; 2]),
}

/// The distance and the closest features, starting the search at `previous`. `None` if the edge and
/// the shape overlap.
pub fn compute_distance(
    ends: &[Vec2; 2],
    vertices: &[Vec2],
    frame: Frame,
    previous: ClosestFeatures,
) -> Option<(f32, ClosestFeatures)> {
    let create_vertex = |indices: Indices| SimplexVertex {
        indices,
        on_edge: ends[indices.0],
        on_shape: frame.to_world(vertices[indices.1]),
    };
    let length = |[a, b]: [SimplexVertex; 2]| (a.position() - b.position()).length();
    let (mut simplex, mut visited) = match previous {
        ClosestFeatures::Vertices(indices) => {
            (Simplex::Point(create_vertex(indices)), [indices; 3])
        }
        ClosestFeatures::Face([a, b], old_length) => {
            let simplex_vertices = [create_vertex(a), create_vertex(b)];
            let new_length = length(simplex_vertices);
            if new_length < 0.5 * old_length
                || 2.0 * old_length < new_length
                || new_length < f32::EPSILON
            {
                (Simplex::Point(create_vertex((0, 0))), [(0, 0); 3])
            } else {
                (solve_segment(simplex_vertices), [a, b, b])
            }
        }
    };
    for _ in 0..MAX_ITERATIONS {
        let direction = simplex.get_search_direction();
        if direction.dot(direction) < f32::EPSILON * f32::EPSILON {
            break;
        }
        let next = (
            find_support(ends, -direction),
            find_support(vertices, frame.rotation.apply_inverse(direction)),
        );
        if visited.contains(&next) {
            break;
        }
        (simplex, visited) = match simplex {
            Simplex::Point(a) => (
                solve_segment([a, create_vertex(next)]),
                [a.indices, next, next],
            ),
            Simplex::Segment([a, b], _) => (
                solve_triangle([a, b, create_vertex(next)])?,
                [a.indices, b.indices, next],
            ),
        };
    }
    Some(match simplex {
        Simplex::Point(a) => (a.position().length(), ClosestFeatures::Vertices(a.indices)),
        Simplex::Segment([a, b], [u, v]) => (
            ((a.on_edge * u + b.on_edge * v) - (a.on_shape * u + b.on_shape * v)).length(),
            ClosestFeatures::Face([a.indices, b.indices], length([a, b])),
        ),
    })
}

impl Simplex {
    fn segment(simplex_vertices: [SimplexVertex; 2], [u, v]: [f32; 2]) -> Self {
        let scale = 1.0 / (u + v);
        Self::Segment(simplex_vertices, [u * scale, v * scale])
    }

    fn get_search_direction(self) -> Vec2 {
        match self {
            Self::Point(a) => -a.position(),
            Self::Segment([a, b], _) => {
                let edge_vector = b.position() - a.position();
                if edge_vector.cross(-a.position()) > 0.0 {
                    edge_vector.perpendicular_ccw()
                } else {
                    edge_vector.perpendicular_cw()
                }
            }
        }
    }
}

/// The unscaled weights of `a` and `b` in the point of their line that is nearest the origin.
fn compute_weights(a: SimplexVertex, b: SimplexVertex) -> [f32; 2] {
    let edge_vector = b.position() - a.position();
    [
        b.position().dot(edge_vector),
        -a.position().dot(edge_vector),
    ]
}

fn solve_segment([a, b]: [SimplexVertex; 2]) -> Simplex {
    match compute_weights(a, b) {
        [_, v] if v <= 0.0 => Simplex::Point(a),
        [u, _] if u <= 0.0 => Simplex::Point(b),
        weights => Simplex::segment([a, b], weights),
    }
}

/// `None` if the triangle contains the origin.
fn solve_triangle([a, b, c]: [SimplexVertex; 3]) -> Option<Simplex> {
    let (ab, ac, bc) = (
        compute_weights(a, b),
        compute_weights(a, c),
        compute_weights(b, c),
    );
    let area = (b.position() - a.position()).cross(c.position() - a.position());
    let faces_origin = |[u, v]: [f32; 2], from: SimplexVertex, to: SimplexVertex| {
        u > 0.0 && v > 0.0 && area * from.position().cross(to.position()) <= 0.0
    };
    Some(if ab[1] <= 0.0 && ac[1] <= 0.0 {
        Simplex::Point(a)
    } else if faces_origin(ab, a, b) {
        Simplex::segment([a, b], ab)
    } else if faces_origin(ac, c, a) {
        Simplex::segment([a, c], ac)
    } else if ab[0] <= 0.0 && bc[1] <= 0.0 {
        Simplex::Point(b)
    } else if ac[0] <= 0.0 && bc[0] <= 0.0 {
        Simplex::Point(c)
    } else if faces_origin(bc, b, c) {
        Simplex::segment([c, b], [bc[1], bc[0]])
    } else {
        return None;
    })
}
