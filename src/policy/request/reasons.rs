//! Why a request is taken for the client that it is, in words.

use super::Request;
use crate::policy::{Source, source};

impl Request<'_> {
    /// What came of each way of telling who the client is, in words.
    pub(crate) fn credentials_in_words(&self) -> Vec<String> {
        let Ok(identity) = self.identity() else {
            return vec!["given twice, with different values".into()];
        };
        let key = self.credentials.consumers.map(|known| {
            let by_key = self.credentials.identify(self.head).is_ok_and(|it| it.consumer.is_some());
            (&known.from[..], "API key", by_key, "is known", "is nobody's")
        });
        let token = self.credentials.jwt.map(|jwt| {
            let failure = match jwt.jwks_url {
                Some(_) => "cannot be verified here, as `jwks_url` is not fetched",
                None => "is not valid",
            };
            (
                std::slice::from_ref(&jwt.from),
                "token",
                identity.claims.is_some(),
                "is valid",
                failure,
            )
        });
        let words = |(places, what, is_good, good, bad): (&[Source], _, _, _, _)| {
            if let Ok(Some((from, _))) = source::first_sent(places, self.head) {
                return format!("the {what} in `{from}` {}", if is_good { good } else { bad });
            }
            let places: Vec<_> = places.iter().map(Source::to_string).collect();
            format!("no {what} in `{}`", places.join("` or `"))
        };
        let cert = self.cert_owner().map(|it| format!("the certificate is that of {}", it.name));
        key.into_iter().chain(token).map(words).chain(cert).collect()
    }
}
