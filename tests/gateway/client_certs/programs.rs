//! With curl and OpenSSL as clients, and certificates that OpenSSL made.

use super::*;
use crate::proxy::kit::run;

async fn shell(site: &Site, script: &str) -> String {
    let output = run(&site.folder, "sh", &["-ec", script]).await;
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
}

#[tokio::test]
#[ignore = "needs openssl and curl"]
async fn the_manuals_commands_make_a_certificate_that_works_and_an_old_kind_is_explained() {
    let (site, manual) = (Site::new(), include_str!("../../../docs/client-certificates.md"));
    let commands = manual.split_once("```sh").unwrap().1.split_once("curl").unwrap().0;
    shell(&site, &commands.replace('\r', "")).await;
    shell(&site, "openssl req -x509 -key acme.key -subj /CN=own -out own.pem").await;
    let gateway = site.start(ROUTES, &["client_ca = ['partners.pem', 'own.pem']"]).await;
    let curl = async |options: &str| {
        let address = gateway.address;
        shell(&site, &format!("curl -sk --noproxy '*' {options} https://{address}/private")).await
    };
    for options in ["--http1.1", "--http2", "--tls-max 1.2"] {
        assert_eq!(curl(&format!("{options} --cert acme.pem --key acme.key")).await, "acme");
        assert_eq!(curl(&format!("{options} --cert own.pem --key acme.key")).await, "own");
        assert_eq!(curl(options).await, "");
    }
    let signing = "openssl req -new -key acme.key -subj /CN=bare |
        openssl x509 -req -CA partners.pem -CAkey partners.key -out bare.pem
        openssl x509 -in bare.pem -text";
    // From 3.2 on, OpenSSL makes version 3 here too.
    if shell(&site, signing).await.contains("Version: 1") {
        assert_eq!(curl("--cert bare.pem --key acme.key").await, "");
        gateway.wait_for_log("it is not X.509 version 3").await;
    } else {
        assert_eq!(curl("--cert bare.pem --key acme.key").await, "bare");
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_saved_session_opens_no_other_host_or_listener_and_ends_with_its_ca() {
    let site = Site::new();
    site.folder.write("acme.pem", site.a.sign(named("acme")).combined());
    let routes = "route_defaults.respond.body = 'in as [{client_cert}]'
        routes = [{ path = '/' }, { hosts = 'b.test', client_auth = 'required' }]";
    for version in ["-tls1_2", "-tls1_2 -no_ticket", "-tls1_3"] {
        let gateway = site.start(routes, &[REQUIRED, OPTIONAL, ""]).await;
        let ask = async |listener: usize, host: &str, options: &str| {
            let address = gateway.addresses()[listener];
            let script = format!(
                "printf 'GET / HTTP/1.0\\r\\nHost: {host}\\r\\n\\r\\n' |
                 openssl s_client -ign_eof {version} -connect {address} {options}"
            );
            shell(&site, &script).await
        };
        for lax in [2, 1] {
            let said = ask(lax, "a.test", "-servername a.test -sess_out anonymous").await;
            assert!(said.contains("in as []"), "{said}");
            for name in ["a.test", "b.test"] {
                let options = format!("-servername {name} -sess_in anonymous");
                let said = ask(0, "a.test", &options).await;
                assert!(said.contains("alert") && !said.contains("in as"), "{said}");
                let said = ask(lax, "b.test", &options).await;
                assert!(said.contains("403 Forbidden"), "{said}");
            }
        }
        let said = ask(0, "b.test", "-cert acme.pem -sess_out known").await;
        assert!(said.contains("in as [acme]"), "{said}");
        if !version.contains("no_ticket") {
            let said = ask(0, "b.test", "-sess_in known").await;
            assert!(said.contains("Reused") && said.contains("in as [acme]"), "{said}");
        }
        assert!(gateway.reload(&config(routes, &["client_ca = 'b.pem'"])).await);
        let said = ask(0, "a.test", "-sess_in known").await;
        assert!(said.contains("alert") && !said.contains("in as"), "{said}");
    }
}
