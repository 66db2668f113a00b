//! The account at the CA, which is made when it is first needed.

use base64::prelude::{BASE64_STANDARD, Engine};
use instant_acme::{Account, Error, NewAccount};
use tracing::{info, warn};

use super::failure::Failure;
use super::http::Http;
use super::names::Names;
use super::record::{self, AccountRecord};

/// `disowned` is the URL of an account that the CA no longer takes.
pub(super) async fn sign_in(
    names: &Names,
    http: &Http,
    disowned: Option<&str>,
) -> Result<Account, Error> {
    let (one_at_a_time, surroundings) = (names.signing_in.lock().await, names.surroundings());
    let (settings, known) = (&surroundings.setup.settings, names.account());
    let (directory, email) = (settings.directory.clone(), settings.email.clone());
    let updated_ms =
        record::now().max(known.as_ref().map_or(0, |it| it.updated_ms.saturating_add(1)));
    let contact = email.as_ref().map(|address| format!("mailto:{address}"));
    let contact: Vec<_> = contact.iter().map(String::as_str).collect();
    let builder = || Account::builder_with_http(Box::new(http.clone()));

    let usable = known.filter(|it| Some(&*it.url) != disowned);
    let usable = usable.and_then(|known| known.private_key().map(|key| (known, key)));
    if let Some((known, key)) = usable {
        drop(one_at_a_time);
        let account = builder().from_parts(known.url.clone(), key, directory).await?;
        if known.email != email {
            match account.update_contacts(&contact).await {
                Ok(()) => names.adopt_account(AccountRecord { email, updated_ms, ..known }),
                // No certificate should lapse over that.
                Err(error) => {
                    warn!("cannot change the account's `email`: {}", Failure::from(error).cause)
                }
            }
        }
        return Ok(account);
    }
    let new = NewAccount {
        contact: &contact,
        terms_of_service_agreed: true,
        only_return_existing: false,
    };
    let (account, credentials) = builder().create(&new, directory, None).await?;
    let key = BASE64_STANDARD.encode(credentials.private_key().secret_pkcs8_der());
    names.adopt_account(AccountRecord { updated_ms, url: account.id().into(), key, email });
    info!("made an account at {}", settings.authority());
    Ok(account)
}
