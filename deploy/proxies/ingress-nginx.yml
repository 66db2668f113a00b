# Makes ingress-nginx ask Sluicegate about each request. The gateway's listener has `decide = "nginx"`, and
# `trusted_proxies` has the controller's pods. Add these annotations to one Ingress of each host, and all but
# `server-snippet` to the others.
#
# The controller takes snippets only with `allow-snippet-annotations: "true"` and
# `annotations-risk-level: Critical` in its ConfigMap.
#
# Do not use them on an Ingress that has an `auth-url` already, or `satisfy: any`, which would take the
# gateway's yes for a password.
#
# While the gateway is away, every request gets 500.

metadata:
  annotations:
    nginx.ingress.kubernetes.io/auth-url: http://sluicegate.default.svc.cluster.local:8081/
    nginx.ingress.kubernetes.io/auth-snippet: |
      proxy_set_header X-Forwarded-Method $request_method;
      proxy_set_header X-Forwarded-Uri $request_uri;
      proxy_set_header X-Forwarded-Host $host;
      proxy_set_header X-Forwarded-Proto $scheme;
    nginx.ingress.kubernetes.io/configuration-snippet: |
      error_page 403 = @sluicegate_refused;
      auth_request_set $sluicegate_status $upstream_http_x_sluicegate_status;
      auth_request_set $sluicegate_body $upstream_http_x_sluicegate_body;
      auth_request_set $sluicegate_type $upstream_http_content_type;
      auth_request_set $sluicegate_retry_after $upstream_http_retry_after;
    nginx.ingress.kubernetes.io/server-snippet: |
      location @sluicegate_refused {
        types {}
        default_type "";
        add_header Content-Type $sluicegate_type always;
        add_header Cache-Control no-store always;
        add_header Retry-After $sluicegate_retry_after always;
        if ($sluicegate_status = 400) { return 400 $sluicegate_body; }
        if ($sluicegate_status = 401) { return 401 $sluicegate_body; }
        if ($sluicegate_status = 503) { return 503 $sluicegate_body; }
        if ($sluicegate_retry_after) { return 429 $sluicegate_body; }
        if ($sluicegate_status) { return 403 $sluicegate_body; }
        return 403;
      }
