//! Shares out a new number of replicas among the revisions of a pool that is in mid rollout.

/// One revision's part of a pool.
pub(super) struct Part {
    pub count: usize,
    /// The total that `count` is a fraction of.
    pub out_of: usize,
    pub has_ready_child: bool,
    pub is_known_to_work: bool,
}

impl Part {
    /// Rounded to the nearest whole child, as a Deployment does.
    fn fraction_of(&self, total: usize) -> usize {
        let out_of = self.out_of.max(1) as u128;
        let rounded = (self.count as u128 * total as u128 + out_of / 2) / out_of;
        rounded.try_into().unwrap_or(usize::MAX)
    }
}

/// Changes the counts to add up to `replicas` if only one revision has any, and otherwise to
/// `replicas + surge`. What rounding leaves over favours the revisions that are known to work.
pub(super) fn rescale(parts: &mut [Part], replicas: usize, surge: usize) {
    let total = if replicas == 0 {
        0
    } else {
        replicas.saturating_add(surge)
    };
    let mut best_first: Vec<_> = parts.iter_mut().filter(|part| part.count > 0).collect();
    best_first.sort_by_key(|part| (!part.has_ready_child, !part.is_known_to_work));
    let before: usize = best_first.iter().map(|part| part.count).sum();
    if total > before {
        grow(&mut best_first, total, total - before);
    } else {
        shrink(&mut best_first, total, before - total);
    }
    best_first.retain(|part| part.count > 0);
    if let [only] = &mut best_first[..] {
        only.count = replicas;
    }
}

fn grow(best_first: &mut [&mut Part], total: usize, mut left: usize) {
    for part in best_first.iter_mut() {
        let added = part.fraction_of(total).saturating_sub(part.count).min(left);
        part.count += added;
        left -= added;
    }
    if let Some(best) = best_first.first_mut() {
        best.count += left;
    }
}

/// A revision that has no ready child goes wholly before one that has loses any.
fn shrink(best_first: &mut [&mut Part], total: usize, mut left: usize) {
    let any_works = best_first.iter().any(|part| part.has_ready_child);
    let mut cut_each_to = |least: &dyn Fn(&Part) -> usize| {
        for part in best_first.iter_mut().rev() {
            let cut = part.count.saturating_sub(least(part)).min(left);
            part.count -= cut;
            left -= cut;
        }
    };
    if any_works {
        cut_each_to(&|part| if part.has_ready_child { part.count } else { 0 });
    }
    cut_each_to(&|part| part.fraction_of(total));
    cut_each_to(&|_| 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_keep_their_ratio_and_rounding_favours_the_revision_that_works() {
        for (counts, new_one_works, replicas, expected) in [
            ([1, 4], false, 12, [3, 10]),
            ([1, 1], false, 2, [1, 2]),
            ([3, 10], false, 4, [0, 4]),
            ([3, 10], false, 10, [1, 10]),
            ([3, 10], true, 4, [1, 4]),
            ([2, 2], true, 2, [1, 2]),
            ([0, 4], false, 9, [0, 9]),
            ([1, 4], false, 0, [0, 0]),
            ([0, 0], false, 3, [0, 0]),
        ] {
            let mut parts = [false, true].map(|is_old| Part {
                count: counts[usize::from(is_old)],
                out_of: counts.iter().sum(),
                has_ready_child: is_old || new_one_works,
                is_known_to_work: is_old,
            });
            rescale(&mut parts, replicas, 1);
            let rescaled = parts.map(|part| part.count);
            assert_eq!(rescaled, expected, "{counts:?} to {replicas}");
        }
    }
}
