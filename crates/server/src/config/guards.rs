//! Who may use a route, and how often.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use argon2::{Argon2, PasswordHash, PasswordVerifier};
use highwater_admission::Rate;

use super::{Condition, Networks, Route};

/// A route shares with the route around it each guard that it does not set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guards {
    pub allow: Option<Arc<Networks>>,
    pub deny: Option<Arc<Networks>>,
    pub auth: Option<Arc<Auth>>,
    pub forward_auth: Option<Arc<ForwardAuth>>,
    pub rate_limit: Option<RateLimit>,
    /// Only an application's `X-Accel-Redirect` passes.
    pub is_internal: bool,
    /// What the routes with `when` at or around this path add.
    pub conditional: Vec<ConditionalGuards>,
}

/// Guards for the requests that meet a condition, whichever route then takes them.
#[derive(Clone, Debug, PartialEq)]
pub struct ConditionalGuards {
    pub condition: Arc<Condition>,
    /// They have no conditional guards of their own.
    pub guards: Guards,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Auth {
    /// The value of `WWW-Authenticate`.
    pub challenge: String,
    /// Never empty.
    pub users: BTreeMap<Vec<u8>, Password>,
}

/// A service that decides which requests may go on.
#[derive(Debug)]
pub struct ForwardAuth {
    pub url: String,
    /// A proxy to the service. It is in no site's routes.
    pub route: Route,
    /// The Host and the target of the requests to it.
    pub host: String,
    pub target: String,
    /// The fields of its response that the application gets.
    pub copied_fields: Vec<String>,
    /// Where a client is sent that it does not know.
    pub sign_in: Option<String>,
}

impl PartialEq for ForwardAuth {
    fn eq(&self, other: &Self) -> bool {
        (&self.url, &self.copied_fields) == (&other.url, &other.copied_fields)
    }
}

/// A well-formed hash of a password.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
pub enum Password {
    Bcrypt(Arc<str>),
    Argon2(Arc<str>),
}

#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    pub rate: Rate,
    /// The rate limiter's key. It stays the same across a reload that does not change the limit.
    pub id: u64,
}

impl PartialEq for RateLimit {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Guards {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether they can keep a request out for more than its rate.
    pub fn restrict(&self) -> bool {
        !self.admits_all_of(&Self::default())
    }

    /// These guards, and those that a condition may add.
    pub fn with_conditional(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.conditional.iter().map(|it| &it.guards))
    }

    /// Whether every request that passes `other` also passes these guards, ignoring rate limits.
    pub fn admits_all_of(&self, other: &Self) -> bool {
        let has_users_of = |own: &Arc<Auth>, other: &Arc<Auth>| {
            own == other
                || (other.users.iter()).all(|(name, hash)| own.users.get(name) == Some(hash))
        };
        (self.allow.is_none() || self.allow == other.allow)
            && (self.deny.is_none() || self.deny == other.deny)
            && (!self.is_internal || other.is_internal)
            && (self.forward_auth.as_ref()).is_none_or(|own| {
                other
                    .forward_auth
                    .as_ref()
                    .is_some_and(|it| it.url == own.url)
            })
            && (self.auth.as_ref())
                .is_none_or(|own| other.auth.as_ref().is_some_and(|it| has_users_of(own, it)))
            && self.conditional.iter().all(|own| {
                let mut alike =
                    (other.conditional.iter()).filter(|it| it.condition == own.condition);
                own.guards.admits_all_of(other)
                    || alike.any(|it| own.guards.admits_all_of(&it.guards))
            })
    }

    pub fn admits(&self, client: Option<IpAddr>) -> bool {
        self.allow.as_ref().is_none_or(|allow| allow.has(client))
            && self.deny.as_ref().is_none_or(|deny| !deny.has(client))
    }
}

impl Password {
    /// The error never quotes `hash`, which may be a password by mistake.
    pub fn parse(hash: &str) -> Result<Self, &'static str> {
        if hash.starts_with("$2") {
            let parts = hash.parse::<bcrypt::HashParts>().ok();
            let is_sound = parts.is_some_and(|parts| (4..=31).contains(&parts.get_cost()));
            is_sound
                .then(|| Self::Bcrypt(hash.into()))
                .ok_or("this bcrypt hash is malformed or cut short")
        } else if hash.starts_with("$argon2") {
            let is_sound = PasswordHash::new(hash).is_ok_and(|parsed| {
                parsed.hash.is_some()
                    && argon2::Params::try_from(&parsed).is_ok()
                    && argon2::Algorithm::new(parsed.algorithm.as_str()).is_ok()
            });
            is_sound
                .then(|| Self::Argon2(hash.into()))
                .ok_or("this argon2 hash is malformed or cut short")
        } else {
            Err("give a bcrypt or argon2 hash of the password (`htpasswd -nB NAME` makes one)")
        }
    }

    /// Slow by design: the hash's cost parameter sets the time.
    pub fn verify(&self, given: &[u8]) -> bool {
        match self {
            Self::Bcrypt(hash) => bcrypt::verify(given, hash).unwrap_or(false),
            Self::Argon2(hash) => PasswordHash::new(hash)
                .is_ok_and(|hash| Argon2::default().verify_password(given, &hash).is_ok()),
        }
    }
}
