//! What sets the concurrency models apart: who serves, how many at once, and what happens when one
//! of them dies. That each speaks the same HTTP is shown by the `server` tests.

#[path = "../server/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;

/// Runs `test` as `test::model`, for each of the models.
macro_rules! on_models {
    ($($test:ident: $($model:ident)+;)*) => {$(
        mod $test {$(
            #[test]
            fn $model() {
                super::$test(&stringify!($model).replace('_', "-"));
            }
        )+}
    )*};
}

mod counting;
mod deaths;
mod inetd;
mod refusals;
mod staff;
mod stopping;
mod workers;
