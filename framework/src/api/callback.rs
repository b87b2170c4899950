//! An author's async function, with its type erased.

use std::marker::PhantomData;

use futures::future::BoxFuture;

use crate::BoxError;

/// A boxed closure would name a lifetime in its return type, and so fix that of whatever holds it. A template
/// could then not be declared before the children that it is used on.
pub(crate) trait Callback<Input, Output>: Send + Sync {
    fn call(&self, input: Input) -> BoxFuture<'_, Result<Output, BoxError>>;
}

/// `F` is the future that the function returns.
pub(crate) struct AsyncFunction<T, F>(pub T, pub PhantomData<fn() -> F>);

impl<Input, Output, T, F, E> Callback<Input, Output> for AsyncFunction<T, F>
where
    T: Fn(Input) -> F + Send + Sync,
    F: Future<Output = Result<Output, E>> + Send,
    E: Into<BoxError>,
{
    fn call(&self, input: Input) -> BoxFuture<'_, Result<Output, BoxError>> {
        let answer = (self.0)(input);
        Box::pin(async move { answer.await.map_err(Into::into) })
    }
}
