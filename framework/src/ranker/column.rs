//! What a rule makes of the candidates: one small number each, so that picking compares no strings
//! and calls no author's code.

use std::{cmp::Ordering, collections::HashMap, hash::Hash};

/// One step of the comparison. Every vector of candidates is in the request's order.
pub(crate) enum Column {
    /// The lower rank goes first.
    Ranks(Vec<u32>),
    /// The size of a candidate's group decides, and each pick shrinks a group.
    Counted {
        groups: Vec<u32>,
        sizes: Vec<u32>,
        first: First,
    },
    /// Between different groups the UID decides at once; inside a group, later rules do. This is
    /// how Kubernetes treats similar ages, and it is not transitive.
    Draw(Vec<u32>),
}

/// Which groups lose a member first.
#[derive(Clone, Copy)]
pub(crate) enum First {
    Largest,
    Smallest,
}

impl Column {
    pub fn ranks<K: Ord>(keys: impl IntoIterator<Item = K>) -> Self {
        Self::Ranks(dense_ranks(keys))
    }

    /// `others` are the groups of objects that count without being candidates.
    pub fn counted<G: Hash + Eq>(
        first: First,
        candidates: impl IntoIterator<Item = G>,
        others: impl IntoIterator<Item = G>,
    ) -> Self {
        let mut numbers = HashMap::new();
        let mut sizes = Vec::new();
        let mut groups = Vec::new();
        for group in candidates {
            let number = *numbers.entry(group).or_insert_with(|| {
                sizes.push(0);
                sizes.len() - 1
            });
            sizes[number] += 1;
            groups.push(number as u32);
        }
        for group in others {
            if let Some(&number) = numbers.get(&group) {
                sizes[number] += 1;
            }
        }
        Self::Counted {
            groups,
            sizes,
            first,
        }
    }

    /// `Less` if candidate `a` goes before `b`. Candidates are numbered in the order of their UIDs.
    pub fn compare(&self, a: usize, b: usize) -> Ordering {
        match self {
            Self::Ranks(ranks) => ranks[a].cmp(&ranks[b]),
            Self::Counted {
                groups,
                sizes,
                first,
            } => {
                let order = sizes[groups[a] as usize].cmp(&sizes[groups[b] as usize]);
                match first {
                    First::Smallest => order,
                    First::Largest => order.reverse(),
                }
            }
            Self::Draw(groups) if groups[a] == groups[b] => Ordering::Equal,
            Self::Draw(_) => a.cmp(&b),
        }
    }

    /// Puts the candidates in the order `by_uid`. Groups are numbered as they first appear there,
    /// so nothing is left of the order in which the candidates came.
    pub fn reorder(&mut self, by_uid: &[usize]) {
        let (Self::Ranks(values) | Self::Draw(values) | Self::Counted { groups: values, .. }) =
            self;
        *values = by_uid.iter().map(|&index| values[index]).collect();
        if let Self::Counted { groups, sizes, .. } = self {
            let mut numbers = vec![None; sizes.len()];
            let old_sizes = std::mem::take(sizes);
            for group in groups {
                let old = *group as usize;
                *group = *numbers[old].get_or_insert_with(|| {
                    sizes.push(old_sizes[old]);
                    sizes.len() as u32 - 1
                });
            }
        }
    }

    /// Changes the size of `candidate`'s group.
    pub fn resize(&mut self, candidate: usize, by: i32) {
        if let Self::Counted { groups, sizes, .. } = self {
            let size = &mut sizes[groups[candidate] as usize];
            *size = size.saturating_add_signed(by);
        }
    }
}

/// Each key's place among the distinct keys.
pub(crate) fn dense_ranks<K: Ord>(keys: impl IntoIterator<Item = K>) -> Vec<u32> {
    let mut keys: Vec<(K, usize)> = keys.into_iter().zip(0..).collect();
    keys.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut ranks = vec![0; keys.len()];
    for (equal, rank) in keys.chunk_by(|a, b| a.0.cmp(&b.0).is_eq()).zip(0..) {
        for (_, index) in equal {
            ranks[*index] = rank;
        }
    }
    ranks
}
