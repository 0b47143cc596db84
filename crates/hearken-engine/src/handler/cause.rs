//! Markers that decide which options a [`Handler`](crate::Handler) has. Programs use the aliases,
//! such as [`Create`](crate::Create), and seldom name these.

mod sealed {
    pub trait Sealed {}
}

/// Handlers that make calls, which can time out.
pub trait Calls: sealed::Sealed {}
/// Handlers that are retried after a failure.
pub trait Retries: sealed::Sealed {}
/// Handlers that compare an old value with a new one.
pub trait Compares: sealed::Sealed {}
/// Handlers that run on their own for as long as an object exists.
pub trait Recurs: sealed::Sealed {}
/// Handlers that hold an object with the finalizer, for a call at its deletion.
pub trait Holds: sealed::Sealed {}
/// Handlers that undo what was done for an object.
pub trait CleansUp: sealed::Sealed {}

macro_rules! causes {
    ($($name:ident: $($ability:ident)*;)*) => {$(
        #[doc = concat!("Marks a [`", stringify!($name), "`](crate::", stringify!($name), ").")]
        #[derive(Debug)]
        pub enum $name {}
        impl sealed::Sealed for $name {}
        $(impl $ability for $name {})*
    )*};
}

causes! {
    Create: Calls Retries;
    Update: Calls Retries Compares;
    Field: Calls Retries Compares;
    Delete: Calls Retries Holds CleansUp;
    Leave: Calls Retries CleansUp;
    Resume: Calls Retries;
    Reconcile: Calls Retries Holds CleansUp;
    Timer: Calls Retries Recurs;
    Daemon: Retries Recurs;
    RawEvent: Calls;
    Cache: ;
    Index: ;
}
