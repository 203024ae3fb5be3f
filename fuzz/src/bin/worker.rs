//! What a Python worker sends. Its readers are private, so their files are compiled in here.
#![no_main]
#![expect(dead_code, reason = "the files also hold what writes requests")]

#[path = "../../../compiler/crates/rollout/src/gym/cost.rs"]
mod cost;
#[path = "../../../compiler/crates/rollout/src/gym/declaration.rs"]
mod declaration;
#[path = "../../../compiler/crates/rollout/src/gym/naming.rs"]
mod naming;
#[path = "../../../compiler/crates/rollout/src/gym/protocol.rs"]
mod protocol;

use treeforge::rollout::gym::Options;
use treeforge_policy::Interface;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    protocol::read_greeting(bytes).ok();
    if let Ok(Ok(body)) = protocol::read_reply(bytes, protocol::Kind::Step) {
        let (mut inputs, mut steps) = ([0.0; 2], [treeforge_envs::Step::default()]);
        protocol::decode_rows(&body, &mut inputs, &mut [], &mut steps, &mut [false]).ok();
    }
    if let Ok(declaration) = serde_json::from_slice::<declaration::Declaration>(bytes)
        && let Ok(interface) = declaration.build_interface(&Options::default(), |_| ())
    {
        Interface::parse(&interface.to_string(), "declared").expect("it can be saved");
    }
    if let Ok(probe_result) = serde_json::from_slice::<cost::ProbeResult>(bytes) {
        assert!((1.0..=1e12).contains(&probe_result.step_nanos()));
        assert!((1..=128).contains(&probe_result.copy_count()));
    }
});
