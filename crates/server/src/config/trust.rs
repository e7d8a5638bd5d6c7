//! Trusted proxies, and the field in which they report the client.

use highwater_http::forwarded::Field;

use super::Networks;

#[derive(Clone, Debug, Default)]
pub struct Trust {
    pub proxies: Networks,
    pub field: Field,
}

pub fn forwarded_field(text: &str) -> Result<Field, String> {
    match text.to_ascii_lowercase().as_str() {
        "x-forwarded-for" => Ok(Field::XForwardedFor),
        "forwarded" => Ok(Field::Forwarded),
        _ => Err("give x-forwarded-for or forwarded".into()),
    }
}
