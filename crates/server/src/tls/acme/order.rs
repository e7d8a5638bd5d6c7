//! One order, from the account to the certificate.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use highwater_transport::tls::Identity;
use instant_acme::{
    Account, AccountBuilder, AuthorizationStatus, ChallengeHandle, ChallengeType, Identifier,
    NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, CustomExtension, KeyPair};

use super::storage::{Issued, Storage};
use crate::config::{Acme, Challenge};
use crate::tls::store::{CertificateStore, ChallengeAnswer};

const PATIENCE: Duration = Duration::from_secs(180);
const POLLING: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(80));
const UNKNOWN_ACCOUNT: &str = "urn:ietf:params:acme:error:accountDoesNotExist";

pub fn obtain(
    acme: &Acme,
    storage: &Storage,
    store: &CertificateStore,
    host: &str,
    challenge: Challenge,
) -> anyhow::Result<Issued> {
    storage.check_writable()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let steps = async {
        let mut order = place(acme, storage, host).await?;
        answer(&mut order, store, host, challenge).await?;
        await_validation(&mut order).await?;
        let key = order.finalize().await?;
        Issued::parse(format!("{}\n{key}", order.poll_certificate(&POLLING).await?).into())
    };
    let outcome = runtime.block_on(async { tokio::time::timeout(PATIENCE, steps).await });
    let outcome = outcome.map_err(|_| anyhow!("the authority took over {} s", PATIENCE.as_secs()));
    outcome?.map_err(with_advice)
}

/// The TLS library gives these two faults only by their names in its code.
fn with_advice(error: anyhow::Error) -> anyhow::Error {
    let cause = format!("{error:#}");
    match cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") {
        true => anyhow!(
            "{cause} (`acme-ca` must name the authority that signed its server's certificate)"
        ),
        false => error,
    }
}

/// Registers an account if there is none, or if the authority has forgotten ours.
async fn place(acme: &Acme, storage: &Storage, host: &str) -> anyhow::Result<Order> {
    let names = [Identifier::Dns(host.into())];
    let unreachable = || format!("cannot use the authority at {}", acme.directory);
    if let Some(credentials) = storage.account()? {
        let account = client(acme)?.from_credentials(credentials).await;
        let account = account.with_context(unreachable)?;
        match account.new_order(&NewOrder::new(&names)).await {
            Err(instant_acme::Error::Api(problem))
                if problem.r#type.as_deref() == Some(UNKNOWN_ACCOUNT) => {}
            order => return Ok(order?),
        }
    }
    let contact = acme.email.as_ref().map(|email| format!("mailto:{email}"));
    let application = NewAccount {
        contact: &Vec::from_iter(contact.as_deref()),
        terms_of_service_agreed: true,
        only_return_existing: false,
    };
    let created = client(acme)?.create(&application, acme.directory.clone(), None);
    let (account, credentials) = created.await.with_context(unreachable)?;
    storage.keep_account(&credentials)?;
    Ok(account.new_order(&NewOrder::new(&names)).await?)
}

fn client(acme: &Acme) -> anyhow::Result<AccountBuilder> {
    match &acme.ca {
        Some(path) => Account::builder_with_root(path)
            .with_context(|| format!("cannot use {}", path.display())),
        None => Account::builder().context("cannot use the system's certificate authorities"),
    }
}

/// Publishes the challenge's answer, unless the authority remembers an earlier proof.
async fn answer(
    order: &mut Order,
    store: &CertificateStore,
    host: &str,
    kind: Challenge,
) -> anyhow::Result<()> {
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
    store.set_challenge(host, Some(answer));
    challenge.set_ready().await?;
    Ok(())
}

/// The certificate that answers `tls-alpn-01` (RFC 8737, section 3).
fn proof(host: &str, challenge: &ChallengeHandle<'_>) -> anyhow::Result<Identity> {
    let authorization = challenge.key_authorization();
    let extension = CustomExtension::new_acme_identifier(authorization.digest().as_ref());
    let mut params = CertificateParams::new([host.to_owned()])?;
    params.custom_extensions.push(extension);
    let key = KeyPair::generate()?;
    let pem = params.self_signed(&key)?.pem() + &key.serialize_pem();
    Ok(Identity::from_pem_unmatched(
        pem.as_bytes(),
        pem.as_bytes(),
    )?)
}

/// An order that fails may say why only in its challenge.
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
