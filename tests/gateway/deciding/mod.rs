//! A listener that only decides, asked directly and by real proxies.

mod asking;
mod proxies;
mod settings;

fn config(dialect: &str, rest: &str) -> String {
    format!(
        "server.trusted_proxies = ['127.0.0.1']
         listeners = [{{ address = '127.0.0.1:0', decide = '{dialect}' }}]
         {rest}"
    )
}
