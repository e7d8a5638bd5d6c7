//! One attempt at a certificate. It resumes the host's stored order, or places a new one.

use std::sync::PoisonError;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail, ensure};
use highwater_transport::tls::Identity;
use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeHandle, ChallengeStatus,
    ChallengeType, Error, ExternalAccountKey, Identifier, NewAccount, NewOrder, Order, OrderStatus,
    RetryPolicy,
};
use rcgen::{CertificateParams, CustomExtension, DistinguishedName, KeyPair};

use super::Issuer;
use super::client::{self, LastResponse};
use super::schedule::{PendingOrder, Progress};
use super::storage::Issued;
use crate::config::Challenge;
use crate::tls::store::ChallengeAnswer;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(180);
const POLLING: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(80));
/// An order that has given no certificate for this long is replaced.
const MAX_ORDER_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
const UNKNOWN_ACCOUNT: &str = "urn:ietf:params:acme:error:accountDoesNotExist";

impl Issuer {
    /// `replaces` identifies the certificate that is being renewed.
    pub fn obtain(
        &self,
        host: &str,
        replaces: Option<&CertificateIdentifier<'_>>,
        progress: &mut Progress,
        last: &LastResponse,
    ) -> anyhow::Result<Issued> {
        self.storage.check_writable()?;
        run(ATTEMPT_TIMEOUT, async {
            let (mut order, pending) = self.resume_or_place(host, replaces, progress, last).await?;
            if order.state().status == OrderStatus::Pending {
                let challenges = &self.acme.challenges;
                let kind = challenges[pending.attempt as usize % challenges.len()];
                self.answer(&mut order, host, kind).await?;
                await_validation(&mut order).await?;
            }
            if order.state().status == OrderStatus::Ready {
                let mut params = CertificateParams::new([host.to_owned()])?;
                params.distinguished_name = DistinguishedName::new();
                let request = params.serialize_request(&KeyPair::from_pem(&pending.key)?)?;
                order.finalize_csr(request.der()).await?;
            }
            let chain = order.poll_certificate(&POLLING).await?;
            Issued::parse(format!("{chain}\n{}", pending.key))
        })
    }

    async fn resume_or_place(
        &self,
        host: &str,
        replaces: Option<&CertificateIdentifier<'_>>,
        progress: &mut Progress,
        last: &LastResponse,
    ) -> anyhow::Result<(Order, PendingOrder)> {
        let account = self.account(None, last).await?;
        if let Some(pending) = progress.order.clone()
            && pending.placed_at.elapsed().unwrap_or_default() < MAX_ORDER_AGE
        {
            let mut found = account.order(pending.url.clone()).await;
            let is_gone =
                |status: http::StatusCode| matches!(status.as_u16(), 401 | 403 | 404 | 410);
            let is_dead = match &mut found {
                Ok(order) => order.state().status == OrderStatus::Invalid,
                Err(error) => is_unknown_account(error) || last.status().is_some_and(is_gone),
            };
            if !is_dead {
                return Ok((found?, pending));
            }
        }
        self.check_profile(&account)?;
        let order = match self.place(&account, host, replaces, last).await {
            Err(error) if is_unknown_account(&error) => {
                let account = self.account(Some(&account), last).await?;
                self.place(&account, host, None, last).await?
            }
            order => order?,
        };
        let pending = PendingOrder {
            url: order.url().into(),
            key: KeyPair::generate()?.serialize_pem(),
            placed_at: SystemTime::now(),
            attempt: progress.failures,
        };
        progress.order = Some(pending.clone());
        self.storage.keep_progress(host, progress)?;
        Ok((order, pending))
    }

    async fn place(
        &self,
        account: &Account,
        host: &str,
        replaces: Option<&CertificateIdentifier<'_>>,
        last: &LastResponse,
    ) -> Result<Order, Error> {
        let names = [Identifier::Dns(host.into())];
        let plain = || match &self.acme.profile {
            Some(profile) => NewOrder::new(&names).profile(profile),
            None => NewOrder::new(&names),
        };
        if let Some(id) = replaces {
            let outcome = account.new_order(&plain().replaces(id.clone())).await;
            // The authority may not know the field or the certificate, or may hold that an earlier
            // order has replaced it (RFC 9773, section 5).
            let is_rate_limited = last.status() == Some(http::StatusCode::TOO_MANY_REQUESTS);
            if outcome.is_ok() || is_rate_limited {
                return outcome;
            }
        }
        account.new_order(&plain()).await
    }

    /// An authority without profiles would ignore the field, and issue its usual certificate.
    fn check_profile(&self, account: &Account) -> anyhow::Result<()> {
        let mut offered = Vec::from_iter(account.profiles().map(|profile| profile.name));
        offered.sort_unstable();
        if let Some(profile) = self.acme.profile.as_deref() {
            ensure!(
                offered.contains(&profile),
                "the authority has no profile {profile:?} (`acme-profile` may be one of {offered:?})"
            );
        }
        Ok(())
    }

    /// The stored account. Registers one if there is none, or if the stored one is `forgotten`.
    #[expect(clippy::await_holding_lock, reason = "each order has its own thread")]
    async fn account(
        &self,
        forgotten: Option<&Account>,
        last: &LastResponse,
    ) -> anyhow::Result<Account> {
        let _turn = (self.registering.lock()).unwrap_or_else(PoisonError::into_inner);
        let acme = &self.acme;
        let builder = || client::new(acme, &self.opener, last).map(Account::builder_with_http);
        let unreachable = || format!("cannot use the authority at {}", acme.directory);
        if let Some(credentials) = self.storage.account()? {
            let account = builder()?.from_credentials(credentials).await;
            let account = account.with_context(unreachable)?;
            if forgotten.is_none_or(|it| it.key_thumbprint() != account.key_thumbprint()) {
                return Ok(account);
            }
        }
        let contact = acme.email.as_ref().map(|email| format!("mailto:{email}"));
        let application = NewAccount {
            contact: &Vec::from_iter(contact.as_deref()),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let binding = acme.external_account.as_ref();
        let binding = binding.map(|(id, key)| ExternalAccountKey::new(id.clone(), key));
        let created = builder()?.create(&application, acme.directory.clone(), binding.as_ref());
        let (account, credentials) = created.await.with_context(unreachable)?;
        self.storage.keep_account(&credentials)?;
        Ok(account)
    }

    /// Publishes the challenge's answer, unless the authority remembers an earlier proof.
    async fn answer(&self, order: &mut Order, host: &str, kind: Challenge) -> anyhow::Result<()> {
        let mut authorizations = order.authorizations();
        let first = authorizations.next().await;
        let mut authorization = first.context("the order has no authorization")??;
        if authorization.status == AuthorizationStatus::Valid {
            return Ok(());
        }
        let wanted = match kind {
            Challenge::TlsAlpn => ChallengeType::TlsAlpn01,
            Challenge::Http => ChallengeType::Http01,
        };
        let mut challenge = (authorization.challenge(wanted.clone()))
            .with_context(|| format!("the authority does not offer the challenge {wanted:?}"))?;
        let answer = match kind {
            Challenge::TlsAlpn => ChallengeAnswer::Tls(proof(host, &challenge)?),
            Challenge::Http => ChallengeAnswer::Http {
                token: challenge.token.clone(),
                text: challenge.key_authorization().as_str().into(),
            },
        };
        self.store.set_challenge(host, Some(answer));
        if challenge.status == ChallengeStatus::Pending {
            challenge.set_ready().await?;
        }
        Ok(())
    }
}

/// Runs a dialogue with the authority on this thread.
pub fn run<T>(
    timeout: Duration,
    steps: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    match runtime.block_on(async { tokio::time::timeout(timeout, steps).await }) {
        Ok(outcome) => outcome.map_err(with_advice),
        Err(_) => bail!("the authority took over {} s", timeout.as_secs()),
    }
}

fn is_unknown_account(error: &Error) -> bool {
    matches!(error, Error::Api(problem) if problem.r#type.as_deref() == Some(UNKNOWN_ACCOUNT))
}

/// rustls reports an untrusted authority only by the names of these two error variants.
fn with_advice(error: anyhow::Error) -> anyhow::Error {
    let cause = format!("{error:#}");
    match cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") {
        true => anyhow!(
            "{cause} (`acme-ca` must name the authority that signed its server's certificate)"
        ),
        false if cause.contains("externalAccountRequired") => {
            anyhow!("{cause} (set `acme-eab-id` and `acme-eab-key`)")
        }
        false => error,
    }
}

/// The certificate that answers `tls-alpn-01` (RFC 8737, section 3).
fn proof(host: &str, challenge: &ChallengeHandle<'_>) -> anyhow::Result<Identity> {
    let authorization = challenge.key_authorization();
    let extension = CustomExtension::new_acme_identifier(authorization.digest().as_ref());
    let mut params = CertificateParams::new([host.to_owned()])?;
    params.custom_extensions.push(extension);
    let key = KeyPair::generate()?;
    let pem = params.self_signed(&key)?.pem() + &key.serialize_pem();
    Ok(Identity::from_pem_unmatched(&pem, &pem)?)
}

/// A failed order may give its reason only in its challenge.
async fn await_validation(order: &mut Order) -> anyhow::Result<()> {
    if order.poll_ready(&POLLING).await? == OrderStatus::Ready {
        return Ok(());
    }
    if let Some(Ok(mut authorization)) = order.authorizations().next().await {
        let challenges = &authorization.refresh().await?.challenges;
        if let Some(problem) = challenges.iter().find_map(|one| one.error.as_ref()) {
            bail!("{problem}");
        }
    }
    bail!("the authority could not validate the name")
}
