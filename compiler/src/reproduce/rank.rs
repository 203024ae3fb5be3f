//! The Mann-Whitney rank test.

/// The probability that a random partition of all the values into groups of these sizes puts the
/// rank sums at least as far apart. Exact, ties included.
pub(super) fn compute_mann_whitney_p(first: &[f64], second: &[f64]) -> f64 {
    let all = [first, second].concat();
    // Twice the mean zero-based rank of a value and its ties, which is an integer.
    let rank = |value: &f64| {
        let count =
            |holds: fn(&f64, &f64) -> bool| all.iter().filter(|other| holds(other, value)).count();
        count(f64::lt) + count(f64::le) - 1
    };
    let total = all.len() * all.len().saturating_sub(1);
    // The number of subsets of each size with each sum of ranks.
    let mut subset_counts = vec![vec![0.0; total + 1]; first.len() + 1];
    subset_counts[0][0] = 1.0;
    for rank in all.iter().map(rank) {
        for chosen in (0..first.len()).rev() {
            for sum in rank..=total {
                subset_counts[chosen + 1][sum] += subset_counts[chosen][sum - rank];
            }
        }
    }
    let distance = |sum: usize| sum.abs_diff(first.len() * all.len().saturating_sub(1));
    let observed = distance(first.iter().map(rank).sum());
    let subset_counts = &subset_counts[first.len()];
    let extreme = subset_counts
        .iter()
        .enumerate()
        .filter(|&(sum, _)| distance(sum) >= observed);
    extreme.map(|(_, subset_counts)| subset_counts).sum::<f64>() / subset_counts.iter().sum::<f64>()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::compute_mann_whitney_p;

    #[test]
    fn two_separated_groups_of_ten_have_p_of_1_in_92_378() {
        let values: Vec<f64> = (0..20).map(f64::from).collect();
        assert_eq!(
            compute_mann_whitney_p(&values[..10], &values[10..]),
            2.0 / 184_756.0
        );
        assert_eq!(compute_mann_whitney_p(&[500.0; 10], &[500.0; 10]), 1.0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn p_matches_brute_force_over_every_partition(values in prop::collection::vec(0..5_i32, 4..9), size in 1..4_usize) {
            let count_net_wins = |group: u32| {
                let side = |is_in: u32| values.iter().enumerate().filter(move |(index, _)| group >> index & 1 == is_in);
                side(1).flat_map(|(_, a)| side(0).map(move |(_, b)| (a - b).signum())).sum::<i32>().abs()
            };
            let groups: Vec<u32> = (0..1_u32 << values.len()).filter(|group| group.count_ones() as usize == size).collect();
            let extreme = groups.iter().filter(|&&group| count_net_wins(group) >= count_net_wins((1 << size) - 1)).count();
            let values: Vec<f64> = values.iter().copied().map(f64::from).collect();
            prop_assert_eq!(compute_mann_whitney_p(&values[..size], &values[size..]), extreme as f64 / groups.len() as f64);
        }
    }
}
