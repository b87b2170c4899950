//! Work that runs to completion, as a Job's does. Start at [`Children::run_to`](crate::Children::run_to).

pub use crate::{
    api::{
        indexes::{Indexes, InvalidIndexes},
        work::{INDEX, OnFailure, Work, WorkStatus},
    },
    replicas::RunTo,
};
