//! The text of a `.rules` file, as a template to fit and as fitted rules.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use treeforge::rules::{Rules, Semantics, Settings, Shield, Template, check, fit};
use treeforge::trace::Trace;

const LOG: &str = "action,p,q,x
a,0.9,0.1,3
a,0.6,0.4,-1
b,0.5,0.5,0
b,0.2,0.8,7
c,0,1,7
a,0.3,0.7,2.5
";

fn check_invariants(rules: Rules) {
    let text = rules.to_string();
    let reparsed = Rules::parse(&text, "printed").expect("printed text parses");
    assert_eq!(reparsed.to_string(), text);

    let tolerance = if rules.belief().is_empty() { 0.0 } else { 0.1 };
    if let Ok(shield) = Shield::new(rules.clone(), tolerance, None) {
        shield.allowed(&vec![0.5; rules.inputs().len()]);
    }
    if let Ok(shield) = Shield::new(rules.clone(), 0.0, None)
        && let Ok(policy) = shield.policy()
    {
        policy.validate().expect("a shield is a valid policy");
        assert_eq!(policy.to_string().parse().ok().as_ref(), Some(&policy));
        if let Ok(verdict) = check(&rules, &policy, Semantics::OnlyWhen) {
            assert_eq!(verdict.counterexample, None, "a shield obeys its rules");
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    static TRACE: LazyLock<Trace> =
        LazyLock::new(|| Trace::from_csv(LOG.as_bytes(), "log.csv".as_ref()).unwrap());
    if let Ok(rules) = Rules::parse(text, "fuzzed") {
        check_invariants(rules);
    }
    let settings = Settings {
        time_limit: Duration::from_millis(50),
        ..Settings::default()
    };
    if let Ok(template) = text.parse::<Template>()
        && let Ok(fitted) = fit(&template, &TRACE, &settings)
    {
        check_invariants(fitted.rules);
    }
});
