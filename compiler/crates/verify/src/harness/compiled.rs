// Wraps the module `policy`, which is an emitted policy.rs.

#[cfg(action)]
type Decision = policy::Action;
#[cfg(allowed)]
type Decision = u32;

pub const POLICY_FINGERPRINT: u64 = policy::FINGERPRINT;

/// Fills `inputs` from `row`, and `answer`, which holds zeros, from the policy.
pub fn answer(memory: &mut Memory, row: &Row, inputs: &mut [Value; INPUTS], answer: &mut Answer) {
    #[cfg(not(outputs))]
    let to_words = |decision: Decision| [decision as u32];
    #[cfg(all(outputs, not(fixed)))]
    let to_words = |outputs: [f32; WIDTH]| outputs.map(f32::to_bits);
    #[cfg(all(outputs, fixed))]
    let to_words = |outputs| policy::dequantize(&outputs).map(f32::to_bits);
    let quantities = row.first_chunk().unwrap();
    #[cfg(fixed)]
    let prepared = policy::quantize(quantities);
    #[cfg(not(fixed))]
    let prepared = *quantities;

    *inputs = prepared;
    #[cfg(not(stateful))]
    let (plain, checked) = (policy::decide(inputs), policy::decide_checked(quantities));
    #[cfg(stateful)]
    let (plain, checked) = {
        let [_, plain, checked] = prepare_states(memory, row);
        (policy::decide(plain, inputs), policy::decide_checked(checked, quantities))
    };
    answer[..WIDTH].copy_from_slice(&to_words(plain));
    if let Some(decision) = checked {
        answer[WIDTH] = 1;
        answer[WIDTH + 1..].copy_from_slice(&to_words(decision));
    }
}

/// Runs the command of `row` on the states of the timed, the plain and the checked entry.
#[cfg(stateful)]
fn prepare_states<'a>(memory: &'a mut Memory, row: &Row) -> &'a mut [policy::State; 3] {
    const { assert!(size_of::<[policy::State; 3]>() <= size_of::<Memory>()) };
    let (command, states) = (row[INPUTS] as u8, memory.as_mut_ptr().cast::<[policy::State; 3]>());
    // The first row resets, so the states are initialized before they are read.
    if command & 1 != 0 {
        unsafe { states.write([const { policy::State::new() }; 3]) };
    }
    let states = unsafe { &mut *states };
    if command & 2 != 0 {
        #[cfg(outputs)]
        let action = &row.last_chunk::<WIDTH>().unwrap().map(|value| value as Value);
        #[cfg(not(outputs))]
        let action: Decision = unsafe { core::mem::transmute(row[INPUTS + 1] as u8) };
        for state in &mut *states {
            state.set_outputs(action);
        }
    }
    states
}
