//! When a certificate is to be renewed: with a third of its life left, or in the window that its
//! authority suggests (ACME renewal information, RFC 9773).

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use instant_acme::CertificateIdentifier;
use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use x509_parser::extensions::ParsedExtension;

use super::client::{self, LastResponse};
use super::storage::Issued;
use super::{Issuer, order};
use crate::telemetry::error_log;

/// The wait after an error, or without `Retry-After`, and the bounds on the latter (section 4.3).
const USUAL_INTERVAL: Duration = Duration::from_secs(6 * 3600);
const MIN_INTERVAL: Duration = Duration::from_secs(60);
const MAX_INTERVAL: Duration = Duration::from_secs(24 * 3600);
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Renewal {
    /// `None` if the certificate names no authority key, so that nothing can be asked about it.
    pub id: Option<CertificateIdentifier<'static>>,
    pub due: SystemTime,
    /// When to ask the authority for its window.
    pub next_check: Option<SystemTime>,
    window: Option<Range<SystemTime>>,
    /// A window moves `due` only within these times.
    bounds: Range<SystemTime>,
}

impl Renewal {
    pub fn of(issued: &Issued, now: SystemTime) -> Self {
        let id = identifier(issued.identity.certificate());
        Self::new(id, issued.validity.clone(), now)
    }

    fn new(
        id: Option<CertificateIdentifier<'static>>,
        Range { start, end }: Range<SystemTime>,
        now: SystemTime,
    ) -> Self {
        let life = end.duration_since(start).unwrap_or_default();
        Self {
            next_check: id.as_ref().map(|_| now),
            id,
            due: end - life / 3,
            window: None,
            // Retries need some time before the expiry, whatever the authority suggests.
            bounds: SystemTime::UNIX_EPOCH..end - life / 10,
        }
    }

    /// For a certificate that has just come: an authority that always says "now" must not make the
    /// server order without pause.
    pub fn just_obtained(mut self, now: SystemTime) -> Self {
        self.bounds.start = (now + USUAL_INTERVAL).min(self.due);
        self
    }

    /// Picks the time at `fraction` of the window, unless the window is the one already followed.
    fn follow(&mut self, window: Range<SystemTime>, fraction: f64) {
        if self.window.as_ref() != Some(&window) {
            let length = window.end.duration_since(window.start).unwrap_or_default();
            let picked = window.start + length.mul_f64(fraction);
            self.due = picked.min(self.bounds.end).max(self.bounds.start);
            self.window = Some(window);
        }
    }
}

impl Issuer {
    /// Asks the authority for its window. After an error the plan stays as it was.
    pub fn check_renewal(&self, host: &str, renewal: &mut Renewal) {
        let last = LastResponse::default();
        let wait = match order::run(CHECK_TIMEOUT, self.suggested_window(renewal, &last)) {
            Ok(Some(window)) => {
                let random = RandomState::new().hash_one(host) as f64 / u64::MAX as f64;
                let before = renewal.due;
                renewal.follow(window, random);
                if renewal.due != before {
                    let time = humantime::format_rfc3339_seconds(renewal.due);
                    error_log::post(format!(
                        "the certificate of {host} is due for renewal at {time}, on its authority's advice"
                    ));
                }
                let asked = Some(last.retry_after()).filter(|wait| !wait.is_zero());
                asked.map_or(USUAL_INTERVAL, |it| it.clamp(MIN_INTERVAL, MAX_INTERVAL))
            }
            Ok(None) => MAX_INTERVAL,
            Err(error) => {
                let cause = format!("{error:#}").replace(char::is_control, " ");
                error_log::post(format!("no renewal information for {host}: {cause}"));
                USUAL_INTERVAL
            }
        };
        renewal.next_check = Some(SystemTime::now() + wait);
    }

    /// `None` if the authority offers no renewal information.
    async fn suggested_window(
        &self,
        renewal: &Renewal,
        last: &LastResponse,
    ) -> anyhow::Result<Option<Range<SystemTime>>> {
        let client = client::new(&self.acme, &self.opener, last)?;
        let directory = client::get_json(&*client, &self.acme.directory).await?;
        let (Some(base), Some(id)) = (directory["renewalInfo"].as_str(), &renewal.id) else {
            return Ok(None);
        };
        let url = format!("{}/{id}", base.trim_end_matches('/'));
        window_of(&client::get_json(&*client, &url).await?).map(Some)
    }
}

fn window_of(info: &Value) -> anyhow::Result<Range<SystemTime>> {
    let time = |name| {
        let text = info["suggestedWindow"][name].as_str()?;
        Some(SystemTime::from(
            OffsetDateTime::parse(text, &Rfc3339).ok()?,
        ))
    };
    let (start, end) = (time("start").zip(time("end"))).context("the answer has no window")?;
    ensure!(start < end, "the window ends before it starts");
    Ok(start..end)
}

/// Section 4.1.
fn identifier(der: &[u8]) -> Option<CertificateIdentifier<'static>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let key = (certificate.iter_extensions()).find_map(|it| match it.parsed_extension() {
        ParsedExtension::AuthorityKeyIdentifier(authority) => authority.key_identifier.as_ref(),
        _ => None,
    })?;
    Some(CertificateIdentifier {
        authority_key_identifier: URL_SAFE_NO_PAD.encode(key.0).into(),
        serial: URL_SAFE_NO_PAD.encode(certificate.raw_serial()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(number * 86_400)
    }

    #[test]
    fn a_window_moves_the_renewal_but_neither_to_the_expiry_nor_into_a_loop() {
        let mut renewal = Renewal::new(None, day(10)..day(100), day(10)).just_obtained(day(10));
        assert_eq!(renewal.due, day(70));
        for (window, fraction, due) in [
            (day(72)..day(76), 0.5, day(74)),
            (day(72)..day(76), 0.0, day(74)),
            (day(20)..day(22), 0.0, day(20)),
            (day(200)..day(201), 0.5, day(91)),
            (day(1)..day(2), 0.5, day(10) + USUAL_INTERVAL),
        ] {
            renewal.follow(window, fraction);
            assert_eq!(renewal.due, due);
        }
    }

    #[test]
    fn a_window_needs_two_times_in_order() {
        let window = |start: &str, end: &str| {
            window_of(&serde_json::json!({ "suggestedWindow": { "start": start, "end": end } }))
        };
        let (early, late) = ("1970-01-02T01:00:00+01:00", "1970-01-03T00:00:00.0Z");
        assert_eq!(window(early, late).unwrap(), day(1)..day(2));
        for (start, end) in [(late, early), (late, late), (early, "soon")] {
            assert!(window(start, end).is_err());
        }
    }
}
