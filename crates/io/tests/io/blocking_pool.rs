//! The pool of threads for blocking work.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock, mpsc};

use highwater_io::BlockingPool;

use crate::PATIENCE;

#[test]
fn stuck_jobs_let_others_pass_until_the_spare_threads_run_out() {
    let (pool, gate) = (BlockingPool::new("test", 1), Arc::new(RwLock::new(())));
    let (closed, stuck) = (gate.write().unwrap(), Arc::new(AtomicUsize::new(0)));
    let (report, reports) = mpsc::channel();
    for round in 1..=6 {
        let (gate, count, report) = (Arc::clone(&gate), Arc::clone(&stuck), report.clone());
        pool.run_detached(move || {
            report.send(count.fetch_add(1, SeqCst) + 1).unwrap();
            drop(gate.read());
            count.fetch_sub(1, SeqCst);
        });
        if round <= 5 {
            assert_eq!(reports.recv_timeout(PATIENCE), Ok(round));
        }
    }
    assert!(pool.oldest_waiting().is_some());
    drop(closed);
    assert!(reports.recv_timeout(PATIENCE).unwrap() <= 5);
}
