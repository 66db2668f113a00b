//! Reports the directives that nothing has taken.

use std::collections::BTreeSet;

use super::directive::Directive;
use super::harm::Harm;
use super::{grammar, handlers};

/// They tune nginx's own process, and change no answer. A `*` at either end stands for any text.
const TUNING: &str = "user pid daemon master_process worker_* events load_module pcre_jit env \
    thread_pool timer_resolution lock_file include sendfile* tcp_nopush tcp_nodelay aio directio \
    *_hash_max_size *_hash_bucket_size *_buffer_size *_temp_path *_temp_file_size \
    *_temp_file_write_size proxy_buffers proxy_busy_buffers_size output_buffers open_file_cache* \
    server_tokens types default_type keepalive keepalive_requests zone reset_timedout_connection \
    lingering_* ssl_session_* proxy_ssl_session_reuse proxy_http_version proxy_socket_keepalive \
    resolver_timeout log_format log_not_found http2";

/// Switched off, they ask for what the gateway does anyway.
const OFF_ALREADY: &str = "gzip* brotli* access_log proxy_buffering proxy_request_buffering \
    proxy_cache proxy_intercept_errors autoindex expires ssl_stapling* ssl \
    ssl_prefer_server_ciphers modsecurity proxy_store ssi mirror proxy_cookie_*";

/// The gateway does the like in its own way, or they only tune what has a note of its own.
const HARMLESS: &str = "*_log *_log_level ssl_* gzip* brotli* zstd* root alias index autoindex_* \
    *_cache_* fastcgi_* uwsgi_* scgi_* memcached_* lua_* resolver *_buffering *_send_timeout \
    large_client_header_buffers http2_* http3* quic_* etag if_modified_since proxy_redirect \
    proxy_ssl_* proxy_next_upstream_timeout keepalive_* recursive_error_pages *_in_redirect \
    absolute_redirect underscores_in_headers ignore_invalid_headers uninitialized_variable_warn \
    auth_basic_user_file proxy_ignore_headers proxy_pass_header";

/// A site may depend on these.
const MISSED: [(&str, &str); 7] = [
    ("proxy_cache proxy_store", "the gateway has no cache, so upstreams get every request"),
    ("*_by_lua* js_* perl*", "the gateway runs no scripts"),
    ("stream mail rtmp", "the gateway proxies only HTTP"),
    ("ip_hash hash sticky", "servers are chosen in turn, so a client does not keep its own"),
    (
        "proxy_cookie_* sub_filter subs_filter ssi",
        "an upstream's cookies and bodies pass unchanged",
    ),
    ("modsecurity SecRulesEnabled app_protect_enable", "the gateway has no such firewall"),
    ("mirror proxy_method proxy_set_body", "the gateway forwards each request once, as it came"),
];

const REASONS: [(&str, &str); 4] = [
    ("try_files autoindex", "the gateway serves no files"),
    ("error_page *_intercept_errors", "the gateway's own errors are JSON, and others pass as is"),
    ("random least_time", "servers are chosen in turn"),
    ("gunzip", "the gateway does not decompress"),
];

fn lists(patterns: &str, name: &str) -> bool {
    patterns.split(' ').any(|pattern| {
        match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
            (Some(_), Some(_)) => name.contains(pattern.trim_matches('*')),
            (Some(end), None) => name.ends_with(end),
            (None, Some(start)) => name.starts_with(start),
            (None, None) => name == pattern,
        }
    })
}

fn has_no_effect(directive: &Directive) -> bool {
    let name = &*directive.name;
    // A definition acts only through its users, and they are reported.
    grammar::is_definition(name)
        || (name == "set" && !["$args", "$limit_rate"].contains(&directive.arg(0)))
        || lists(TUNING, name)
        || (directive.arg(0) == "off" && lists(OFF_ALREADY, name))
}

pub(super) fn report(top: &[Directive]) {
    let all = Directive::all_in(top);
    let handled = all.iter().filter(|it| {
        it.name == "location" && it.arg(0).starts_with('@') && it.holds(&handlers::is_handler)
    });
    let handled = BTreeSet::from_iter(handled.map(|it| it.arg(0)));
    for page in all.iter().filter(|it| it.name == "error_page") {
        // Such a page is a part of the routing.
        if let Some(name) = page.args.last().filter(|it| handled.contains(it.as_str())) {
            page.blocks(Harm::Features, &format!("its requests no longer reach `{name}`"));
        }
    }
    report_block(top);
}

fn report_block(block: &[Directive]) {
    for directive in block {
        if directive.args.iter().any(|arg| arg.contains(char::REPLACEMENT_CHARACTER)) {
            directive.warn("this line is not UTF-8, so its other bytes are not carried over");
        }
        if directive.taken.get() {
            if grammar::holds_directives(&directive.name) {
                report_block(directive.children());
            }
        } else if !has_no_effect(directive) {
            report_one(directive);
        }
    }
}

fn report_one(directive: &Directive) {
    let reason_in = |table: &[(&str, &'static str)]| {
        table.iter().find(|(patterns, _)| lists(patterns, &directive.name)).map(|(_, why)| *why)
    };
    if grammar::is_known(&directive.name) {
        directive.left_out("it applies to no imported route");
    } else if let Some(why) = reason_in(&MISSED) {
        directive.blocks(Harm::Features, why);
    } else if lists(HARMLESS, &directive.name) {
        directive.is_harmless.set(true);
    } else {
        directive.left_out(reason_in(&REASONS).unwrap_or("the gateway has no such setting"));
    }
}
