//! What a goal needs that wants one replica for each key. Its limits count keys.

mod groups;
mod place;
mod ranges;
mod surge;
mod survey;
mod trial;

pub(super) use survey::Survey;
