//! Notices a back end that cannot be reached, also when every client leaves before the connect
//! timeout. An attempt to connect that is abandoned is made again, with no client.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use highwater_io::now;

use super::health::FAILURES;
use super::{Failure, HttpConnection, Pool};

/// A client that leaves sooner than this says nothing about the back end.
pub const SUSPECT_AFTER: Duration = Duration::from_millis(100);

/// Starts a probe if it is dropped before it has ended.
struct Attempt<'a> {
    pool: &'a Rc<Pool>,
    candidates: &'a [SocketAddr],
    allows_http2: bool,
    began: Option<Instant>,
}

impl Pool {
    /// [`Self::open`], on behalf of a client.
    pub(super) async fn open_or_probe(
        self: &Rc<Self>,
        candidates: &[SocketAddr],
        allows_http2: bool,
        deadline: Instant,
    ) -> Result<HttpConnection, Failure> {
        let mut attempt = Attempt {
            pool: self,
            candidates,
            allows_http2,
            began: Some(now()),
        };
        let opened = self.open(candidates, allows_http2, deadline).await;
        attempt.began.take();
        opened
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let is_suspect = self
            .began
            .is_some_and(|began| now() - began >= SUSPECT_AFTER);
        if !is_suspect || self.pool.probes.get() >= FAILURES {
            return;
        }
        self.pool.probes.update(|count| count + 1);
        let (pool, candidates, allows_http2) = (
            Rc::clone(self.pool),
            self.candidates.to_vec(),
            self.allows_http2,
        );
        highwater_io::spawn(async move {
            if let Err(failure) = pool
                .open(&candidates, allows_http2, now() + pool.limits.connect)
                .await
            {
                pool.report(&failure);
            }
            pool.probes.update(|count| count - 1);
        });
    }
}
