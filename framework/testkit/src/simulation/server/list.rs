//! Lists. Every page of one list shows the same version.

use super::{
    answer::Answer,
    filter::Filter,
    object::Key,
    rejection::{Rejection, Result},
    request::Request,
    store::Store,
};

pub fn page(store: &Store, request: &Request) -> Result<Answer> {
    let filter = Filter::of(request)?;
    let (version, last) = match request.parameter("continue") {
        Some(token) => resume(request, token).map(|(version, last)| (version, Some(last)))?,
        None => (first_version(store, request)?, None),
    };
    if version < store.compacted() || version > store.version() {
        return Err(Rejection::expired(version, store.compacted()));
    }
    let snapshot = store.snapshot(&request.kind, version).into_values();
    let mut rest = snapshot.filter(|it| Some(it.key()) > last.as_ref() && filter.selects(it));
    let limit = request.number("limit")?.filter(|limit| *limit > 0);
    let items: Vec<_> = rest.by_ref().take(limit.unwrap_or(usize::MAX)).collect();
    let next = items.last().filter(|_| rest.next().is_some());
    Ok(Answer::List {
        next: next.map(|last| format!("{version}_{}_{}", last.namespace(), last.name())),
        version,
        items,
    })
}

fn first_version(store: &Store, request: &Request) -> Result<u64> {
    let asked = request.number("resourceVersion")?.unwrap_or(0);
    if asked > store.version() {
        let message = format!(
            "Too large resource version: {asked}, current: {}",
            store.version()
        );
        let rejection = Rejection::new(504, "Timeout", message).retry_after(1);
        return Err(rejection.because("ResourceVersionTooLarge", ""));
    }
    let exact = match request.parameter("resourceVersionMatch") {
        Some(rule) => rule == "Exact",
        None => asked > 0 && request.parameter("limit").is_some(),
    };
    Ok(if exact { asked } else { store.version() })
}

/// The version and the last key of the page before.
fn resume(request: &Request, token: &str) -> Result<(u64, Key)> {
    let read = || {
        let (version, rest) = token.split_once('_')?;
        let (namespace, name) = rest.split_once('_')?;
        Some((
            version.parse().ok()?,
            Key::new(&request.kind, namespace, name),
        ))
    };
    read().ok_or_else(|| Rejection::bad_request("continue key is not valid"))
}
