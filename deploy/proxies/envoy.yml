# Makes Envoy ask Sluicegate about each request. The gateway's listener has `decide = "envoy"`.
# Put this in `http_filters`, ahead of the router, and add a cluster named `sluicegate` for that listener.
# The connection manager needs `use_remote_address: true`, so that X-Forwarded-For ends with the client.
#
# While the gateway is away, every request gets 503. `failure_mode_allow: true` lets them pass unlimited,
# and with them every request that the gateway refuses with a 5xx.

- name: envoy.filters.http.ext_authz
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
    failure_mode_allow: false
    status_on_error: { code: ServiceUnavailable }
    # Without this, Envoy leaves out the client's address and most keys.
    allowed_headers:
      patterns: [{ safe_regex: { regex: ".+" } }]
    http_service:
      server_uri:
        uri: http://127.0.0.1:8081
        cluster: sluicegate
        # Keep this above the longest `max_wait` of your queues.
        timeout: 65s
      authorization_response:
        allowed_client_headers_on_success:
          patterns: [{ prefix: x-ratelimit- }, { prefix: ratelimit }]
