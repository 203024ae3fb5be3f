//! An artifact on a bare-metal target.
//!
//! With `--cfg probe`, only the part that a firmware would contain is linked, to be measured.
//! Otherwise it runs in QEMU: it reads the file `rows`, writes the results to the file `answers`,
//! and writes each decision's duration to the file `ticks`.
#![no_std]
#![no_main]

include!("shape.rs");

#[cfg(not(probe))]
mod board;

#[cfg(backend = "rust")]
#[path = "."]
mod subject {
    use super::*;
    #[path = "policy.rs"]
    mod policy;
    include!("compiled.rs");

    #[cfg(stateful)]
    #[unsafe(export_name = "harnessed_decide")]
    #[inline(never)]
    pub extern "C" fn decide(inputs: &[Value; INPUTS], outputs: &mut [Value; WIDTH], state: &mut policy::State) -> Returned {
        #[cfg(outputs)]
        return *outputs = policy::decide(state, inputs);
        #[cfg(not(outputs))]
        return policy::decide(state, inputs) as u32;
    }

    #[cfg(outputs)]
    type Returned = ();
    #[cfg(not(outputs))]
    type Returned = u32;

    #[cfg(not(any(stateful, outputs)))]
    #[unsafe(export_name = "harnessed_decide")]
    #[inline(never)]
    pub extern "C" fn decide(inputs: &[Value; INPUTS]) -> u32 {
        policy::decide(inputs) as u32
    }

    #[cfg(all(outputs, not(stateful)))]
    #[unsafe(export_name = "harnessed_decide")]
    #[inline(never)]
    pub extern "C" fn decide(inputs: &[Value; INPUTS], outputs: &mut [Value; WIDTH]) {
        *outputs = policy::decide(inputs);
    }

    #[cfg(not(probe))]
    pub fn run() {
        process_rows(POLICY_FINGERPRINT, answer, decide as _, &mut [0; MEMORY_WORDS]);
    }
}

#[cfg(backend = "c")]
mod subject {
    use super::*;

    unsafe extern "C" {
        safe fn harnessed_fingerprint() -> u64;
        safe fn harnessed_answer(memory: &mut Memory, row: &Row, inputs: &mut [Value; INPUTS], answer: &mut Answer);
        fn harnessed_decide();
    }

    #[cfg(not(probe))]
    pub fn run() {
        let answer = |memory: &mut _, row: &_, inputs: &mut _, answer: &mut _| harnessed_answer(memory, row, inputs, answer);
        process_rows(harnessed_fingerprint(), answer, harnessed_decide as _, &mut [0; MEMORY_WORDS]);
    }
}

#[cfg(backend = "blob")]
#[path = "."]
mod subject {
    use super::*;
    use treeforge_runtime::Decision;

    mod interpret;

    #[cfg(bare)]
    type Arithmetic = treeforge_runtime::Bare;
    #[cfg(fixed)]
    type Arithmetic = treeforge_runtime::Fixed;
    #[cfg(not(any(bare, fixed)))]
    type Arithmetic = treeforge_runtime::Float;

    #[cfg(stateful)]
    type Policy<'a> = treeforge_runtime::Controller<'a, Arithmetic, { interpret::MAX_STATE_WORDS }>;
    #[cfg(not(stateful))]
    type Policy<'a> = treeforge_runtime::Policy<'a, Arithmetic>;

    #[cfg_attr(not(probe), unsafe(export_name = "harnessed_decide"))]
    #[inline(never)]
    extern "C" fn decide(inputs: &[Value; INPUTS], outputs: &mut [Value; WIDTH], policy: &mut Policy) -> u32 {
        match policy.decide(inputs) {
            Ok(Decision::Action(action)) => action.into(),
            Ok(Decision::Allowed(actions)) => actions,
            #[cfg(outputs)]
            Ok(Decision::Outputs(values)) => {
                outputs.iter_mut().zip(values).for_each(|(output, value)| *output = value);
                0
            }
            _ => u32::MAX,
        }
    }

    /// The blob is an argument, so the size and the lack of a panic path hold for every blob.
    #[cfg(probe)]
    #[unsafe(export_name = "harnessed_decide")]
    extern "C" fn load_and_decide(inputs: &[Value; INPUTS], outputs: &mut [Value; WIDTH], blob: &&[u8]) -> u32 {
        match Policy::load(blob, FINGERPRINT) {
            Ok(mut policy) => decide(inputs, outputs, &mut policy),
            Err(_) => u32::MAX,
        }
    }

    #[cfg(not(probe))]
    pub fn run() {
        let blob = core::hint::black_box(&include_bytes!("policy.blob")[..]);
        let policy = Policy::load(blob, FINGERPRINT).unwrap();
        let answer = |policies: &mut [Policy; 3], row: &Row, inputs: &mut [Value; INPUTS], answer: &mut Answer| {
            interpret::answer(policies, SCALES, row, inputs, answer);
        };
        process_rows(FINGERPRINT, answer, decide as _, &mut [policy.clone(), policy.clone(), policy]);
    }
}

/// `decide` is the address of the function that is timed, and `context`, which starts with that
/// function's own state, is its third argument.
#[cfg(not(probe))]
fn process_rows<C>(
    fingerprint: u64,
    answer: impl Fn(&mut C, &Row, &mut [Value; INPUTS], &mut Answer),
    decide: *const (),
    context: &mut C,
) {
    let rows = board::File::open(c"rows", false);
    let (answers, ticks) = (board::File::open(c"answers", true), board::File::open(c"ticks", true));
    answers.write(&fingerprint);
    ticks.write(&board::calibrate_clock());
    let mut row = [0.0; ROW_LENGTH];
    while rows.read(&mut row) {
        let (mut inputs, mut words) = ([0 as Value; INPUTS], [0; 2 * WIDTH + 1]);
        let mut outputs = [0 as Value; WIDTH];
        answer(context, &row, &mut inputs, &mut words);
        answers.write(&words);
        let arguments = [inputs.as_ptr() as _, outputs.as_mut_ptr() as _, &raw mut *context as _];
        ticks.write(&board::measure_ticks(decide, arguments));
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    #[cfg(probe)]
    unsafe extern "C" {
        // Defined nowhere, so the probe links only if no panic can be reached.
        safe fn a_panic_path_is_linked() -> !;
    }
    #[cfg(probe)]
    a_panic_path_is_linked();
    #[cfg(not(probe))]
    board::exit(false)
}
