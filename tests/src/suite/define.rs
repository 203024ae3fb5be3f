//! A short form for the suite's plants.

/// Defines [`Dynamics`](treeforge::envs::Dynamics) whose inputs are the first entries of its state.
macro_rules! define_plant {
    (
        $(#[$documentation:meta])*
        $name:ident: $inputs:expr, $controls:expr, steps $max_steps:literal, state $length:literal;
        start($draw:ident) $start:block
        advance($state:ident, $action:ident, $noise:pat) $advance:block
    ) => {
        $(#[$documentation])*
        #[derive(Clone, Copy)]
        pub struct $name;

        impl Dynamics for $name {
            const SPEC: Spec = Spec {
                name: stringify!($name),
                inputs: $inputs,
                controls: $controls,
                max_steps: $max_steps,
                step_nanos: 5.0,
            };

            type State<R: Real> = [R; $length];

            fn start(&self, draws: &mut Draws) -> [f32; $length] {
                let mut $draw = |low: f64, high: f64| draws.uniform(low, high) as f32;
                $start
            }

            #[inline(always)]
            fn sense<R: Real>(&self, state: &[R; $length], inputs: &mut [R]) {
                inputs.copy_from_slice(&state[..Self::SPEC.inputs.len()]);
            }

            #[inline(always)]
            fn advance<R: Real>(
                &self,
                $state: &mut [R; $length],
                $action: &[R],
                $noise: &mut Noise<R>,
            ) -> Transition<R> {
                let (reward, ended) = $advance;
                Transition { reward, ended }
            }
        }
    };
}

/// Inputs with no declared range.
macro_rules! unbounded {
    ($($name:ident),*) => {
        &[$(Signal::unbounded(stringify!($name))),*]
    };
}

pub(super) use {define_plant, unbounded};
