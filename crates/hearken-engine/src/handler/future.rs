//! What a handler returns, as a bound that the compiler can explain.

use futures::{FutureExt as _, future::BoxFuture};

use crate::model::Result;

/// Any `Future<Output = hearken::Result<T>>`. There is no need to name or implement it.
///
/// With the plain bound, a handler that returns `anyhow::Result<()>` is told that it should
/// resolve to `Result<(), Error>`, but resolves to `Result<(), Error>`.
#[diagnostic::on_unimplemented(
    message = "this handler must be `async`, and return `hearken::Result<{T}>`",
    label = "wrong return type, or `async` is missing",
    note = "inside it, `?` accepts any error, anyhow's included"
)]
pub trait HandlerFuture<T = ()> {
    /// The same future, boxed.
    fn erase(self) -> BoxFuture<'static, Result<T>>
    where
        Self: Send + 'static;
}

#[diagnostic::do_not_recommend]
impl<F: Future, T> HandlerFuture<T> for F
where
    Result<T>: Same<F::Output>,
{
    fn erase(self) -> BoxFuture<'static, Result<T>>
    where
        Self: Send + 'static,
    {
        async { Same::same(self.await) }.boxed()
    }
}

/// Equality of types as a trait, so that a mismatch gets the message above. Its single
/// implementation lets closures infer their result as they would from the plain bound.
pub trait Same<T> {
    /// The value itself.
    fn same(value: T) -> Self;
}

impl<T> Same<T> for T {
    fn same(value: T) -> Self {
        value
    }
}
