//! A panic in a worker's task ends that task, and so its connection, and nothing else.

use std::cell::Cell;
use std::panic;
use std::sync::{Mutex, Once};

use super::counters::{Counter, Counters};
use super::error_log::Throttle;

thread_local! {
    static WORKER: Cell<Option<Counters>> = const { Cell::new(None) };
}

/// Call on a worker's thread, before its first task.
pub fn contain(counters: Counters) {
    static HOOK: Once = Once::new();
    HOOK.call_once(log_without_blocking);
    WORKER.set(Some(counters));
    highwater_io::task::survive_panics(|| {
        if let Some(counters) = WORKER.get() {
            counters.add(Counter::Panics, 1);
        }
    });
}

/// Replaces the default panic hook, which blocks on standard error and could be made to flood it.
fn log_without_blocking() {
    let (usual, warnings) = (panic::take_hook(), Mutex::new(Throttle::default()));
    panic::set_hook(Box::new(move |panic| {
        if WORKER.get().is_none() {
            usual(panic);
        } else if let Ok(warnings) = warnings.try_lock() {
            let text = panic.to_string().replace(char::is_control, " ");
            warnings.post(format_args!("internal error (please report it): {text}"));
        }
    }));
}

/// Lets the tests of a debug build cause a panic, with a request for the path that they name.
#[cfg(debug_assertions)]
pub fn inject(path: &[u8]) {
    use std::sync::LazyLock;
    static FATAL: LazyLock<Option<String>> =
        LazyLock::new(|| std::env::var("HIGHWATER_TEST_PANIC_PATH").ok());
    let is_fatal = FATAL.as_ref().is_some_and(|fatal| fatal.as_bytes() == path);
    assert!(!is_fatal, "as a test asked");
}
