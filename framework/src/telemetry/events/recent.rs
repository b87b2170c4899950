//! A map of bounded size that forgets what has gone unused longest.

use std::{collections::HashMap, hash::Hash, mem};

/// Two generations: when the young one is full the old one is dropped, and use makes an entry young.
pub(super) struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    generation: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    /// Remembers at least the last `generation` keys, and at most twice as many.
    pub fn new(generation: usize) -> Self {
        Self {
            young: HashMap::new(),
            old: HashMap::new(),
            generation,
        }
    }

    pub fn take(&mut self, key: &K) -> Option<V> {
        self.young.remove(key).or_else(|| self.old.remove(key))
    }

    pub fn put(&mut self, key: K, value: V) {
        if self.young.len() >= self.generation {
            self.old = mem::take(&mut self.young);
        }
        self.young.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_in_use_outlive_a_flood_of_others() {
        let mut recent = Recent::new(4);
        recent.put(0, "kept");
        for key in 1..100 {
            recent.put(key, "other");
            let kept = recent.take(&0).unwrap();
            recent.put(0, kept);
        }
        assert_eq!(recent.take(&1), None);
        assert!(recent.young.len() + recent.old.len() <= 8);
    }
}
