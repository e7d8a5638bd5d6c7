//! What a client's verified certificate says of the client.

use std::fmt::Write;
use std::rc::Rc;

use highwater_transport::tls::Handshake;
use x509_parser::x509::AttributeTypeAndValue;

use crate::config::SUBJECT_FIELD;
use crate::message::{ClientCertificate, Principal};

/// The attributes that have a name in a subject, as OpenSSL writes them.
const ATTRIBUTES: [(&str, &str); 11] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.5", "serialNumber"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "street"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "emailAddress"),
];

/// `None` unless the finished handshake has asked for a certificate.
pub fn client_certificate(handshake: &Handshake) -> Option<Rc<ClientCertificate>> {
    let verifier_id = handshake.verifier_id()?;
    let subject = handshake.client_certificate().and_then(subject_of);
    let principal = subject.map(|subject| {
        // A certificate may name its holder only in an extension.
        let subject = Some(subject).filter(|subject| !subject.is_empty());
        Principal {
            user: None,
            fields: vec![(
                SUBJECT_FIELD.into(),
                subject.clone().map(String::into_bytes),
            )],
            subject,
        }
    });
    Some(Rc::new(ClientCertificate {
        verifier_id,
        principal: principal.map(Rc::new),
    }))
}

/// In the form of RFC 4514, which is also nginx's: the most specific name first.
fn subject_of(der: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let names = certificate.subject().iter();
    let mut names =
        Vec::from_iter(names.map(|it| Vec::from_iter(it.iter().map(attribute)).join("+")));
    names.reverse();
    Some(names.join(","))
}

/// All but printable ASCII is escaped, and so is what would make one attribute pass for two.
fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let oid = attribute.attr_type().to_id_string();
    let known = ATTRIBUTES.iter().find(|(other, _)| *other == oid);
    let mut text = format!("{}=", known.map_or(&*oid, |(_, name)| name));
    let value = attribute.as_slice();
    for (index, &byte) in value.iter().enumerate() {
        let is_special = match byte {
            b' ' => index == 0 || index == value.len() - 1,
            b'#' => index == 0,
            _ => b",+\"\\<>;".contains(&byte),
        };
        let _ = match byte {
            _ if is_special => write!(text, "\\{}", char::from(byte)),
            b' '..=b'~' => write!(text, "{}", char::from(byte)),
            _ => write!(text, "\\{byte:02X}"),
        };
    }
    // A field's value cannot end in a space.
    match text.strip_suffix(' ') {
        Some(start) => format!("{start}20"),
        None => text,
    }
}
