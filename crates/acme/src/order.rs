//! One name's way to a certificate (RFC 8555 §7.4). An order that was left open is taken up where it stands.

use std::{sync::Arc, time::Duration};

use crate::{dns::Edit, fleet::Claim};
use instant_acme::{
    Account, AuthorizationStatus, ChallengeStatus, ChallengeType, Error, Identifier, NewOrder, Order,
    OrderStatus, RetryPolicy,
};
use phasegate_net::unix_time;
use phasegate_telemetry::log;
use rcgen::{CertificateParams, DistinguishedName, KeyPair};

use crate::{
    account::{Accounts, is_unknown_account},
    certificate::{Certificate, Issued},
    failure::Failure,
    keyring::Keyring,
    proof::Proof,
    settings::{AcmeSettings, ChallengeKind},
    store::{OpenOrder, Store, or_set_aside},
};

/// What all orders use.
pub(crate) struct Desk {
    pub(crate) accounts: Accounts,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) store: Store,
}

impl Desk {
    /// The order stays in the store, for the caller to remove once the outcome is there too.
    pub(crate) async fn obtain(
        &self,
        settings: &Arc<AcmeSettings>,
        name: &str,
        challenge: ChallengeKind,
        claim: Option<&Claim>,
    ) -> Result<Certificate, Failure> {
        let account = self.accounts.open(settings, &self.store).await?;
        let (mut order, open) = match self.open_order(&account, name, challenge).await {
            Err(failure) if is_unknown_account(&failure) => {
                let account = self.accounts.replace(&account, settings, &self.store).await?;
                self.store.remove_order(name);
                self.open_order(&account, name, challenge).await?
            }
            opened => opened?,
        };
        if order.state().status == OrderStatus::Pending {
            let by_dns = settings
                .dns
                .as_ref()
                .zip(open.proof.as_ref().filter(|proof| proof.challenge == ChallengeKind::Dns));
            if let Some((dns, proof)) = by_dns {
                dns.edit(Edit::Add, name, proof).await.map_err(Failure::Dns)?;
                tokio::time::sleep(dns.wait).await;
            } else if let Some((claim, proof)) = claim.zip(open.proof.as_ref()) {
                claim.show(proof).await.map_err(Failure::Fleet)?;
            }
            let validated = self.validate(&mut order, name, open.proof.as_ref()).await;
            if let Some((dns, proof)) = by_dns
                && let Err(error) = dns.edit(Edit::Remove, name, proof).await
            {
                log::warn(format_args!("ACME: cannot remove the DNS record for {name}: {error}"));
            }
            validated?;
        }
        if order.state().status == OrderStatus::Ready {
            let mut request = CertificateParams::new([name.to_owned()])?;
            request.distinguished_name = DistinguishedName::new();
            order.finalize_csr(request.serialize_request(&KeyPair::from_pem(&open.key)?)?.der()).await?;
        }
        if order.state().status == OrderStatus::Invalid {
            return Err(why_invalid(&mut order).await);
        }
        let chain = order.poll_certificate(&POLLING).await?;

        let directory = settings.directory.clone();
        let obtained_at = unix_time().as_secs();
        let issued = Issued { directory, obtained_at, chain, key: open.key };
        match Certificate::try_from(issued).map_err(Failure::Unusable)? {
            wrong if !wrong.is_for(name) => Err(Failure::Unusable("it is for another name".into())),
            old if old.expires_at <= obtained_at => {
                Err(Failure::Unusable("it has expired by our clock".into()))
            }
            certificate => Ok(certificate),
        }
    }

    async fn open_order(
        &self,
        account: &Account,
        name: &str,
        challenge: ChallengeKind,
    ) -> Result<(Order, OpenOrder), Failure> {
        // A crash can leave behind the order whose certificate we already hold.
        let held = self.keyring.certificate(name);
        let is_open =
            |it: &OpenOrder| it.account == account.id() && held.is_none_or(|held| held.issued.key != it.key);
        if let Some(open) = or_set_aside(self.store.read_order(name))?.filter(is_open) {
            match account.order(open.url.clone()).await {
                // The authority has let it expire.
                Err(Error::Api(problem)) if problem.status == Some(404) => {}
                order => return Ok((order?, open)),
            }
        }
        let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(name.into())])).await?;
        let open = OpenOrder {
            account: account.id().into(),
            url: order.url().into(),
            key: KeyPair::generate()?.serialize_pem(),
            proof: proof_for(&mut order, challenge).await?,
        };
        self.store.write_order(name, &open)?;
        Ok((order, open))
    }

    /// Returns once the order is ready or invalid.
    async fn validate(&self, order: &mut Order, name: &str, proof: Option<&Proof>) -> Result<(), Failure> {
        let mut authorizations = order.authorizations();
        if let Some(proof) = proof
            && let Some(mut authorization) = authorizations.next().await.transpose()?
        {
            self.keyring.publish(name, proof)?;
            let mut challenge =
                authorization.challenge(type_of(proof.challenge)).ok_or(Failure::NoChallenge)?;
            if challenge.status == ChallengeStatus::Pending {
                challenge.set_ready().await?;
            }
        }
        match order.poll_ready(&POLLING).await {
            // The challenge says more of the cause than the order does.
            Err(Error::Api(_)) if order.state().status == OrderStatus::Invalid => Ok(()),
            polled => Ok(polled.map(drop)?),
        }
    }
}

/// Whether the order may still succeed, so that the next attempt should go on with it.
pub(crate) fn leaves_order_open(failure: &Failure) -> bool {
    match failure {
        Failure::Authority(Error::Api(problem)) => {
            problem.status.is_some_and(|status| status >= 500 || status == 429)
        }
        Failure::Authority(_) | Failure::Dns(_) | Failure::Fleet(_) | Failure::TimedOut => true,
        _ => false,
    }
}

/// An order for one name has one authorization.
async fn proof_for(order: &mut Order, kind: ChallengeKind) -> Result<Option<Proof>, Failure> {
    let mut authorizations = order.authorizations();
    let authorization = authorizations.next().await.transpose()?;
    let Some(mut authorization) = authorization.filter(|it| it.status == AuthorizationStatus::Pending) else {
        return Ok(None);
    };
    let challenge = authorization.challenge(type_of(kind)).ok_or(Failure::NoChallenge)?;
    let key_authorization = challenge.key_authorization();
    let digest = key_authorization.digest().as_ref().try_into().expect("a SHA-256 has 32 bytes");
    let token = challenge.token.clone();
    let key_authorization = key_authorization.as_str().into();
    Ok(Some(Proof { challenge: kind, token, key_authorization, digest }))
}

async fn why_invalid(order: &mut Order) -> Failure {
    let mut why = order.state().error.as_ref().map(ToString::to_string);
    if let Some(Ok(mut authorization)) = order.authorizations().next().await
        && let Ok(state) = authorization.refresh().await
    {
        why = state
            .challenges
            .iter()
            .find_map(|challenge| challenge.error.as_ref())
            .map(ToString::to_string)
            .or(why);
    }
    Failure::Invalid(why.unwrap_or_else(|| "the authority gives no reason".into()))
}

fn type_of(kind: ChallengeKind) -> ChallengeType {
    match kind {
        ChallengeKind::Http => ChallengeType::Http01,
        ChallengeKind::Dns => ChallengeType::Dns01,
        ChallengeKind::TlsAlpn => ChallengeType::TlsAlpn01,
    }
}

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));
