//! The HTTP client for the authority. `instant_acme`'s own hides the status and `Retry-After` of
//! a failed request.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use highwater_transport::tls::{self, Trust};
use http::header::{RETRY_AFTER, USER_AGENT};
use http::response::Parts;
use http::{Request, StatusCode};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};

use crate::config::{Acme, Opener};

/// The wait after a 429 that names none.
const RATE_LIMIT_WAIT: Duration = Duration::from_secs(3600);
/// A longer `Retry-After` is a mistake, and obeying it would let certificates expire.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30 * 24 * 3600);

/// The status of the response to the latest request, and the wait that it asked for.
#[derive(Clone, Default)]
pub struct LastResponse(Arc<Mutex<Option<(StatusCode, Duration)>>>);

impl LastResponse {
    pub fn status(&self) -> Option<StatusCode> {
        Some(self.get()?.0)
    }

    pub fn retry_after(&self) -> Duration {
        self.get().map_or(Duration::ZERO, |(_, wait)| wait)
    }

    fn get(&self) -> Option<(StatusCode, Duration)> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, head: Option<&Parts>) {
        let summary = head.map(|head| (head.status, requested_wait(head)));
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = summary;
    }
}

/// `Retry-After` is a number of seconds or a date (RFC 9110, section 10.2.3).
fn requested_wait(head: &Parts) -> Duration {
    let parse = |text: &str| match text.trim().parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => (httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now()))
        .ok(),
    };
    let given = head.headers.get(RETRY_AFTER);
    match given.and_then(|value| parse(value.to_str().ok()?)) {
        Some(wait) => wait.min(MAX_RETRY_AFTER),
        None if head.status == StatusCode::TOO_MANY_REQUESTS => RATE_LIMIT_WAIT,
        None => Duration::ZERO,
    }
}

struct Recording {
    client: Box<dyn HttpClient>,
    last: LastResponse,
}

impl HttpClient for Recording {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let (response, last) = (self.client.request(request), self.last.clone());
        last.set(None);
        Box::pin(async move { response.await.inspect(|it| last.set(Some(&it.parts))) })
    }
}

/// A client whose requests are recorded in `last`.
pub fn new(
    acme: &Acme,
    opener: &Opener,
    last: &LastResponse,
) -> anyhow::Result<Box<dyn HttpClient>> {
    let config = match &acme.ca {
        Some(path) => (opener.text(path))
            .and_then(|text| tls::client_config(Trust::Pem(&text.lossy)))
            .with_context(|| format!("cannot use {}", path.display()))?,
        None => tls::client_config(Trust::System)?,
    };
    let connector = HttpsConnectorBuilder::new().with_tls_config(config);
    let connector = connector.https_only().enable_http1().build();
    Ok(Box::new(Recording {
        client: Box::new(Client::builder(TokioExecutor::new()).build(connector)),
        last: last.clone(),
    }))
}

/// For the resources that need no account.
pub async fn get_json(client: &dyn HttpClient, url: &str) -> anyhow::Result<serde_json::Value> {
    let agent = concat!("highwater/", env!("CARGO_PKG_VERSION"));
    let request = Request::get(url).header(USER_AGENT, agent);
    let mut response = client
        .request(request.body(BodyWrapper::default())?)
        .await?;
    let status = response.parts.status;
    ensure!(status.is_success(), "{url} answered {status}");
    let body = response
        .body
        .into_bytes()
        .await
        .map_err(|error| anyhow!(error))?;
    Ok(serde_json::from_slice(&body)?)
}
