//! Who has sent a request, as a client certificate or an authentication service vouches.

use std::rc::Rc;

use highwater_http::hop::is_same_name;

#[derive(Clone, Debug, Default, Hash)]
pub struct Principal {
    /// As an authentication service names the user.
    pub user: Option<Vec<u8>>,
    /// Of the client's certificate.
    pub subject: Option<String>,
    /// For the application. Each replaces the client's fields of that name, and `None` removes them.
    pub fields: Vec<(String, Option<Vec<u8>>)>,
}

/// What came of asking a connection's client for a certificate.
#[derive(Debug)]
pub struct ClientCertificate {
    /// Tells which authorities it was checked against.
    pub verifier_id: u64,
    /// `None` if the client had no certificate.
    pub principal: Option<Rc<Principal>>,
}

impl Principal {
    pub fn sets(&self, name: &[u8]) -> bool {
        (self.fields.iter()).any(|(own, _)| is_same_name(name, own.as_bytes()))
    }

    pub fn values(&self) -> impl Iterator<Item = (&str, &[u8])> {
        (self.fields.iter()).filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)))
    }
}
