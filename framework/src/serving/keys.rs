//! The certificates that the replicas share, and when they are rotated. No I/O.
//!
//! The next certificate is made a third of a year before it is served, and its authority is trusted from then on. So a rotation has
//! nothing to wait for, even where a copy of the authorities is slow to follow, as Prometheus' is.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, jiff::Timestamp};
use openssl::{error::ErrorStack, x509::X509};

use super::certificate::{Identity, LIFETIME, expiry, pem_of};

const CURRENT: [&str; 2] = ["tls.crt", "tls.key"];
const NEXT: [&str; 2] = ["next.crt", "next.key"];
const AUTHORITIES: &str = "ca.crt";
const MAX_RETIRED: usize = 8;

/// As the data of a Secret, this is a stored format.
#[derive(Clone, PartialEq)]
pub(super) struct Keys {
    pub current: Identity,
    next: Identity,
    /// The authorities of certificates that a replica may still be serving.
    retired: Vec<X509>,
}

/// What a replica knows when it looks at the keys.
pub(super) struct Facts<'a> {
    pub hosts: &'a [String],
    pub now: Timestamp,
    /// What each of the API server's `caBundle`s has.
    pub bundles: &'a [Vec<X509>],
    /// Whether every replica has had the time to take up the current certificate.
    pub has_settled: bool,
}

impl Keys {
    /// `None` if anything is missing or broken.
    pub fn from_data(data: &BTreeMap<String, ByteString>) -> Option<Self> {
        let identity = |[chain, key]: [&str; 2]| {
            Identity::from_pem(&data.get(chain)?.0, &data.get(key)?.0)
                .ok()
                .filter(|identity| !identity.issuers.is_empty())
        };
        let (current, next) = (identity(CURRENT)?, identity(NEXT)?);
        let mut retired = X509::stack_from_pem(&data.get(AUTHORITIES)?.0).ok()?;
        retired.retain(|authority| {
            !current.issuers.contains(authority) && !next.issuers.contains(authority)
        });
        Some(Self {
            current,
            next,
            retired,
        })
    }

    pub fn to_data(&self) -> Result<BTreeMap<String, ByteString>, ErrorStack> {
        let mut data = vec![(AUTHORITIES, pem_of(&self.authorities())?)];
        data.extend(CURRENT.into_iter().zip(self.current.to_pem()?));
        data.extend(NEXT.into_iter().zip(self.next.to_pem()?));
        Ok(data
            .into_iter()
            .map(|(key, text)| (key.into(), ByteString(text.into())))
            .collect())
    }

    pub fn authorities(&self) -> Vec<X509> {
        [&self.current.issuers[..], &self.next.issuers, &self.retired].concat()
    }

    /// What is to be stored in place of `stored`.
    pub fn advance(stored: Option<Self>, facts: &Facts<'_>) -> Result<Self, ErrorStack> {
        let issue = || Identity::issue(facts.hosts, facts.now);
        let time_left =
            |identity: &Identity| expiry(&identity.certificate).duration_since(facts.now);
        let is_usable = |keys: &Self| {
            time_left(&keys.next).is_positive()
                && facts.hosts.iter().all(|host| keys.next.is_for(host))
        };
        let Some(mut keys) = stored.filter(is_usable) else {
            let mut retired = Vec::new();
            for authority in facts.bundles.iter().flatten() {
                if !retired.contains(authority) && retired.len() < MAX_RETIRED {
                    retired.push(authority.clone());
                }
            }
            return Ok(Self {
                current: issue()?,
                next: issue()?,
                retired,
            });
        };
        let is_next_trusted = facts.bundles.iter().all(|bundle| {
            keys.next
                .issuers
                .iter()
                .all(|authority| bundle.contains(authority))
        });
        let is_due = time_left(&keys.next) < LIFETIME * 2 / 3 && is_next_trusted;
        if is_due || !time_left(&keys.current).is_positive() {
            keys.retired = keys.current.issuers;
            keys.current = std::mem::replace(&mut keys.next, issue()?);
        } else if facts.has_settled {
            keys.retired.clear();
        }
        Ok(keys)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::SignedDuration;

    use super::*;

    fn on_day(day: i64, stored: Option<&Keys>, bundle: Vec<X509>, has_settled: bool) -> Keys {
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * (20_000 + day));
        let keys = Keys::advance(
            stored.cloned(),
            &Facts {
                hosts: &["a.b.svc".into()],
                now,
                bundles: &[bundle],
                has_settled,
            },
        )
        .unwrap();
        assert!(Keys::from_data(&keys.to_data().unwrap()) == Some(keys.clone()));
        assert!(expiry(&keys.current.certificate) > now);
        keys
    }

    #[test]
    fn a_certificate_is_served_only_after_its_authority_is_trusted_and_the_old_one_goes_last() {
        let first = on_day(0, None, Vec::new(), false);
        assert!(on_day(121, Some(&first), first.authorities(), true) == first);
        assert!(on_day(122, Some(&first), first.current.issuers.clone(), true) == first);

        let second = on_day(122, Some(&first), first.authorities(), true);
        assert!(second.current == first.next && second.retired == first.current.issuers);
        assert_eq!(
            on_day(122, Some(&second), second.authorities(), false)
                .authorities()
                .len(),
            3
        );
        assert_eq!(
            on_day(122, Some(&second), second.authorities(), true)
                .authorities()
                .len(),
            2
        );
    }

    #[test]
    fn lost_or_expired_keys_are_made_again_beside_what_is_trusted() {
        let first = on_day(0, None, Vec::new(), false);
        for (day, stored) in [(1, None), (366, Some(&first))] {
            let again = on_day(day, stored, first.authorities(), true);
            assert!(again.current != first.next && again.retired == first.authorities());
        }
    }
}
