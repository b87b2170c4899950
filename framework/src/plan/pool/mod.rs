//! What a pool needs: replicas that are all alike, but for their revision.

mod division;
mod in_place;
mod needs;
mod proportion;
mod quota;

pub(super) use needs::Pool;
