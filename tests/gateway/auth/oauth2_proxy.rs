//! The recipe of docs/customers.md, with a real oauth2-proxy.

use std::collections::BTreeMap;

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;
use tokio::process::Child;

use crate::proxy::kit::serve;
use crate::support::*;

const CLIENT_ID: &str = "site";
const ISSUER: &str = "http://provider.test";

struct Site {
    api: Api,
    gateway: Gateway,
    proxy: Child,
    _provider: Gateway,
}

impl Site {
    /// Each consumer has two requests.
    async fn start() -> Self {
        let manual = include_str!("../../../docs/customers.md");
        let recipe = manual.split_once("### oauth2-proxy").unwrap().1;
        let flags = recipe.split('`').nth(1).unwrap().split(' ');
        let settings = recipe.split("```").nth(1).unwrap().strip_prefix("toml").unwrap();

        let (api, folder, [address]) = (Api::start().await, Folder::new(), free_addresses());
        let settings = settings.replace("127.0.0.1:4180", &address.to_string());
        let settings = settings.replace("http://127.0.0.1:3000", &api.url);
        // The long timeout keeps a busy machine from looking like a fault.
        let settings = settings.replace("[auth.sso]", "[auth.sso]\ntimeout = '1min'");
        let limit = "limits.user = { rate = '2/h', key = 'consumer' }";
        let settings = settings.replace("auth = \"sso\"", "auth = 'sso'\nlimits = ['user']");
        let gateway = Gateway::start(&format!("{limit}\n{settings}")).await;

        let provider = provider(&folder).await;
        let own = format!(
            "--http-address={address} --whitelist-domain=gateway.test --email-domain=example.com \
             --cookie-secure=false --cookie-secret=0123456789abcdef --client-id={CLIENT_ID} \
             --client-secret=secret --gcp-healthchecks --provider=oidc --skip-oidc-discovery \
             --oidc-issuer-url={ISSUER} --oidc-public-key-file=key.pem \
             --oidc-enabled-signing-alg=ES256 --login-url={ISSUER}/login --redeem-url=http://{}/",
            provider.address
        );
        let arguments = Vec::from_iter(flags.chain(own.split(' ')));
        let proxy = serve(&folder, "oauth2-proxy", &arguments, address).await;
        Self { api, gateway, proxy, _provider: provider }
    }

    /// Follows the redirects as a browser does, and returns the session's cookie.
    async fn sign_in(&self, page: &str) -> String {
        let stranger = self.gateway.get(page).await;
        let (login, query) = stranger.header("location").split_once('?').unwrap();
        assert_eq!((stranger.status, login), (302, &*format!("{ISSUER}/login")));
        let query = BTreeMap::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned());
        assert_eq!(query["redirect_uri"], "http://gateway.test/oauth2/callback");

        let state = String::from_iter(form_urlencoded::byte_serialize(query["state"].as_bytes()));
        let back = self.gateway.get(&format!("/oauth2/callback?code=1&state={state}"));
        let back = back.header("Cookie", cookie(&stranger, "_oauth2_proxy_csrf")).await;
        let wanted = format!("http://gateway.test{page}");
        assert_eq!((back.status, back.header("location")), (302, &*wanted));
        cookie(&back, "_oauth2_proxy")
    }
}

/// An OpenID provider's token endpoint, for which every code is Ada's. Writes its `key.pem`.
async fn provider(folder: &Folder) -> Gateway {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    folder.write("key.pem", pair.public_key_pem());
    let key = EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap();
    let expiry = jsonwebtoken::get_current_timestamp() + 3600;
    let claims = json!({
        "iss": ISSUER, "aud": CLIENT_ID, "exp": expiry, "sub": "ada", "email": "ada@example.com",
    });
    let token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key).unwrap();
    let body = json!({ "access_token": "a", "expires_in": 3600, "id_token": token });
    Gateway::start(&format!(
        "[[routes]]\nrespond = {{ content_type = 'application/json', body = '{body}' }}"
    ))
    .await
}

fn cookie(answer: &Answer, name: &str) -> String {
    let all = answer.headers.get_all("set-cookie").iter().map(|it| it.to_str().unwrap());
    let mut pairs = all.filter_map(|it| it.split(';').next());
    pairs.rfind(|it| it.starts_with(&format!("{name}="))).unwrap().into()
}

#[tokio::test]
#[ignore = "needs oauth2-proxy"]
async fn a_stranger_signs_in_and_is_one_consumer_in_every_session() {
    let site = Site::start().await;
    let sessions = [site.sign_in("/report?year=1").await, site.sign_in("/").await];
    assert_eq!(site.api.count(), 0);
    let call = |session| site.gateway.get("/").header("Cookie", session).header("X-User", "eve");
    for session in &sessions {
        assert_eq!(call(session).status().await, 200);
        let seen = site.api.last().headers;
        assert_eq!([&seen["x-user"], &seen["x-email"]], ["ada", "ada@example.com"]);
    }
    assert_eq!(call(&sessions[0]).status().await, 429);
}

#[tokio::test]
#[ignore = "needs oauth2-proxy"]
async fn nobody_gets_in_without_its_yes() {
    let mut site = Site::start().await;
    let session = site.sign_in("/").await;
    let forged = [
        ("Cookie", &*session.replacen('=', "=A", 1)),
        ("X-Auth-Request-User", "ada"),
        ("X-Forwarded-Uri", "/ping"),
        ("User-Agent", "GoogleHC/1.0"),
    ];
    for (name, value) in forged {
        assert_eq!(site.gateway.get("/").header(name, value).status().await, 302, "{name}");
    }
    // oauth2-proxy answers its own `/ping` and `/robots.txt` with 200, whoever asks.
    for path in ["/ping", "/robots.txt"] {
        assert_eq!(site.gateway.get(path).status().await, 302, "{path}");
    }
    site.proxy.kill().await.unwrap();
    assert_eq!(site.gateway.get("/").header("Cookie", session).status().await, 503);
    assert_eq!(site.api.count(), 0);
}
