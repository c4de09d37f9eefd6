//! The account at a certificate authority.

use std::sync::Arc;

use instant_acme::{Account, AccountCredentials, Error, NewAccount};
use phasegate_telemetry::log;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::{
    failure::Failure,
    http::Client,
    settings::AcmeSettings,
    store::{Store, StoreError, or_set_aside},
};

/// Our account with the authority. The lock makes orders that start together register once.
#[derive(Default)]
pub(crate) struct Accounts(Mutex<Option<(Arc<AcmeSettings>, Account)>>);

/// `accounts/HASH.json`
#[derive(Deserialize, Serialize)]
struct AccountFile<C> {
    /// As the authority was last told.
    contact: Vec<String>,
    credentials: C,
}

impl Accounts {
    /// The stored account, or else a new one.
    pub(crate) async fn open(&self, settings: &Arc<AcmeSettings>, store: &Store) -> Result<Account, Failure> {
        let mut open = self.0.lock().await;
        if let Some((_, account)) = open.as_ref().filter(|(known, _)| Arc::ptr_eq(known, settings)) {
            return Ok(account.clone());
        }
        let account = match restore(settings, store).await? {
            Some(account) => account,
            None => register(settings, store).await?,
        };
        *open = Some((settings.clone(), account.clone()));
        Ok(account)
    }

    /// Replaces an account that the authority does not know, unless another order has done so already.
    pub(crate) async fn replace(
        &self,
        unknown: &Account,
        settings: &Arc<AcmeSettings>,
        store: &Store,
    ) -> Result<Account, Failure> {
        let mut open = self.0.lock().await;
        let is_newer = |account: &Account| account.key_thumbprint() != unknown.key_thumbprint();
        if let Some((_, account)) =
            open.as_ref().filter(|(known, it)| Arc::ptr_eq(known, settings) && is_newer(it))
        {
            return Ok(account.clone());
        }
        log::warn(format_args!("ACME: the authority does not know the account {}", unknown.id()));
        let account = register(settings, store).await?;
        *open = Some((settings.clone(), account.clone()));
        Ok(account)
    }
}

pub(crate) fn is_unknown_account(failure: &Failure) -> bool {
    let Failure::Authority(Error::Api(problem)) = failure else { return false };
    problem.r#type.as_deref() == Some("urn:ietf:params:acme:error:accountDoesNotExist")
}

async fn restore(settings: &AcmeSettings, store: &Store) -> Result<Option<Account>, Failure> {
    let directory = &settings.directory;
    let corrupt = |why: String| or_set_aside(Err(StoreError::Corrupt(store.account_path(directory), why)));
    let Some(file) = or_set_aside(store.read_account::<AccountFile<serde_json::Value>>(directory))? else {
        return Ok(None);
    };
    // Its key is read from borrowed text.
    let restored = match serde_json::from_str::<AccountCredentials>(&file.credentials.to_string()) {
        Ok(credentials) => builder(settings, store).from_credentials(credentials).await,
        Err(error) => return Ok(corrupt(error.to_string())?),
    };
    let account = match restored {
        Err(error @ Error::KeyRejected) => return Ok(corrupt(error.to_string())?),
        restored => restored?,
    };
    if file.contact != settings.contact {
        // A certificate matters more than where its reminders go.
        match account.update_contacts(&contact(settings)).await {
            Ok(()) => {
                store.write_account(directory, &AccountFile { contact: settings.contact.clone(), ..file })?
            }
            Err(error) => log::warn(format_args!("ACME: cannot change the account's contact: {error}")),
        }
    }
    Ok(Some(account))
}

async fn register(settings: &AcmeSettings, store: &Store) -> Result<Account, Failure> {
    let new = NewAccount {
        contact: &contact(settings),
        terms_of_service_agreed: true,
        only_return_existing: false,
    };
    let (account, credentials) = builder(settings, store)
        .create(&new, settings.directory.clone(), settings.external_account.as_ref())
        .await?;
    store.write_account(
        &settings.directory,
        &AccountFile { contact: settings.contact.clone(), credentials },
    )?;
    log::info(format_args!("ACME: registered the account {}", account.id()));
    Ok(account)
}

fn builder(settings: &AcmeSettings, store: &Store) -> instant_acme::AccountBuilder {
    Account::builder_with_http(Box::new(Client::new(settings.tls.clone(), store.pace(&settings.directory))))
}

fn contact(settings: &AcmeSettings) -> Vec<&str> {
    settings.contact.iter().map(String::as_str).collect()
}
