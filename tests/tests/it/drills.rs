//! Every drill as a test: the outcome must be right, however long it takes.

use hearken_tests::{
    Result,
    drill::{Drill, Sheet},
    each_drill,
};

macro_rules! tests {
    ($($module:ident::$function:ident,)*) => {$(
        #[tokio::test]
        async fn $function() -> Result<()> {
            Drill::named(stringify!($function))?.run(Sheet::default()).await.map(drop)
        }
    )*};
}

each_drill!(tests);
