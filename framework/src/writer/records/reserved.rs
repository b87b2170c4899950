//! The names that were chosen for children which have not been seen yet.
//!
//! A create that gets no answer may commit at any later time. The next create reuses its name, so
//! that only one of the two can succeed.
//!
//! That retry is sent only while a child is wanted, and a reserved name never counts in status. If the
//! create commits when it is no longer wanted, the child is a surplus and is removed.

use std::{collections::VecDeque, sync::Arc};

use super::purpose::Purpose;
use crate::{
    Error,
    api::{error::status::exceeds_quota, object::Name},
    ownership::Draft,
};

/// Reserved names are used before new ones, so only ever-changing groups can reach this.
const MAX_RESERVATIONS: usize = 512;

#[derive(Clone)]
pub(crate) struct Reservation {
    name: Name,
    purpose: Purpose,
    /// The body that was last given to this name.
    draft: Option<Arc<Draft>>,
    /// Whether `draft` came from the author's `make` and may be sent again as it is.
    reusable: bool,
    /// Whether the API server has rejected `draft` before.
    rejected_before: bool,
}

impl Reservation {
    pub fn new(name: Name, purpose: Purpose) -> Self {
        Self {
            name,
            purpose,
            draft: None,
            reusable: false,
            rejected_before: false,
        }
    }

    /// For an object of exactly this name.
    pub fn of_name(name: &Name) -> Self {
        Self::new(name.clone(), Purpose::Named(name.clone()))
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn purpose(&self) -> &Purpose {
        &self.purpose
    }

    pub fn draft(&self) -> Option<&Draft> {
        self.draft.as_deref()
    }

    /// Whether the author's `make` has been called for this name and need not be called again.
    pub fn has_reusable_draft(&self) -> bool {
        self.reusable
    }

    /// Whether a child that arrives late under this name would meet `purpose`. If so, a create for
    /// that purpose must use this name.
    pub fn serves(&self, purpose: &Purpose) -> bool {
        match (&self.purpose, purpose, &self.draft) {
            (Purpose::Group(_) | Purpose::Direct, Purpose::Group(group), Some(draft)) => {
                group.matches(draft.labels())
            }
            // Neither asks for more than one more child.
            (Purpose::Group(group), Purpose::Direct, _) => group.is_everything(),
            _ => self.purpose == *purpose,
        }
    }

    pub fn for_purpose(self, purpose: Purpose) -> Self {
        Self { purpose, ..self }
    }

    /// With a body that is cheap to build again for the next try.
    pub fn with_draft(self, draft: Arc<Draft>) -> Self {
        Self {
            draft: Some(draft),
            ..Self::new(self.name, self.purpose)
        }
    }

    /// With a body from the author's `make`, which may have side effects, and so is kept.
    pub fn with_reusable_draft(self, draft: Arc<Draft>) -> Self {
        Self {
            reusable: true,
            ..self.with_draft(draft)
        }
    }
}

#[derive(Default)]
pub(crate) struct ReservedNames(VecDeque<Reservation>);

impl ReservedNames {
    pub(super) fn newest_first(&self) -> impl Iterator<Item = &Reservation> {
        self.0.iter().rev()
    }

    /// Returns the name that had to be forgotten to make room, if any.
    pub(super) fn insert(&mut self, reservation: Reservation) -> Option<Name> {
        self.remove(&reservation.name);
        self.0.push_back(reservation);
        let overflows = self.0.len() > MAX_RESERVATIONS;
        Some(self.0.pop_front_if(|_| overflows)?.name)
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Reservation> {
        let at = self.0.iter().position(|it| *it.name == *name)?;
        self.0.remove(at)
    }

    /// The owner's spec has changed, so what `make` made from the old one is out of date.
    pub(super) fn discard_drafts(&mut self) {
        for reservation in &mut self.0 {
            reservation.reusable = false;
        }
    }

    /// Discards the body, so that `make` runs again, if the rejection is likely to be about the
    /// body: at once if it is invalid, and otherwise when it is rejected a second time. A full quota
    /// says nothing about the body.
    pub(super) fn rejected(&mut self, name: &str, error: &Error) {
        let status = error.status().filter(|status| !exceeds_quota(status));
        if let Some(status) = status
            && let Some(reservation) = self.0.iter_mut().find(|it| *it.name == *name)
        {
            let is_invalid = matches!(status.code, 400 | 413 | 422);
            reservation.reusable &= !is_invalid && !reservation.rejected_before;
            reservation.rejected_before = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::core::Status;

    use super::*;
    use crate::fixtures::owner;

    fn made(purpose: Purpose) -> Reservation {
        let mut pod = Pod::default();
        pod.metadata.labels = Some([("zone".into(), "a".into())].into());
        Reservation::new("p".into(), purpose)
            .with_reusable_draft(Draft::new(&pod, &owner()).unwrap())
    }

    #[test]
    fn name_serves_every_group_that_its_child_would_join() {
        let group = |selector: &str| Purpose::Group(selector.parse().unwrap());
        for reservation in [made(group("zone")), made(Purpose::Direct)] {
            assert!(reservation.serves(&group("zone=a")) && !reservation.serves(&group("zone=b")));
        }
        assert!(!made(group("zone")).serves(&Purpose::Direct));
        assert!(made(group("")).serves(&Purpose::Direct));
        assert!(!made(Purpose::Named("p".into())).serves(&group("zone=a")));
    }

    #[test]
    fn body_is_given_up_when_it_is_invalid_or_rejected_twice() {
        let quota = "pods \"p\" is forbidden: exceeded quota: pods";
        for (code, message, reusable) in [
            (422, "invalid", [false, false]),
            (403, "denied", [true, false]),
            (403, quota, [true, true]),
        ] {
            let status = Status::failure(message, "").with_code(code).boxed();
            let error = Error::refused("", "", status);
            let mut names = ReservedNames::default();
            names.insert(made(Purpose::Direct));
            for expected in reusable {
                names.rejected("p", &error);
                assert_eq!(names.0[0].has_reusable_draft(), expected, "{message}");
            }
        }
    }
}
