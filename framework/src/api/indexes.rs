//! A set of indexes in the text form of a Job's `completedIndexes`, such as `1,3-5`.

use std::{borrow::Cow, fmt, ops::Range, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

/// A set of indexes. It is stored as ranges, such as `1,3-5`, so that very many fit into a status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Indexes(
    /// In order, none empty, and with a gap between any two.
    Vec<Range<u32>>,
);

/// A text that is no list of indexes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid indexes, expected numbers and ranges in rising order, such as 1,3-5")]
#[non_exhaustive]
pub struct InvalidIndexes;

impl Indexes {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `index` is one of them.
    pub fn contains(&self, index: u32) -> bool {
        let position = self.0.partition_point(|range| range.end <= index);
        self.0
            .get(position)
            .is_some_and(|range| range.contains(&index))
    }

    /// All of them, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().cloned().flatten()
    }

    pub(crate) fn insert(&mut self, index: u32) {
        self.insert_range(index..index.saturating_add(1));
    }

    fn insert_range(&mut self, mut new: Range<u32>) {
        let first = self.0.partition_point(|range| range.end < new.start);
        let end = self.0.partition_point(|range| range.start <= new.end);
        for touched in self.0.drain(first..end) {
            new = new.start.min(touched.start)..new.end.max(touched.end);
        }
        self.0.insert(first, new);
    }

    /// Drops the indexes from `end` on.
    pub(crate) fn truncate(&mut self, end: u32) {
        self.0.retain(|range| range.start < end);
        if let Some(last) = self.0.last_mut() {
            last.end = last.end.min(end);
        }
    }

    /// The indexes below `end` that are not among them, in rising order.
    pub(crate) fn missing_below(&self, end: u32) -> impl Iterator<Item = u32> {
        let starts = std::iter::once(0).chain(self.0.iter().map(|range| range.end));
        let ends = self.0.iter().map(|range| range.start).chain([end]);
        starts
            .zip(ends)
            .flat_map(move |(from, to)| from..to.min(end))
    }

    pub(crate) fn count_shared_with(&self, other: &Self) -> usize {
        let shared = |range: &Range<u32>| -> usize {
            let later = &other.0[other.0.partition_point(|theirs| theirs.end <= range.start)..];
            let overlapping = later.iter().take_while(|theirs| theirs.start < range.end);
            overlapping
                .map(|theirs| (range.start.max(theirs.start)..range.end.min(theirs.end)).len())
                .sum()
        };
        self.0.iter().map(shared).sum()
    }
}

impl FromStr for Indexes {
    type Err = InvalidIndexes;

    fn from_str(text: &str) -> Result<Self, InvalidIndexes> {
        let mut indexes = Self::default();
        for part in text.split(',').filter(|_| !text.is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let first: u32 = first.parse().map_err(|_| InvalidIndexes)?;
            let end = last
                .parse::<u32>()
                .ok()
                .and_then(|last| last.checked_add(1));
            let is_in_order = indexes.0.last().is_none_or(|earlier| earlier.end <= first);
            indexes.insert_range(
                first
                    ..end
                        .filter(|end| first < *end && is_in_order)
                        .ok_or(InvalidIndexes)?,
            );
        }
        Ok(indexes)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, range) in self.0.iter().enumerate() {
            write!(f, "{}{}", if position == 0 { "" } else { "," }, range.start)?;
            match range.len() {
                1 => {}
                2 => write!(f, ",{}", range.end - 1)?,
                _ => write!(f, "-{}", range.end - 1)?,
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Indexes {
    type Error = InvalidIndexes;

    fn try_from(text: String) -> Result<Self, InvalidIndexes> {
        text.parse()
    }
}

impl From<Indexes> for String {
    fn from(indexes: Indexes) -> Self {
        indexes.to_string()
    }
}

impl JsonSchema for Indexes {
    fn schema_name() -> Cow<'static, str> {
        "Indexes".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_agree_with_a_plain_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut random = || {
                let numbers = Vec::from_iter((0..rng.usize(..30)).map(|_| rng.u32(..30)));
                let mut indexes = Indexes::default();
                numbers.iter().for_each(|number| indexes.insert(*number));
                (indexes, BTreeSet::from_iter(numbers))
            };
            let (mut indexes, plain) = random();
            let (other, other_plain) = random();
            assert!(indexes.iter().eq(plain.iter().copied()));
            assert_eq!(indexes.to_string().parse(), Ok(indexes.clone()));
            assert_eq!(
                indexes.count_shared_with(&other),
                plain.intersection(&other_plain).count()
            );
            assert!(
                indexes
                    .missing_below(20)
                    .eq((0..20).filter(|index| !plain.contains(index)))
            );
            indexes.truncate(15);
            assert!(
                (0..30)
                    .all(|index| indexes.contains(index) == (index < 15 && plain.contains(&index)))
            );
        }
    }

    #[test]
    fn text_is_a_jobs() {
        assert_eq!(
            "0-1,2,4,5,7".parse::<Indexes>().unwrap().to_string(),
            "0-2,4,5,7"
        );
        for text in [",", "1,1", "3-2", "2,1", "-1", "1-2-3", "4294967295", "a"] {
            assert_eq!(text.parse::<Indexes>(), Err(InvalidIndexes), "{text}");
        }
    }
}
