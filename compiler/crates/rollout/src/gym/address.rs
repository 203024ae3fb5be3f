//! What a plant's name tells before Python starts.

const GYMNASIUM_PREFIX: &str = "gym:";
const GYMNAX_PREFIX: &str = "gymnax:";

/// Whether `name` starts with `gym:` or `gymnax:`, in any letter case.
pub fn is_gym_name(name: &str) -> bool {
    strip_prefix(name).is_some()
}

/// Whether opening `name` could run code other than the library's own: it names a module or a file,
/// or has a keyword argument that could. A data file must not open such a name by itself.
pub fn may_run_user_code(name: &str) -> bool {
    let query = strip_prefix(name).and_then(|address| address.split_once('?'));
    names_module(name) || query.is_some_and(|(_, query)| !is_inert_query(query))
}

pub(super) fn is_gymnax_name(name: &str) -> bool {
    split_prefix(name).is_some_and(|(prefix, _)| prefix == GYMNAX_PREFIX)
}

/// The prefix in lower case, and the rest of `name`.
pub(super) fn split_prefix(name: &str) -> Option<(&'static str, &str)> {
    [GYMNASIUM_PREFIX, GYMNAX_PREFIX]
        .into_iter()
        .find_map(|prefix| {
            let (start, address) = name.split_at_checked(prefix.len())?;
            start
                .eq_ignore_ascii_case(prefix)
                .then_some((prefix, address))
        })
}

fn strip_prefix(name: &str) -> Option<&str> {
    split_prefix(name).map(|(_, address)| address)
}

/// Whether the prefix of `name` is followed by `MODULE:NAME` or `FILE.py:NAME`.
pub(super) fn names_module(name: &str) -> bool {
    strip_prefix(name)
        .and_then(|address| address.split('?').next())
        .is_some_and(|location| location.contains(':'))
}

/// Whether `query` holds only numbers, single words and lists of them: no path and no entry point.
fn is_inert_query(query: &str) -> bool {
    let is_word = |token: &str| token.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    query
        .replace("%20", ",")
        .split(['&', '=', ',', '[', ']', '(', ')'])
        .all(|token| is_word(token) || token.parse::<f64>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stock_ids_with_inert_arguments_run_no_user_code() {
        for name in [
            "CartPole-v1",
            "gym:CartPole-v1",
            "gymnax:Pendulum-v1?g=9.81",
            "gym:phys2d/CartPole-v1",
            "gym:Pendulum-v1?g=9.81&max_episode_steps=-1",
            "gym:FrozenLake-v1?is_slippery=False&map_name=8x8&reward_schedule=(1,%20-1e-3,%200)",
        ] {
            assert!(!may_run_user_code(name), "{name}");
        }
        for name in [
            "gym:boiler:Boiler-v0",
            "GYM:package.boiler:Boiler",
            "gym:./boiler.py:make",
            "gymnax:boiler:make",
            "Gymnax:./boiler.py:make",
            "gymnax:Adapter-v0?entry=boiler.make",
            "gym:boiler:space/Boiler-v0?gain=2",
            "gym:Adapter-v0?env_id=boiler:Boiler-v0",
            "gym:Adapter-v0?env_id=boiler%3ABoiler",
            "gym:Adapter-v0?entry=boiler.make",
            "gym:Ant-v5?xml_file=/models/ant",
            "gym:Ant-v5?xml_file='%5Cx2fant'",
        ] {
            assert!(may_run_user_code(name), "{name}");
        }
    }
}
