//! Everything between the controller and the world: requests on their way, open watches and the
//! actors' tasks. It is synchronous. Whatever takes time is an event on the agenda.

// A file calls only the methods of those before it: state, watches, changes, requests, outages, dispatch.
mod changes;
mod dispatch;
mod fate;
mod outages;
mod requests;
mod state;
mod watches;

pub(super) use state::Engine;
