//! Reads PEM (RFC 7468) as people assemble it.
//!
//! rustls skips a section whose `BEGIN` is not at the start of a line, which would silently drop
//! an intermediate certificate. So sections are found here by their dashes, wherever they stand.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::PemError;

/// The second is an old name for the first.
const CERTIFICATE_LABELS: [&str; 2] = ["CERTIFICATE", "X509 CERTIFICATE"];

/// What UTF-16 gives when it is read as UTF-8, and what two dashes give the other way round.
const MISDECODED: [char; 2] = ['\0', '\u{2d2d}'];

/// Every certificate of `text`, in order. There is at least one.
pub fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let text = without_comments(text);
    if sections(&text).any(|(label, _)| matches!(label, "PKCS7" | "CMS")) {
        return Err(PemError::Pkcs7);
    }
    let is_certificate = |(label, _): &(&str, &str)| CERTIFICATE_LABELS.contains(label);
    let parse = |(_, body)| CertificateDer::from_pem_slice(&section("CERTIFICATE", body)).ok();
    let found: Option<Vec<_>> = sections(&text).filter(is_certificate).map(parse).collect();
    let found = found.ok_or(PemError::BadCertificate)?;
    // A marker outside a whole section, or a part in another encoding, shows a lost certificate.
    let count = |marker| {
        let words = text
            .split(marker)
            .skip(1)
            .filter_map(|rest| rest.split(['-', '\n']).next());
        words
            .filter(|it| it.contains("CERTIFICATE") && !it.contains("REQUEST"))
            .count()
    };
    match count("BEGIN ").max(count("END ")) {
        0 => Err(PemError::NoCertificate),
        markers if markers == found.len() && !text.contains(MISDECODED) => Ok(found),
        _ => Err(PemError::BadCertificate),
    }
}

/// The first private key of `text`.
pub fn private_key(text: &str) -> Result<PrivateKeyDer<'static>, PemError> {
    let text = without_comments(text);
    let parse = |(label, body)| PrivateKeyDer::from_pem_slice(&section(label, body)).ok();
    let found = sections(&text).find_map(parse);
    found.ok_or(match text.contains("ENCRYPTED") {
        true => PemError::EncryptedKey,
        false => PemError::NoKey,
    })
}

/// The label and the body of each section.
fn sections(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("-----BEGIN ").skip(1).filter_map(|rest| {
        let (label, rest) = rest.split_once("-----")?;
        Some((label, rest.split_once("-----END ")?.0))
    })
}

/// A section in the strict form that rustls reads.
fn section(label: &str, body: &str) -> Vec<u8> {
    let body: String = body.split_whitespace().collect();
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n").into()
}

/// It also replaces the no-break spaces of text that was copied from a web page.
fn without_comments(text: &str) -> String {
    let text = text.replace('\u{a0}', " ");
    let lines = text.split_inclusive(['\n', '\r']);
    lines.filter(|line| !line.starts_with('#')).collect()
}
