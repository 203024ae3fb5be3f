//! Links every entry of the runtime, on arguments that the compiler cannot know.
//!
//! The link fails if a panic can be reached, and the build fails if anything needs an allocator.
//! `--cfg panics` and `--cfg allocates` are the controls that show it.
#![no_std]
#![no_main]

use core::hint::black_box;

use treeforge_runtime::{Arithmetic, Bare, Controller, Decision, Fixed, Float, Policy, Scale, Slot};

#[cfg(allocates)]
extern crate alloc;

mod policy;
mod stateful;
mod stateful_fixed;

fn exercise<A: Arithmetic>() {
    let mut slot = Slot::<A, 64>::new(black_box(&[]), black_box(0));
    if let Ok(slot) = &mut slot {
        black_box(slot.replace(black_box(&[])).is_ok());
        decide(black_box(slot).policy());
    }
    if let Ok(policy) = Policy::<A>::load(black_box(&[]), black_box(0)) {
        decide(policy);
    }
}

fn decide<A: Arithmetic>(policy: Policy<'_, A>) {
    consume::<A>(policy.decide(black_box(&[])).ok());
    consume::<A>(policy.decide_checked(black_box(&[])).ok());
}

fn consume<A: Arithmetic>(decision: Option<Decision<'_, A::Value>>) {
    if let Some(Decision::Outputs(outputs)) = black_box(decision) {
        outputs.for_each(|output| _ = black_box(output));
    }
}

/// Calls the methods that a `Controller` and a `Slot` with state share.
macro_rules! exercise_state {
    ($arithmetic:ty, $subject:expr) => {{
        let subject = black_box($subject);
        consume::<$arithmetic>(subject.decide(black_box(&[])).ok());
        consume::<$arithmetic>(subject.decide_checked(black_box(&[])).ok());
        subject.set_outputs(black_box(&[]));
        subject.set_action(black_box(0));
        subject.reset();
        black_box(subject);
    }};
}

fn exercise_stateful<A: Arithmetic>() {
    if let Ok(slot) = &mut Slot::<A, 64, 8>::new(black_box(&[]), black_box(0)) {
        black_box(slot.replace(black_box(&[])).is_ok());
        exercise_state!(A, slot);
    }
    if let Ok(controller) = &mut Controller::<A, 8>::load(black_box(&[]), black_box(0)) {
        exercise_state!(A, controller);
    }
}

/// Calls the entries of an emitted stateful module.
macro_rules! exercise_module {
    ($module:ident) => {{
        let state = &mut black_box($module::State::new());
        state.set_outputs(black_box(&Default::default()));
        black_box($module::decide_checked(state, black_box(&Default::default())));
    }};
}

#[unsafe(no_mangle)]
extern "C" fn _start() {
    exercise::<Float>();
    exercise::<Bare>();
    exercise::<Fixed>();
    exercise_stateful::<Float>();
    exercise_stateful::<Fixed>();
    exercise_module!(stateful);
    exercise_module!(stateful_fixed);
    let scale = Scale::covering(black_box(0.0), black_box(1.0));
    black_box(scale.dequantize(scale.quantize(black_box(0.5))));
    black_box(policy::decide_checked(black_box(&Default::default())));
    #[cfg(panics)]
    black_box(policy::INPUTS[black_box(0)]);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        // Defined nowhere.
        safe fn a_panic_path_is_linked() -> !;
    }
    a_panic_path_is_linked()
}
